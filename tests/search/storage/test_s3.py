"""Datasets and runs on a real S3 server."""

import json
import re
import shutil
import subprocess
import time
from urllib.request import urlopen

import pandas as pd
import pytest
import yaml

import search
from data_prep import InputError
from data_prep.io.location import resolve_location
from search.storage import lease
from search.storage.run_directory import KEY_PATTERN, RunDirectory
from tests.helpers import CLI_COMMAND, SMALL_SPEC, read_leaderboard, run_cli, run_in_process
from tests.processes import wait_until
from tests.seaweed import serve_bucket

pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS's weed")


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with serve_bucket(tmp_path_factory.mktemp("s3")) as address:
        yield address


def test_run_resume_status_board_and_export(bucket, small_dataset_path, tmp_path):
    data = f"{bucket}/data"
    run = f"{bucket}/runs/one"
    resolve_location(data).upload_directory(small_dataset_path)
    spec = SMALL_SPEC | {"resources": {"cpus": 1}, "checkpoint_seconds": 1e-6}
    run_in_process(spec, data, run, stop_after=1)
    assert search.status(run).ended == {"complete": 1}
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec))
    assert (
        "Running 2 trials"
        in run_cli("run", tmp_path / "spec.yaml", "--data", data, "--out", run).stdout
    )
    run_directory = RunDirectory(run)
    assert (
        len(run_directory.weights.list_names(KEY_PATTERN)),
        run_directory.checkpoints.list_names(),
    ) == (1, [])
    assert run_directory.optuna.list_names() == ["journal.log"]

    search.export(run, tmp_path / "export")
    run_in_process(SMALL_SPEC, small_dataset_path, tmp_path / "here")
    pd.testing.assert_frame_equal(
        read_leaderboard(tmp_path / "export"), read_leaderboard(tmp_path / "here")
    )
    assert (tmp_path / "export/models/all/seed-1.safetensors").exists()
    with subprocess.Popen(
        [*CLI_COMMAND, "board", run, "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as board:
        try:
            address = re.search(r"http://\S+", board.stdout.readline())[0]
            wait_until(lambda: len(json.load(urlopen(f"{address}data/plugin/scalars/tags"))) == 3)
        finally:
            board.terminate()


def test_lease_rejects_second_driver_and_expires(bucket, monkeypatch):
    run_directory = RunDirectory(f"{bucket}/runs/leased")
    with lease.Lease(run_directory).acquire(), pytest.raises(InputError, match="already"):
        lease.Lease(run_directory).acquire().__enter__()
    monkeypatch.setattr(lease, "HEARTBEAT_TIMEOUT_SECONDS", 2)
    run_directory.progress.write(
        json.dumps({"owner": "x", "host": "gone", "pid": 1, "time": time.time()})
    )
    with lease.Lease(run_directory).acquire():
        assert lease.read_live_heartbeat(run_directory)["owner"] != "x"
