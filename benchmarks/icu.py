"""Compare ICU fits per second with one `torch.nn.LSTM` per Tune trial, and time the preset."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from joblib import cpu_count

from amr_models.icu.data import IcuData
from benchmarks.cohorts import get_icu_cohort
from benchmarks.common import (
    RUN_COMMAND,
    get_active_seconds,
    measure_command,
    print_table,
    run_in_subprocess,
)
from benchmarks.plain_lstm import fit_baseline_lstm
from cluster.session import ray_session
from search import load_spec

AXES = {"hidden": [5, 10], "alpha": [0.66, 0.75, 0.83, 0.875]}
# Enough trials that the last one, which leaves a core idle, has little effect.
SUBGRIDS = {"icu": AXES | {"dropout": [0.2, 0.35, 0.5]}, "icu-paper": AXES | {"dropout": [0.2]}}


def measure_baseline_throughput(subgrid: dict, metric: str) -> float:
    axes = subgrid | {"fold": [*range(5)]}
    os.environ["RAY_AIR_NEW_OUTPUT"] = "0"
    with ray_session(None, [], 10**8), TemporaryDirectory() as temp_directory:
        from ray import tune

        trials = tune.run(
            tune.with_parameters(
                fit_baseline_lstm, training_data=IcuData.load(get_icu_cohort(0), 5), metric=metric
            ),
            config={name: tune.grid_search(values) for name, values in axes.items()},
            reuse_actors=True,
            storage_path=temp_directory,
            verbose=0,
        ).trials
    starts, ends = ([trial.last_result[name] for trial in trials] for name in ("start", "end"))
    return len(trials) / (max(ends) - min(starts))


def compare_throughput(preset: str, output_directory: Path) -> list[str]:
    space = SUBGRIDS[preset] | {"threshold": "half" if preset == "icu-paper" else "fitted"}
    overrides = [f"space={space}", "best_per=[]", "pruning=none"]
    spec = load_spec(preset, overrides)
    measure_command(
        [
            *RUN_COMMAND,
            preset,
            "--data",
            get_icu_cohort(0).path,
            "--out",
            output_directory,
            *overrides,
        ]
    )
    search_rate = spec.trial_count * spec.replicates / get_active_seconds(output_directory)
    baseline_rate = run_in_subprocess(measure_baseline_throughput, SUBGRIDS[preset], spec.metric)
    return [
        preset,
        f"{baseline_rate:.2f}",
        f"{search_rate:.1f}",
        f"{search_rate / baseline_rate:.1f}×",
    ]


def main() -> None:
    with TemporaryDirectory() as directory:
        print_table(
            f"Fits a second on {cpu_count()} cores: part of the grid, unpruned, start-up aside",
            ["Preset", "One nn.LSTM a trial", "Ours", "Ratio"],
            (
                compare_throughput(preset, Path(directory, preset))
                for preset in ("icu", "icu-paper")
            ),
        )
        run_directory = Path(directory, "whole")
        seconds = measure_command(
            [*RUN_COMMAND, "icu", "--data", get_icu_cohort(0).path, "--out", run_directory]
        ).seconds
        print(f"\nThe whole icu preset: {seconds:.0f} s.")


if __name__ == "__main__":
    main()
