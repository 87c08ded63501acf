"""Sampling the GPUs' utilisation with `nvidia-smi`."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

INTERVAL_MS = 500


class Sample(NamedTuple):
    percent: float
    """The fraction of the time in which at least one kernel ran."""
    memory_bytes: float


@contextmanager
def sample_utilisation(csv_path: Path) -> Iterator[list[Sample]]:
    """Yield a list that is filled on exit, with a sample for each GPU and interval."""
    samples: list[Sample] = []
    command = ["nvidia-smi", "--query-gpu=utilization.gpu,memory.used"]
    command += ["--format=csv,noheader,nounits", f"--loop-ms={INTERVAL_MS}"]
    with csv_path.open("w") as csv_file, subprocess.Popen(command, stdout=csv_file) as process:
        try:
            yield samples
        finally:
            process.terminate()
    # The text after the last newline is empty or a truncated line.
    for line in csv_path.read_text().split("\n")[:-1]:
        percent, mebibytes = map(float, line.split(","))
        samples.append(Sample(percent, mebibytes * 2**20))
