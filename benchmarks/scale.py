"""2,000 trials that only sleep, on 64 logical workers of one node."""

import os
import secrets
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import benchmarks.sleeping  # noqa: F401 - registers the task
import search
from benchmarks.cohorts import BENCHMARKS_DIRECTORY, get_site_cohort
from benchmarks.common import get_active_seconds, print_table
from cluster.isolation import LOOPBACK_VARIABLES

WORKER_COUNT = 64
SPACE = {"number": [*range(500)], "seconds": [1.5, 2, 2.5, 4], "checks": 2}


def main() -> None:
    os.environ |= LOOPBACK_VARIABLES | {
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "PYTHONPATH": str(BENCHMARKS_DIRECTORY.parent),
    }
    spec = {"task": "sleeping", "space": SPACE, "best_per": "seconds", "pruning": "none"}
    spec["resources"] = {"memory_gb": 0.1}
    ideal_seconds = len(SPACE["number"]) * sum(SPACE["seconds"]) * SPACE["checks"] / WORKER_COUNT
    with TemporaryDirectory() as directory:
        address_path = Path(directory, "address")
        output_directory = Path(directory, "run")
        dataset_path = get_site_cohort(1500, 100).path
        node_arguments = [
            "cluster.node",
            f"--head={address_path}",
            f"--cpus={WORKER_COUNT}",
            "--host=127.0.0.1",
        ]
        with subprocess.Popen(
            [sys.executable, "-m", *node_arguments], stdout=subprocess.DEVNULL
        ) as head:
            try:
                while not address_path.exists() and head.poll() is None:
                    time.sleep(0.2)
                start = time.perf_counter()
                search.run(
                    spec,
                    dataset_path,
                    output_directory,
                    address=address_path.read_text().split()[0],
                    quiet=True,
                )
                times = {
                    "Whole": time.perf_counter() - start,
                    "From the first step": get_active_seconds(output_directory),
                }
            finally:
                head.terminate()
    rows = [
        (name, f"{seconds:.0f} s", f"{seconds / ideal_seconds:.2f}")
        for name, seconds in times.items()
    ]
    print_table(f"The ideal is {ideal_seconds:.0f} s", ["Span", "Time", "Over the ideal"], rows)


if __name__ == "__main__":
    main()
