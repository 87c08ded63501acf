"""Time preparation against R's MALDIquant, by core count and size, and on large label tables."""

import os
import shutil
import subprocess
import sys
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from joblib import cpu_count

from benchmarks.common import measure_command, print_table
from data_prep import simulate_maldi
from data_prep.drugs.catalogue import load_catalogue

MALDIQUANT_SCRIPT = """
suppressMessages(library(MALDIquant))
files <- commandArgs(TRUE)
seconds <- system.time(for (file in files) {
  columns <- scan(file, list(0, 0), skip = 3, quiet = TRUE)
  x <- smoothIntensity(transformIntensity(createMassSpectrum(columns[[1]], columns[[2]]), "sqrt"),
                       "SavitzkyGolay", halfWindowSize = 10)
  for (width in c(20, 100)) x <- removeBaseline(x, "SNIP", iterations = width)
  x <- trim(calibrateIntensity(x, "TIC"), c(2000, 20000))
  rowsum(intensity(x), as.integer((mass(x) - 2000) / 3))
})
cat(seconds[["elapsed"]] / length(files))
"""


def measure_prepare_spectra(
    files: list[Path], spectrum_count: int, core_count: int, temp_directory: Path
) -> tuple[float, float]:
    """Return the command's seconds and peak memory. Repeated files hit the page cache."""
    with TemporaryDirectory(dir=temp_directory) as name:
        directory = Path(name)
        (directory / "spectra").mkdir()
        for index, file in enumerate(islice(cycle(files), spectrum_count)):
            os.link(file, directory / f"spectra/{index}.txt")
        drugs = "Amikacin,Cefepime,Ceftazidime,Ciprofloxacin,Colistin,Imipenem,Meropenem"
        rows = "".join(f"{index},R,S,S,R,S,S,S\n" for index in range(spectrum_count))
        (directory / "labels.csv").write_text(f"id,{drugs}\n{rows}")
        command = [
            "taskset",
            "-c",
            f"0-{core_count - 1}",
            sys.executable,
            "-m",
            "search",
            "prepare",
        ]
        command += ["spectra", "spectra", "--labels", "labels.csv", "--out", "data"]
        usage = measure_command(command, cwd=directory)
        return usage.seconds, usage.total_bytes


def write_label_tables(directory: Path, row_count: int) -> None:
    """Write features.csv, and its labels as long.csv, wide.csv and mics.csv."""
    rng = np.random.default_rng(0)
    drugs = [drug.name for drug in load_catalogue().values() if drug.family][:20]
    ids = pd.Index([f"S{index:07}" for index in range(row_count // len(drugs))], name="id")
    pd.DataFrame(rng.random((len(ids), 5)), ids).add_prefix("f").to_csv(directory / "features.csv")
    metadata = {
        "species": rng.choice(["Escherichia coli", "Staphylococcus aureus"], len(ids)),
        "patient": rng.integers(1, len(ids), len(ids)),
        "date": np.datetime64("2020-01-01") + rng.integers(1000, size=len(ids)),
    }
    for name, cells in (("mics", ["<=0.25", "1", "4", ">16"]), ("wide", ["R", "S"])):
        wide_table = pd.DataFrame(rng.choice(cells, (len(ids), len(drugs))), ids, drugs).assign(
            **metadata
        )
        wide_table.to_csv(directory / f"{name}.csv")
    long_table = wide_table.reset_index().melt(
        ["id", *metadata], var_name="drug", value_name="result"
    )
    long_table.to_csv(directory / "long.csv", index=False)


def measure_label_tables(row_count: int = 500_000) -> None:
    with TemporaryDirectory() as directory:
        write_label_tables(Path(directory), row_count)
        command = [sys.executable, "-m", "search", "prepare", "table", "features.csv"]
        command += ["--out", "data", "--intermediate", "susceptible", "--labels"]
        cases = {
            "Long": ["long.csv"],
            "Wide": ["wide.csv"],
            "Wide MICs, by EUCAST": ["mics.csv", "--breakpoints", "eucast-16"],
        }
        usages = {
            case: measure_command([*command, *arguments], cwd=Path(directory))
            for case, arguments in cases.items()
        }
    print_table(
        f"`prepare table` with {row_count:,} results, start-up included",
        ["Layout", "Time"],
        ([case, f"{usage.seconds:.1f} s"] for case, usage in usages.items()),
    )


def main() -> None:
    measure_label_tables()
    with TemporaryDirectory() as directory:
        temp_directory = Path(directory)
        files = sorted(
            simulate_maldi(temp_directory / "raw", n=200, stage="raw").glob("*/raw/*/*.txt")
        )
        reference_seconds = float("nan")
        if shutil.which("Rscript"):
            (temp_directory / "bins.R").write_text(MALDIQUANT_SCRIPT)
            command = ["Rscript", temp_directory / "bins.R", *files]
            reference_seconds = float(subprocess.check_output(command, stderr=subprocess.DEVNULL))

        def measure_row(spectrum_count: int, core_count: int) -> list[object]:
            seconds, peak_bytes = measure_prepare_spectra(
                files, spectrum_count, core_count, temp_directory
            )
            core_seconds = seconds * core_count / spectrum_count
            formatted_values = (
                f"{seconds:.1f} s",
                f"{1000 * core_seconds:.2f} ms",
                f"{reference_seconds / core_seconds:.1f}×",
            )
            return [
                f"{spectrum_count:,}",
                core_count,
                *formatted_values,
                f"{peak_bytes / 1e9:.2f} GB",
            ]

        print_table(
            "`prepare spectra`, start-up included. "
            f"MALDIquant: {1000 * reference_seconds:.1f} ms each",
            ["Spectra", "Cores", "Time", "Core time a spectrum", "Against MALDIquant", "Memory"],
            (
                measure_row(*case)
                for case in ((5500, 1), (5500, cpu_count()), (55_000, cpu_count()))
            ),
        )


if __name__ == "__main__":
    main()
