"""Compare `plan`'s estimate with `run`'s time for every preset. Needs an idle machine.

Trials run one at a time. The first table uses the reduced presets of `benchmarks.whole`, whose fits
run to their last epoch. In the second, fits stop early and are pruned, on cohorts that were not
used to calibrate `plan`'s constants.
"""

import argparse
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import search
from benchmarks import whole
from benchmarks.cohorts import get_icu_cohort, get_peak_table, get_site_cohort, get_small_lab_cohort
from benchmarks.common import RUN_COMMAND, measure_seconds, print_table

FULL_RESOLUTION_COHORT = partial(get_site_cohort, 1500, 91)
LOW_RESOLUTION_COHORT = partial(get_small_lab_cohort, 92, 300)
ICU_COHORT = partial(get_icu_cohort, 93)
EARLY_STOPPING_CASES = {
    "quick": (FULL_RESOLUTION_COHORT, "seeds=2"),
    "recommender": (
        LOW_RESOLUTION_COHORT,
        "space.embedder=[onehot,lingo] space.size=[S,M] seeds=2",
    ),
    "drug-branches": (
        LOW_RESOLUTION_COHORT,
        "space.embedder=morgan space.size=S space.bits=[128,1024] seeds=1",
    ),
    "wide": (LOW_RESOLUTION_COHORT, "space.size=[S,M] trials=20 seeds=2"),
    "species": (FULL_RESOLUTION_COHORT, "space.size=S seeds=1"),
    "baselines": (LOW_RESOLUTION_COHORT, "space.pair=top2"),
    "transfer": (None, "space.train_spectra=[100,500] seeds=2"),
    "best": (partial(get_peak_table, 1000, 200, 94, False), "trials=20 time_budget=none"),
    "icu": (ICU_COHORT, "space.hidden=7 seeds=2"),
    "icu-best": (ICU_COHORT, "trials=25 time_budget=none"),
    "icu-paper": (ICU_COHORT, "space.hidden=7 space.dropout=0.35 space.alpha=0.6 space.gamma=2"),
}
"""Each preset's cohort, and overrides that reduce its run time to one or two minutes."""


def get_early_stopping_case(preset: str) -> tuple[Path, list[str]]:
    load_cohort, overrides = EARLY_STOPPING_CASES[preset]
    if load_cohort is None:  # It needs two sites with the source's features.
        return whole.get_cohort_path("elsewhere"), [
            *overrides.split(),
            f"source={whole.get_source_model()}",
        ]
    return load_cohort().path, overrides.split()


def compare_with_plan(preset: str, dataset_path: Path, overrides: list[str]) -> list[str]:
    overrides = [*overrides, "resources.cpus=1", "resources.concurrency=1"]
    plan = search.plan(preset, dataset_path, overrides)
    planned_seconds = plan.seconds_pruned
    tpe_range = " to ".join(f"{bound:.0f} s" for bound in plan.seconds_by_tpe or ())
    with TemporaryDirectory() as run_directory:
        command = [*RUN_COMMAND, preset, "--data", dataset_path, "--out", run_directory, *overrides]
        seconds = measure_seconds(
            lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        )
    return [
        preset,
        f"{planned_seconds:.0f} s",
        f"{seconds:.0f} s",
        f"{planned_seconds / seconds:.2f}",
        tpe_range,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=whole.PRESETS, default=sorted(whole.PRESETS))
    presets = parser.parse_args().only
    reduced_case = partial(whole.get_reduced_case, source=whole.get_source_model())
    for title, get_case in {
        "A few epochs": reduced_case,
        "Stopping early": get_early_stopping_case,
    }.items():
        rows = (compare_with_plan(preset, *get_case(preset)) for preset in presets)
        columns = ["Preset", "Planned", "Measured", "Ratio", "Range for TPE"]
        print_table(f"{title}, on simulated data", columns, rows)


if __name__ == "__main__":
    main()
