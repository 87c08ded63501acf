"""The time that `run` spends outside training: python -m benchmarks.startup [CHECKOUT...]

Each CHECKOUT, such as an earlier release, is measured in turn with this one.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.common import RUN_COMMAND, print_table
from data_prep import prepare_table
from search.results.run_results import RunResults

ROW_COUNT = 1000
FEATURE_COUNT = 300
REPEAT_COUNT = 3
SEARCHES = {
    "One logistic regression": [
        *("best", "space={classifier: logistic}", "portfolio=[]", "sampler=grid"),
        *("time_budget=none", "ensemble=false"),
    ],
    "`best`, 30 s": ["best", "time_budget=30s"],
}


class Timing(NamedTuple):
    first_trial_seconds: float
    total_seconds: float
    overhead_seconds: float
    """Before the first trial started, and after the last one ended."""


def write_dataset(directory: Path) -> Path:
    rng = np.random.default_rng(0)
    values = rng.random((ROW_COUNT, FEATURE_COUNT))
    ids = pd.Index([f"row{index}" for index in range(ROW_COUNT)], name="id")
    features = pd.DataFrame(values, ids).add_prefix("feature").reset_index()
    signal = values[:, :6].reshape(ROW_COUNT, 2, 3).sum(2) + rng.normal(0, 0.4, (ROW_COUNT, 2))
    labels = pd.DataFrame(np.where(signal > 1.6, "R", "S"), ids, ["Ceftriaxone", "Ciprofloxacin"])
    prepare_table(features, labels.reset_index(), directory / "data")
    return directory / "data"


def time_search(arguments: list[str], dataset_path: Path, checkout: Path) -> Timing:
    with TemporaryDirectory() as directory:
        run_directory = Path(directory, "run")
        command = [
            *RUN_COMMAND,
            *arguments,
            "--data",
            str(dataset_path),
            "--out",
            str(run_directory),
        ]
        env = os.environ | {"PYTHONPATH": str(checkout)}
        start = time.time()
        subprocess.run(command, cwd=checkout, env=env, stdout=subprocess.DEVNULL, check=True)
        total_seconds = time.time() - start
        records = RunResults(run_directory).records
        first_start = min(record.started for record in records)
        last_end = max(record.started + record.seconds for record in records)
    return Timing(first_start - start, total_seconds, total_seconds - (last_end - first_start))


def main(checkouts: list[Path]) -> None:
    with TemporaryDirectory() as directory:
        dataset_path = write_dataset(Path(directory))
        rows = []
        for title, arguments in SEARCHES.items():
            timings: dict[Path, list[Timing]] = {checkout: [] for checkout in checkouts}
            for checkout in checkouts * REPEAT_COUNT:
                timings[checkout].append(time_search(arguments, dataset_path, checkout))
            for checkout, repeats in timings.items():
                medians = (f"{median(values):.1f} s" for values in zip(*repeats, strict=True))
                rows.append((title, checkout.name, *medians))
    columns = "Search", "Checkout", "First trial starts", "Whole command", "Not training"
    print_table(f"Start-up, median of {REPEAT_COUNT}", columns, rows)


if __name__ == "__main__":
    main([Path(__file__).parents[1], *(Path(name).resolve() for name in sys.argv[1:])])
