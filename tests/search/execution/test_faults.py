"""A driver on a private Ray that is interrupted, is killed, or runs out of disk space."""

import os
import shutil
import signal
import subprocess

import pandas as pd
import pytest
import yaml

import search
from tests.helpers import CLI_COMMAND, SMALL_SPEC, read_leaderboard, run_cli, run_in_process
from tests.processes import filter_running, kill_processes, list_process_tree, wait_until

# Enough trials that some remain when `stop` takes effect, seconds after it is called.
LEARNING_RATES = [n * 1e-4 for n in range(1, 17)]
SPEC = SMALL_SPEC | {
    "space": SMALL_SPEC["space"] | {"lr": LEARNING_RATES, "max_epochs": 200, "patience": 200},
    "resources": {"cpus": 1, "concurrency": 1},
    "checkpoint_seconds": 0.5,
}


def restore_sigint_handler():
    """A shell's background jobs ignore SIGINT, and their children would inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_search_resumes_after_each_kind_of_termination(small_dataset_path, tmp_path):
    run_directory = tmp_path / "run"
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(SPEC))
    arguments = [
        "run",
        tmp_path / "spec.yaml",
        "--data",
        small_dataset_path,
        "--out",
        run_directory,
    ]

    def get_record_mtimes():
        return {path: path.stat().st_mtime_ns for path in run_directory.glob("trials/*.json")}

    def is_ray_starting(driver):
        return any(
            "gcs_server" in process.name() for process in filter_running(list_process_tree(driver))
        )

    def has_new_record(driver):
        return len(get_record_mtimes()) > len(previous_mtimes)

    previous_mtimes = {}
    for condition, terminate_driver in (
        (is_ray_starting, lambda driver: driver.kill()),
        (has_new_record, lambda driver: os.killpg(driver.pid, signal.SIGINT)),
        (has_new_record, lambda driver: driver.terminate()),
        (has_new_record, lambda driver: driver.kill()),
        (has_new_record, lambda driver: search.stop(run_directory)),
    ):
        with subprocess.Popen(
            [*CLI_COMMAND, *arguments], start_new_session=True, preexec_fn=restore_sigint_handler
        ) as driver:
            process_tree = []
            try:
                wait_until(lambda: condition(driver))  # noqa: B023
                process_tree = list_process_tree(driver)
                terminate_driver(driver)
                assert driver.wait() != 0
                wait_until(lambda: not filter_running(process_tree))  # noqa: B023
            finally:
                kill_processes([*process_tree, *list_process_tree(driver)])
        assert search.status(run_directory).state == "unfinished"
        assert previous_mtimes.items() <= get_record_mtimes().items()
        previous_mtimes = get_record_mtimes()

    run_cli(*arguments)
    assert previous_mtimes.items() <= get_record_mtimes().items()
    run_in_process(SPEC, small_dataset_path, tmp_path / "uninterrupted")
    pd.testing.assert_frame_equal(
        read_leaderboard(run_directory),
        read_leaderboard(tmp_path / "uninterrupted"),
        check_exact=True,
    )


def test_full_disk_stops_search_and_allows_resume(small_dataset_path, tmp_path):
    (mount_point := tmp_path / "disk").mkdir()
    mount_command = ["mount", "-t", "tmpfs", "-o", "size=1100k", "none", mount_point]
    if not shutil.which("mount") or subprocess.run(mount_command, capture_output=True).returncode:
        pytest.skip("requires permission to mount a tmpfs")
    spec = SMALL_SPEC | {"resources": SPEC["resources"], "best_per": "lr"}
    try:
        (tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec))
        process = run_cli(
            "run",
            tmp_path / "spec.yaml",
            "--data",
            small_dataset_path,
            "--out",
            mount_point,
            check=False,
        )
        assert process.returncode == 1 and "space left" in process.stderr
        assert "Traceback" not in process.stderr
        assert search.status(mount_point).ended == {"complete": 1}
        subprocess.run(["mount", "-o", "remount,size=20m", mount_point], check=True)
        assert len(run_in_process(spec, small_dataset_path, mount_point)) == 2
        assert search.status(mount_point).state == "finished"
    finally:
        subprocess.run(["umount", "--lazy", mount_point], check=True)
