"""Timing and printing for the benchmarks."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import psutil

RUN_COMMAND = [sys.executable, "-m", "search", "run"]


def measure_seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure_median_seconds(action: Callable[[], object], min_seconds: float) -> float:
    """Call `action` repeatedly for at least `min_seconds`, and return the median duration."""
    durations = [measure_seconds(action)]
    while sum(durations) < min_seconds:
        durations.append(measure_seconds(action))
    return median(durations)


def get_active_seconds(run_directory: Path) -> float:
    """Return the time from a search's first training step to its last trial record."""
    from search.results.run_results import RunResults

    records = RunResults(run_directory).records
    end_times = [
        (run_directory / f"trials/{record.key}.json").stat().st_mtime for record in records
    ]
    return max(end_times) - min(record.started for record in records)


def run_in_subprocess[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` in a new process, so compared methods share no settings or memory."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, flushing each row as `rows` yields it."""
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


class ResourceUsage(NamedTuple):
    seconds: float
    process_bytes: float
    total_bytes: float
    """Peak memory of the command and its descendants."""


def measure_command(command: Sequence[object], **options: Any) -> ResourceUsage:
    start = time.perf_counter()
    process_bytes = 0
    total_bytes = 0
    with psutil.Popen([*map(str, command)], stdout=subprocess.DEVNULL, **options) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                process_tree = [process, *process.children(recursive=True)]
                sizes = [member.memory_full_info().pss for member in process_tree]
                process_bytes = max(process_bytes, sizes[0])
                total_bytes = max(total_bytes, sum(sizes))
            with suppress(psutil.TimeoutExpired):
                process.wait(2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return ResourceUsage(time.perf_counter() - start, process_bytes, total_bytes)
