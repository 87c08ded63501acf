"""Test scores of `best` on labelled tables: python -m benchmarks.real_tables DIRECTORY

Each subdirectory has a `features.parquet`, and a `labels.csv` with a `split` column. A table with
6,000 features is taken as binned spectra. Each search has one core, beside the other variant's.
"""

import argparse
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import search
from benchmarks.common import RUN_COMMAND, print_table
from data_prep import prepare_spectra, prepare_table

BIN_COUNT = 6000
METRIC = "weighted_pair_auc"


def prepare_dataset(table_directory: Path, output_directory: Path) -> Path:
    features_path = table_directory / "features.parquet"
    labels_path = table_directory / "labels.csv"
    data = output_directory / "data"
    features = pd.read_parquet(features_path)
    if features.index.name is None:
        features = features.set_index(features.columns[0])
    if features.shape[1] != BIN_COUNT:
        prepare_table(features_path, labels_path, data)
        return data
    (spectra := output_directory / "spectra").mkdir()
    for spectrum_id, intensities in zip(features.index, features.to_numpy(), strict=True):
        lines = (f"{index} {value}\n" for index, value in enumerate(intensities))
        (spectra / f"{spectrum_id}.txt").write_text("bin_index binned_intensity\n" + "".join(lines))
    prepare_spectra(spectra, labels_path, data, stage="binned")
    return data


def score_search(data: Path, overrides: list[str], core: int) -> float:
    run = data.with_name(f"run-{core}")
    command = [*RUN_COMMAND, "best", "--data", data, "--out", run, *overrides]
    subprocess.run(["taskset", "-c", str(core), *command], stdout=subprocess.DEVNULL, check=True)
    best = search.export(run, data.with_name(f"export-{core}"), report=False)
    return best[f"ensemble_{METRIC}"].item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--budget", default="60s")
    parser.add_argument("--without", default="kernel_ridge", help="the family to leave out")
    options = parser.parse_args()
    families = search.load_spec("best").search_space.get_values("classifier")
    other_families = ",".join(name for name in families if name != options.without)
    budget = f"time_budget={options.budget}"
    variants = [[budget], [budget, f"space.classifier=[{other_families}]"]]
    cores = sorted(os.sched_getaffinity(0))[:2]

    def score_table(directory: Path) -> list[str]:
        with TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
            data = prepare_dataset(directory, Path(scratch))
            scores = pool.map(score_search, [data, data], variants, cores)
            return [directory.name, *(f"{score:.4f}" for score in scores)]

    tables = sorted(path.parent for path in options.directory.glob("*/labels.csv"))
    columns = ["Table", "`best`", f"Without `{options.without}`"]
    print_table(f"Test {METRIC} after {options.budget}", columns, map(score_table, tables))


if __name__ == "__main__":
    main()
