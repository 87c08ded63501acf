"""Cleanup of a private Ray's processes and files, even if the driver is killed.

Ray's agents outlive a driver that receives SIGKILL, so this file also runs as a separate process
that waits for the driver to exit.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

GRACE_SECONDS = 2


@contextmanager
def clean_up_on_exit(directory: Path, link_path: Path) -> Iterator[None]:
    """On exit, kill the Ray processes that have files open in `directory`, and remove it."""
    arguments = directory, link_path, os.getpid(), os.getpgrp()
    command = [sys.executable, "-P", __file__, *map(str, arguments)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, start_new_session=True
    ) as cleanup_process:
        try:
            yield
        finally:
            cleanup_process.communicate(b"ended")


def _clean_up(directory: str, link_path: Path, driver_pid: int, process_group_id: int) -> None:
    if not sys.stdin.read():
        time.sleep(GRACE_SECONDS)  # Newly started processes have not opened their log files yet.
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            may_be_ray = os.getpgid(process.pid) == process_group_id or process.name().startswith(
                "ray::"
            )
            if process.pid == driver_pid or not may_be_ray:
                continue
            if any(file.path.startswith(f"{directory}/") for file in process.open_files()):
                process.kill()
    shutil.rmtree(directory, ignore_errors=True)
    if link_path.is_symlink():
        link_path.unlink()


if __name__ == "__main__":
    _clean_up(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
