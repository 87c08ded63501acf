"""A driver's lease on its run directory, and the heartbeat that reports its progress."""

import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from uuid import uuid4

import psutil
from filelock import FileLock, Timeout

from data_prep.errors import InputError
from data_prep.io.location import S3Location
from search.errors import SearchError
from search.storage.run_directory import RunDirectory

HEARTBEAT_INTERVAL_SECONDS = 2
HEARTBEAT_TIMEOUT_SECONDS = 20
"""A driver that has written no heartbeat for this long is considered dead."""
PROBE_TIMEOUT_SECONDS = 3 * HEARTBEAT_INTERVAL_SECONDS
"""How long a reader waits for the next heartbeat of a driver whose timestamp looks stale."""

_stale_heartbeats: set[tuple[str, float]] = set()
"""Owner and timestamp of heartbeats whose probe timed out, so that a command waits only once."""


def read_live_heartbeat(run_directory: RunDirectory) -> dict[str, Any] | None:
    """Return the driver's latest heartbeat, or None if no driver is alive."""
    heartbeat_fields = _read_heartbeat(run_directory)
    if heartbeat_fields is None or _is_dead_local_driver(heartbeat_fields):
        return None
    if abs(time.time() - heartbeat_fields["time"]) <= HEARTBEAT_TIMEOUT_SECONDS:
        return heartbeat_fields
    # The driver is dead, or its machine's clock differs from this one's.
    heartbeat_id = heartbeat_fields["owner"], heartbeat_fields["time"]
    if heartbeat_id in _stale_heartbeats or not _wait_for_change(
        run_directory, heartbeat_fields, PROBE_TIMEOUT_SECONDS
    ):
        _stale_heartbeats.add(heartbeat_id)
        return None
    return _read_heartbeat(run_directory)


def _read_heartbeat(run_directory: RunDirectory) -> dict[str, Any] | None:
    return json.loads(run_directory.progress.read() or b"null")


def _is_dead_local_driver(heartbeat: dict[str, Any]) -> bool:
    """The process id and timestamp are meaningful only on the host that wrote `heartbeat`."""
    if heartbeat["host"] != socket.gethostname():
        return False
    return (
        not psutil.pid_exists(heartbeat["pid"])
        or time.time() - heartbeat["time"] > HEARTBEAT_TIMEOUT_SECONDS
    )


def _wait_for_change(
    run_directory: RunDirectory, heartbeat: dict[str, Any], timeout: float
) -> bool:
    """Return whether `heartbeat` is replaced or removed within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while _read_heartbeat(run_directory) == heartbeat:
        if time.monotonic() > deadline:
            return False
        time.sleep(HEARTBEAT_INTERVAL_SECONDS / 4)
    return True


class Lease:
    def __init__(self, run_directory: RunDirectory) -> None:
        self.progress_fields: dict[str, Any] = {}
        """Progress that each heartbeat publishes to other processes."""
        self._sync_callback: Callable[[], None] | None = None
        self._sync_lock = threading.Lock()
        self.run_directory = run_directory
        self._owner_id = uuid4().hex
        self._is_stop_requested = self._is_lost = False

    @contextmanager
    def acquire(self) -> Iterator["Lease"]:
        run_directory = self.run_directory
        stop_event = threading.Event()
        with ExitStack() as stack:
            if isinstance(run_directory.root, S3Location):
                self._acquire_s3_lease()
            else:
                try:  # The operating system releases the lock of a driver that dies.
                    stack.enter_context(FileLock(run_directory.lock.address, timeout=0))
                except Timeout:
                    raise self._create_conflict_error() from None
                self._write_heartbeat()
            run_directory.stop_request.remove_file()
            heartbeat_thread = threading.Thread(
                target=self._run_heartbeat_loop, args=[stop_event], daemon=True
            )
            heartbeat_thread.start()
            try:
                yield self
            finally:
                stop_event.set()
                heartbeat_thread.join()
                if not self._is_lost:
                    run_directory.stop_request.remove_file()
                    run_directory.progress.remove_file()

    @contextmanager
    def sync_in_background(self, sync: Callable[[], None]) -> Iterator[None]:
        """Within the block, call `sync` from another thread at each heartbeat."""
        self._sync_callback = sync
        try:
            yield
        finally:
            with self._sync_lock:
                self._sync_callback = None

    def raise_if_interrupted(self) -> None:
        if self._is_lost:
            raise SearchError(f"Another driver has taken over '{self.run_directory.root}'.")
        if self._is_stop_requested:
            raise KeyboardInterrupt

    def _acquire_s3_lease(self) -> None:
        """S3 has no locks. Wait for the old heartbeat to stop, write one, and verify ownership."""
        previous_heartbeat = _read_heartbeat(self.run_directory)
        if previous_heartbeat and not _is_dead_local_driver(previous_heartbeat):
            has_changed = _wait_for_change(
                self.run_directory, previous_heartbeat, HEARTBEAT_TIMEOUT_SECONDS
            )
            if has_changed and _read_heartbeat(self.run_directory):
                raise self._create_conflict_error()
        self._write_heartbeat()
        time.sleep(HEARTBEAT_INTERVAL_SECONDS / 2)
        if self._has_other_owner():
            raise self._create_conflict_error()

    def _run_heartbeat_loop(self, stop_event: threading.Event) -> None:
        upload_thread = threading.Thread()
        while not stop_event.wait(HEARTBEAT_INTERVAL_SECONDS) and not self._is_lost:
            # If storage stays unavailable, writing the next trial record fails and ends the search.
            with suppress(OSError):
                self._is_lost = self._has_other_owner()
                self._is_stop_requested = self.run_directory.stop_request.read() is not None
                if not self._is_lost:
                    self._write_heartbeat()
            if not upload_thread.is_alive():  # A slow upload must not let the lease expire.
                upload_thread = threading.Thread(target=self._try_sync, daemon=True)
                upload_thread.start()
        if upload_thread.is_alive():
            upload_thread.join()

    def _try_sync(self) -> None:
        with self._sync_lock, suppress(OSError):
            if self._sync_callback:
                self._sync_callback()

    def _write_heartbeat(self) -> None:
        identity = {"owner": self._owner_id, "host": socket.gethostname(), "pid": os.getpid()}
        self.run_directory.progress.write(
            json.dumps(identity | {"time": time.time()} | self.progress_fields)
        )

    def _has_other_owner(self) -> bool:
        latest_heartbeat = _read_heartbeat(self.run_directory)
        return latest_heartbeat is not None and latest_heartbeat["owner"] != self._owner_id

    def _create_conflict_error(self) -> InputError:
        return InputError(f"A search is running in '{self.run_directory.root}' already.")
