"""Whether a driver on another machine is alive does not depend on that machine's clock."""

import json
import time
from itertools import count
from types import SimpleNamespace
from uuid import uuid4

import pytest

from data_prep import InputError
from search.storage import lease
from search.storage.run_directory import RunDirectory

pytestmark = pytest.mark.parametrize("clock_offset", [-3600, 3600])


def simulate_remote_driver(directory, monkeypatch, clock_offset, is_alive):
    """Time passes only in `sleep`, during which a live driver writes a heartbeat."""
    run_directory = RunDirectory(directory)
    owner = uuid4().hex
    seconds = count()

    def write_heartbeat():
        timestamp = time.time() + clock_offset
        run_directory.progress.write(
            json.dumps({"owner": owner, "host": owner, "pid": 1, "time": timestamp})
        )

    write_heartbeat()
    clock = SimpleNamespace(
        time=time.time,
        monotonic=lambda: next(seconds),
        sleep=lambda _: is_alive and write_heartbeat(),
    )
    monkeypatch.setattr(lease, "time", clock)
    return run_directory


def test_live_driver_keeps_its_lease(tmp_path, monkeypatch, clock_offset):
    run_directory = simulate_remote_driver(tmp_path, monkeypatch, clock_offset, is_alive=True)
    assert lease.read_live_heartbeat(run_directory)
    assert lease.Lease(run_directory)._has_other_owner()
    monkeypatch.setattr(
        lease.Lease, "_write_heartbeat", lambda _: pytest.fail("overwrote a live lease")
    )
    with pytest.raises(InputError, match="already"):
        lease.Lease(run_directory)._acquire_s3_lease()


def test_dead_driver_loses_its_lease(tmp_path, monkeypatch, clock_offset):
    run_directory = simulate_remote_driver(tmp_path, monkeypatch, clock_offset, is_alive=False)
    assert lease.read_live_heartbeat(run_directory) is None
    lease.Lease(run_directory)._acquire_s3_lease()
    assert lease.read_live_heartbeat(run_directory)["pid"] != 1
