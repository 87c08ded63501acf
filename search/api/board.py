"""`board`: serving a run's TensorBoard."""

import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from search.errors import SearchError
from search.storage.run_directory import RunDirectory

PULL_INTERVAL_SECONDS = 10
STOP_TIMEOUT_SECONDS = 5


def board(run: str | Path, port: int | None = None) -> None:
    """Serve a run's TensorBoard on the loopback address until interrupted, and print its URL.

    Args:
        run: the run directory, as a path or an `s3://` URI.
        port: the TCP port; by default 6006 or the next free port.
    """
    run_directory = RunDirectory(run)
    run_directory.read_manifest()
    with run_directory.tensorboard.open_local_directory() as log_directory:
        command = [
            sys.executable,
            "-m",
            "tensorboard.main",
            f"--logdir={log_directory}",
            "--host=127.0.0.1",
        ]
        if port is not None:
            command.append(f"--port={port}")
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            assert server.stderr
            try:
                stderr_lines = []
                for line in server.stderr:
                    stderr_lines.append(line)
                    if url_match := re.search(r"^TensorBoard .* at (http://\S+)", line):
                        print(f"TensorBoard is at {url_match[1]} (Ctrl-C stops it)", flush=True)
                        break
                while server.poll() is None:
                    with suppress(subprocess.TimeoutExpired):
                        stderr_lines.append(server.communicate(timeout=PULL_INTERVAL_SECONDS)[1])
                    run_directory.tensorboard.download_directory(log_directory)
            finally:
                _stop_server(server)
    if server.returncode > 0:
        raise SearchError(f"TensorBoard stopped: {''.join(stderr_lines[-3:]).strip()}")


def _stop_server(server: subprocess.Popen[str]) -> None:
    """TensorBoard's SIGTERM handler writes to stderr, and does not exit if that pipe is closed."""
    server.terminate()
    with suppress(subprocess.TimeoutExpired):
        server.communicate(timeout=STOP_TIMEOUT_SECONDS)
    server.kill()
