"""Running a part's commands within its deadline, and ending their processes afterwards."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

SHUTDOWN_SECONDS = 10


@dataclass(frozen=True)
class PartConfig:
    output_directory: Path
    deadline: float
    """On the clock of `time.monotonic`."""
    scale: float
    uses_gpu: bool
    overrides: list[str]

    @property
    def log_path(self) -> Path:
        return self.output_directory / "log.txt"

    @property
    def run_directory(self) -> Path:
        return self.output_directory / "run"

    @contextmanager
    def start_python(
        self, *arguments: object, env: Mapping[str, str] | None = None
    ) -> Iterator[psutil.Popen]:
        """Start a Python process. On exit it is terminated, and its descendants are killed."""
        command = [sys.executable, "-u", *map(str, arguments)]
        with self.log_path.open("a") as log:
            process = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT, env=env)
        try:
            yield process
        finally:
            if process.poll() is None:
                descendants = process.children(recursive=True)
                process.terminate()
                psutil.wait_procs([process], SHUTDOWN_SECONDS)
                kill_processes([process, *descendants])

    def run_python(self, *arguments: object, env: Mapping[str, str] | None = None) -> None:
        with self.start_python(*arguments, env=env) as process:
            self.wait_until(lambda: process.poll() is not None)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)

    def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if time.monotonic() > self.deadline:
                raise TimeoutError(f"The part {self.output_directory.name} exceeded its timeout.")
            time.sleep(0.1)


def kill_processes(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
