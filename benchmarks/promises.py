"""Measure the error rates of calls from full searches, at the training site and another."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import search
from benchmarks.cohorts import get_icu_cohort, get_spectra_cohort
from benchmarks.common import print_table

SINGLE_TRIAL_OVERRIDES = (
    "portfolio=[{classifier: mlp, lr: 3e-3, power: 0.25, max_epochs: 15}]",
    "trials=1",
)
SEEDS = range(71, 75)


def evaluate_pairs(seed: int, test_site: str, overrides: list[str]) -> pd.DataFrame:
    dataset = get_spectra_cohort(
        2500, seed, tested=1500, species=2, test_site=test_site, lineages=15, marker_height=0.5
    )
    with TemporaryDirectory() as directory:
        run_directory, export_directory, output_directory = (
            Path(directory, name) for name in ("run", "export", "evaluation")
        )
        settings = [*SINGLE_TRIAL_OVERRIDES, "time_budget=none", *overrides]
        search.run("best", dataset.path, run_directory, settings, in_process=True, quiet=True)
        search.export(run_directory, export_directory, report=False)
        search.evaluate(export_directory, dataset.path, output_directory, split="test")
        return pd.read_csv(output_directory / "pairs.csv").assign(seed=seed)


def generate_error_rate_rows() -> Iterator[list[object]]:
    for site, overrides in (("A", []), ("A", ["folds=3"]), ("C", [])):
        table = pd.concat(evaluate_pairs(seed, site, overrides) for seed in SEEDS)
        susceptible_pairs = table.query("s_below > 0")
        resistant_pairs = table.query("r_above < 1")
        has_warning = (
            table.groupby("seed")[["very_major_exceeded", "major_exceeded"]].any().any(axis=1)
        )
        rates = (
            susceptible_pairs["very_major"].mean(),
            resistant_pairs["major"].mean(),
            susceptible_pairs["uncertain"].mean(),
        )
        formatted_values = (f"{rate:.1%}" for rate in rates)
        yield [
            site,
            *(overrides or [""]),
            len(susceptible_pairs),
            *formatted_values,
            f"{has_warning.sum()} of {len(SEEDS)}",
        ]


def measure_sensitivity(seed: int) -> float:
    """Return the sensitivity of one LSTM's alerts, on a cohort of the paper's size."""
    dataset_path = get_icu_cohort(seed).path
    spec = {"task": "icu", "space": {"loss": "bce"}, "seeds": 1}
    with TemporaryDirectory() as directory:
        run_directory, export_directory, output_directory = (
            Path(directory, name) for name in ("run", "export", "evaluation")
        )
        search.run(spec, dataset_path, run_directory, in_process=True, quiet=True)
        search.export(run_directory, export_directory, report=False)
        search.evaluate(export_directory, dataset_path, output_directory)
        return (
            pd.read_csv(output_directory / "predictions.csv")
            .query("mdr")["call"]
            .eq("alert")
            .mean()
        )


if __name__ == "__main__":
    columns = ["Tested at", "Option", "Pairs that can be S", "Very major", "Major", "Uncertain"]
    print_table(
        "Means over the pairs that can get each call",
        [*columns, "Warnings"],
        generate_error_rate_rows(),
    )
    summary = pd.Series(map(measure_sensitivity, range(71, 81))).agg(["mean", "min", "max"])
    print_table(
        "The ICU's sensitivity over ten cohorts", [*summary.index], [summary.map("{:.1%}".format)]
    )
