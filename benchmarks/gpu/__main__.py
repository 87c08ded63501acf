"""Run the CUDA tests and searches under Ray on this machine's GPU, and record its utilisation.

The data are simulated. Each part has its own timeout, and a failed part does not stop the others.
"""

import argparse
import subprocess
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean
from tempfile import mkdtemp

from benchmarks.common import print_table
from benchmarks.gpu.commands import PartConfig
from benchmarks.gpu.parts import PARTS
from benchmarks.gpu.utilisation import sample_utilisation


def run_part(name: str, options: argparse.Namespace) -> list[str]:
    """Return the part's row of the results table."""
    function, default_timeout = PARTS[name]
    output_directory = options.out.resolve() / name
    output_directory.mkdir(parents=True)
    start = time.monotonic()
    config = PartConfig(
        output_directory=output_directory,
        deadline=start + (options.timeout or default_timeout),
        scale=options.scale,
        uses_gpu=not options.cpu,
        overrides=options.overrides,
    )
    sampler = nullcontext([]) if options.cpu else sample_utilisation(output_directory / "gpu.csv")
    with sampler as samples:
        try:
            status, details = "passed", function(config)
        except Exception as error:
            traceback.print_exc()
            is_timeout = isinstance(error, TimeoutError | subprocess.TimeoutExpired)
            status = "timed out" if is_timeout else "failed"
            details = f"See {config.log_path}"
    seconds = time.monotonic() - start
    utilisation = f"{fmean(sample.percent for sample in samples):.0f}%" if samples else "–"
    memory = f"{max(sample.memory_bytes for sample in samples) / 1e9:.1f}" if samples else "–"
    return [name, status, f"{seconds:.0f} s", utilisation, memory, details]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for every search")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--timeout", type=float, help="seconds for each part")
    parser.add_argument("--scale", type=float, default=1, help="a fraction of DRIAMS-A's size")
    parser.add_argument("--cpu", action="store_true", help="try the command without a GPU")
    parser.add_argument("--out", type=Path, help="a new directory for logs and runs")
    options = parser.parse_args()
    options.out = options.out or Path(mkdtemp(prefix="amr-gpu-"))
    statuses = []

    def run_parts() -> Iterator[list[str]]:
        for name in options.only:
            row = run_part(name, options)
            statuses.append(row[1])
            yield row

    columns = ["Part", "Status", "Wall time", "Utilisation", "Peak GB", "Details"]
    print_table(f"On simulated data. Logs and runs are in {options.out}", columns, run_parts())
    sys.exit(any(status != "passed" for status in statuses))


if __name__ == "__main__":
    main()
