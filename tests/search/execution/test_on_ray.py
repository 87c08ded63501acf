"""The commands as users run them, on a private Ray."""

import json
import os
import re
import shutil
import subprocess
import time
from urllib.parse import quote
from urllib.request import urlopen

import pandas as pd
import pytest
import yaml

from tests.cluster.directories import create_long_non_ascii_directory
from tests.helpers import CLI_COMMAND, SMALL_SPEC, read_leaderboard, run_cli, run_in_process


def test_exported_spec_reproduces_best_trial_on_real_spectra(real_data_directory, tmp_path):
    source_directory = real_data_directory / "pseudomonas"
    dataset_path = tmp_path / "data"
    options = (
        "--labels",
        source_directory / "ast_data.csv",
        "--stage",
        "preprocessed",
        "--out",
        dataset_path,
    )
    stdout = run_cli("prepare", "spectra", source_directory / "spectra", *options).stdout
    assert "30 spectra and 330 label triplets" in stdout
    overrides = (
        "space.size=S",
        "space.lr=[1e-4,1e-3]",
        "space.max_epochs=3",
        "seeds=2",
        "best_per=[]",
    )
    run_cli("run", "recommender", "--data", dataset_path, "--out", tmp_path / "run", *overrides)
    table = read_leaderboard(tmp_path / "run")
    assert len(table) == 14 and table["embedder"].nunique() == 7
    assert set(table["state"]) <= {"complete", "pruned"}
    run_cli("export", tmp_path / "run", "--out", tmp_path / "export")
    run_cli(
        "run", tmp_path / "export/best.yaml", "--data", dataset_path, "--out", tmp_path / "rerun"
    )
    assert read_leaderboard(tmp_path / "rerun")["val_mean"].item() == table["val_mean"][0]


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_run_uses_only_loopback_and_leaves_home_directory_clean(small_dataset_path, tmp_path):
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(SMALL_SPEC))
    (home_directory := tmp_path / "home").mkdir()
    trace_path = tmp_path / "trace"
    command = [
        *("strace", "-f", "-qq", "--seccomp-bpf", "-s0", "-o", trace_path),
        *("-e", "trace=bind,connect,sendto,sendmsg,sendmmsg"),
        *(
            *CLI_COMMAND,
            "run",
            tmp_path / "spec.yaml",
            "--data",
            small_dataset_path,
            "--out",
            tmp_path / "run",
        ),
    ]
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    # Nothing listens at RAY_ADDRESS, so the run would fail if it used that variable.
    env |= {"HOME": str(home_directory), "RAY_ADDRESS": "127.0.0.1:9"}
    env["TMPDIR"] = str(temporary_directory := create_long_non_ascii_directory(tmp_path))
    subprocess.run(isolate_network(command), env=env, check=True, timeout=300)
    assert not any(temporary_directory.glob("ray*"))
    addresses = re.findall(
        r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]*)"', trace_path.read_text()
    )
    assert len(addresses) > 10
    assert set(addresses) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert all("matplotlib" in path.parts for path in home_directory.rglob("*") if path.is_file())
    assert {path.name for path in home_directory.iterdir()} <= {".cache", ".config"}

    # The resolved spec pins the number of threads that Ray gave each trial.
    run_in_process(tmp_path / "run/spec.yaml", small_dataset_path, tmp_path / "in_process")
    pd.testing.assert_frame_equal(
        read_leaderboard(tmp_path / "run"), read_leaderboard(tmp_path / "in_process")
    )


def isolate_network(command):
    """Run `command` in a new network namespace if possible, so that a bug reaches no other host."""
    loopback_script = 'ip link set lo up && exec "$@"'
    prefix = ["unshare", "--net", "--map-root-user", "sh", "-c", loopback_script, "sh"]
    is_supported = shutil.which("unshare") and subprocess.run([*prefix, "true"]).returncode == 0
    return [*prefix, *command] if is_supported else command


def test_board_serves_scalars_and_hparams(small_dataset_path, tmp_path):
    run_in_process(SMALL_SPEC, small_dataset_path, tmp_path)
    command = [*CLI_COMMAND, "board", tmp_path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as board:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+/", board.stdout.readline())[0]
            query = {"allowedStatuses": ["STATUS_SUCCESS"], "sliceSize": 10}
            request = (
                f"{address}data/plugin/hparams/session_groups?request={quote(json.dumps(query))}"
            )
            for _ in range(60):
                if len(groups := json.load(urlopen(request))["sessionGroups"]) == 3:
                    break
                time.sleep(0.5)
        finally:
            board.terminate()
    assert set(groups[0]["hparams"]) == {"lr"}
    served_scores = {
        group["hparams"]["lr"]: metric["value"]
        for group in groups
        for metric in group["metricValues"]
        if metric["name"]["tag"] == "val/spectrum_auc_best"
    }
    assert served_scores == pytest.approx(
        dict(read_leaderboard(tmp_path)[["lr", "val_mean"]].to_numpy())
    )
