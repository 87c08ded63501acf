"""Real Ray nodes on loopback."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import search
from tests.cluster.directories import create_long_non_ascii_directory
from tests.cluster.logical_gpus import (
    CRASHING_TRIAL,
    CUDA_ERROR_TRIAL,
    FIRST_CPU_TRIAL,
    OUT_OF_MEMORY_TRIAL,
)
from tests.helpers import (
    CLI_COMMAND,
    SMALL_ICU_SPEC,
    SMALL_SPEC,
    read_leaderboard,
    run_cli,
    run_in_process,
)
from tests.manual import read_example_files
from tests.processes import ROOT, Cluster, wait_until

SLOW_SPEC = SMALL_SPEC | {
    "space": SMALL_SPEC["space"] | {"lr": [1e-3, 3e-3], "max_epochs": 1500, "patience": 1000},
    "checkpoint_seconds": 1,
    "resources": {"cpus": 1},
}


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    with Cluster(directory, TMPDIR=str(create_long_non_ascii_directory(directory))) as cluster:
        yield cluster


@pytest.fixture
def cluster(head: Cluster):
    yield head
    for node in head.nodes[1:]:
        head.remove_node(node)


def count_checkpoint_checks(run_directory):
    with np.load(next(run_directory.glob("checkpoints/*.npz"))) as archive:
        return len(json.loads(str(archive["facts"]))[0])


def write_spec(directory, spec):
    (directory / "spec.yaml").write_text(yaml.safe_dump(spec))
    return directory / "spec.yaml"


@pytest.mark.parametrize("command", ["run", "submit"])
def test_invalid_address_or_token_prints_one_line_error(
    head: Cluster, small_dataset_path, tmp_path, command
):
    valid_address = head.address if command == "run" else head.url
    env_without_token = {
        name: value for name, value in head.env.items() if name != "RAY_AUTH_TOKEN"
    }
    for address, env, expected_message in (
        (valid_address.rpartition(":")[0] + ":9", head.env, "Cannot reach"),
        (head.url if command == "run" else head.address, head.env, "is not"),
        (
            valid_address,
            env_without_token | {"HOME": str(tmp_path)},
            "requires an authentication token",
        ),
        (
            valid_address,
            env_without_token | {"RAY_AUTH_TOKEN": "not-the-one"},
            "requires an authentication token",
        ),
    ):
        options = "--data", small_dataset_path, "--out", tmp_path / "run", "--address", address
        process = run_cli(command, "quick", *options, env=env, check=False)
        assert process.returncode == 1 and expected_message in process.stderr
        assert len(process.stderr.splitlines()) == 1 and "not-the-one" not in process.stderr
        assert not (tmp_path / "run").exists()


def test_trials_are_placed_and_retried_on_logical_gpus(
    cluster: Cluster, small_dataset_path, tmp_path
):
    cluster.add_node(cpus=3, gpus=2)

    def run_search(name, numbers, barrier_size=1, faulty_device_id="", **resources):
        spec = {"space": {"number": numbers, "checks": 1}, "resources": resources}
        settings = {
            "log": str(tmp_path / f"{name}.log"),
            "barrier_size": barrier_size,
            "faulty_device_id": faulty_device_id,
        }
        arguments = (
            json.dumps(spec),
            small_dataset_path,
            tmp_path / name,
            cluster.address,
            json.dumps(settings),
        )
        process = subprocess.run(
            [sys.executable, "-m", "tests.cluster.logical_gpus", *arguments],
            env=cluster.env,
            cwd=ROOT,
            capture_output=True,
            text=True,
        )
        assert process.returncode == (CRASHING_TRIAL in numbers), process.stderr
        assert "ClusterError" not in process.stderr
        return pd.read_json(settings["log"], lines=True, dtype={"gpu": str}), process.stdout

    # These three trials wait for each other, so they finish only if they run at the same time.
    log, stdout = run_search("spread", [0, 1, FIRST_CPU_TRIAL], barrier_size=3)
    assert sorted(log["share"]) == [0, 1, 1] and set(log["gpu"][log["share"] > 0]) == {"0", "1"}
    assert "the graph failed" in stdout

    log, stdout = run_search(
        "faults",
        [CUDA_ERROR_TRIAL, OUT_OF_MEMORY_TRIAL, CRASHING_TRIAL],
        faulty_device_id="0",
        gpus=0.5,
        concurrency=1,
    )
    assert set(log["gpu"]) == {"1"} and stdout.count("No longer using GPU 0") == 1
    attempts = log.groupby("number")
    assert attempts["share"].agg(list)[OUT_OF_MEMORY_TRIAL] == [0.5, 1]
    assert attempts["process"].nunique()[CUDA_ERROR_TRIAL] == 2
    table = read_leaderboard(tmp_path / "faults").set_index("number")
    assert table["state"].to_dict() == {
        CUDA_ERROR_TRIAL: "complete",
        OUT_OF_MEMORY_TRIAL: "complete",
        CRASHING_TRIAL: "failed",
    }
    assert "Its worker died" in table["error"][CRASHING_TRIAL]


@pytest.mark.skipif(torch.cuda.is_available(), reason="its logical GPU would be a real one")
def test_check_and_run_reject_faulty_gpu(cluster: Cluster, small_dataset_path, tmp_path):
    cluster.add_node(gpus=2)
    cluster.add_node()
    spec_path = write_spec(tmp_path, SMALL_SPEC)
    address_options = ("--address", cluster.address)
    process = run_cli("check", spec_path, *address_options, env=cluster.env, check=False)
    assert sorted(re.findall(r"^(cpu|cuda:\d) on ", process.stdout, re.M)) == ["cpu", "cuda:0"]
    assert (
        process.returncode == 1
        and "cuda:0 on " in process.stderr
        and "cpu on " not in process.stderr
    )
    options = "--data", small_dataset_path, "--out", tmp_path / "run", *address_options
    process = run_cli("run", spec_path, *options, env=cluster.env, check=False)
    assert process.returncode == 1 and "failed its check" in process.stderr
    assert not any(tmp_path.glob("run/trials/*"))


def get_run_error(cluster: Cluster, dataset_path, run_directory, *overrides):
    options = "--data", dataset_path, "--out", run_directory, "--address", cluster.address
    process = run_cli("run", "quick", *options, *overrides, env=cluster.env, check=False)
    assert process.returncode == 1 and len(process.stderr.splitlines()) == 1
    return process.stderr


def test_node_without_cores_or_libraries_is_rejected(
    cluster: Cluster, small_dataset_path, tmp_path
):
    cluster.add_node()
    error = get_run_error(cluster, small_dataset_path, tmp_path / "run", "resources.cpus=4")
    assert "No node has enough resources for a trial of 4 CPU cores" in error
    (old_dist_info := tmp_path / "old/torch-1.13.0.dist-info").mkdir(parents=True)
    (old_dist_info / "METADATA").write_text("Name: torch\nVersion: 1.13.0\n")
    cluster.add_node(prefix=["env", f"PYTHONPATH={old_dist_info.parent}:{ROOT}"])
    assert "has torch 1.13.0" in get_run_error(cluster, small_dataset_path, tmp_path / "run")


def test_node_without_run_directory_is_rejected(request, small_dataset_path, tmp_path):
    (run_directory := tmp_path / "run").mkdir()
    hide_directory_prefix = [
        "unshare",
        "-m",
        "sh",
        "-c",
        f'mount -t tmpfs none {run_directory} && exec "$@"',
        "sh",
    ]
    if not shutil.which("unshare") or subprocess.run([*hide_directory_prefix, "true"]).returncode:
        pytest.skip("hiding a directory from one node requires permission to mount")
    cluster: Cluster = request.getfixturevalue("cluster")
    cluster.add_node(prefix=hide_directory_prefix)
    assert ("storage that all nodes share") in get_run_error(
        cluster, small_dataset_path, run_directory
    )


@pytest.mark.parametrize("task", ["recommender", "icu"])
def test_trial_resumes_on_new_node_after_node_failure(
    cluster: Cluster, small_dataset_path, icu_data, tmp_path, task
):
    spec = SLOW_SPEC | {"space": SLOW_SPEC["space"] | {"lr": 1e-3}}
    dataset_path = small_dataset_path
    if task == "icu":
        space = {"loss": "bce", "max_epochs": 80, "patience": 80}
        spec = SLOW_SPEC | SMALL_ICU_SPEC | {"space": space}
        dataset_path = icu_data
    run_directory = tmp_path / "run"
    options = (
        write_spec(tmp_path, spec),
        "--data",
        dataset_path,
        "--out",
        run_directory,
        "--address",
        cluster.address,
    )
    with subprocess.Popen(
        [*CLI_COMMAND, "run", *options], env=cluster.env, stdout=subprocess.PIPE
    ) as driver:
        try:
            wait_until(lambda: b"waiting for nodes" in driver.stdout.readline())
            first_node = cluster.add_node()
            wait_until(lambda: any(run_directory.glob("checkpoints/*.npz")))
            cluster.remove_node(first_node, graceful=False)
            saved_check_count = count_checkpoint_checks(run_directory)
            assert not any(run_directory.glob("trials/*"))
            cluster.add_node()
            wait_until(lambda: count_checkpoint_checks(run_directory) != saved_check_count)
            assert count_checkpoint_checks(run_directory) > saved_check_count
            assert driver.wait() == 0
        finally:
            driver.kill()
    run_in_process(spec, dataset_path, tmp_path / "in_process")
    pd.testing.assert_frame_equal(
        read_leaderboard(run_directory), read_leaderboard(tmp_path / "in_process"), check_exact=True
    )
    assert not any(run_directory.glob("checkpoints/*"))


def test_submit_follow_stop_and_resume(cluster: Cluster, small_dataset_path, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", cluster.token)
    cluster.add_node(cpus=2)
    run_directory = tmp_path / "my run; echo $HOME"
    spec = SLOW_SPEC | {"space": SLOW_SPEC["space"] | {"max_epochs": 600}}
    submit_arguments = (
        "submit",
        write_spec(tmp_path, spec),
        "--data",
        small_dataset_path,
        "--out",
        run_directory,
        "--address",
        cluster.url,
    )
    assert "amr-search status" in run_cli(*submit_arguments).stdout
    assert "running in" in run_cli(*submit_arguments, check=False).stderr
    assert json.loads(run_cli("status", run_directory, "--json").stdout)["state"] == "running"
    wait_until(lambda: any(run_directory.glob("checkpoints/*.npz")))
    assert run_cli("stop", run_directory).stdout == "Stopped.\n"
    assert "The job is stopped." in run_cli("status", run_directory).stdout
    assert "Interrupted" in run_cli("logs", run_directory).stdout

    assert "Finished: 2 of 2 trials" in run_cli(*submit_arguments, "--wait").stdout
    assert search.status(run_directory).state == "finished"
    assert not any(
        cluster.token.encode() in path.read_bytes()
        for path in run_directory.rglob("*")
        if path.is_file()
    )
    failed_process = run_cli(*submit_arguments, "--wait", "seeds=9", check=False)
    assert failed_process.returncode == 1 and "seeds was 2" in failed_process.stdout


def test_submit_uploads_plugin_code(cluster: Cluster, small_dataset_path, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", cluster.token)
    cluster.add_node()
    for name, text in read_example_files("extending").items():
        (tmp_path / name).write_text(text)
    options = (
        "--data",
        small_dataset_path,
        "--out",
        "run",
        "--address",
        cluster.url,
        "space.max_epochs=1",
    )
    run_cli("submit", "own.yaml", *options, cwd=tmp_path)
    (tmp_path / "own.py").unlink()
    assert "The report is" in run_cli("logs", tmp_path / "run", "--follow").stdout
    assert read_leaderboard(tmp_path / "run")["state"].tolist() == ["complete"] * 4
