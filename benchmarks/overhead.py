"""Measure the time and memory overhead of Ray, Optuna and logging."""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from joblib import cpu_count

from amr_models.recommender.data import SpectraData
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.training.runtime import dedicate_process
from benchmarks.cohorts import get_driams_sized_cohort, get_site_cohort
from benchmarks.common import RUN_COMMAND, get_active_seconds, measure_command, print_table
from benchmarks.record_curves import record_curve

LEARNING_RATES = [2e-4, 3e-4, 4e-4, 5e-4, 6e-4, 7e-4, 8e-4, 9e-4]
SPACE = {"size": "S", "batching": "spectra", "max_epochs": 20}


def run_baseline_loop(learning_rates: list[float]) -> tuple[float, float]:
    dedicate_process(thread_count=1)
    trainer = RecommenderTrainer(SpectraData.load(get_site_cohort(1500, 100)), "spectrum_auc")
    start = time.time()
    for lr in learning_rates:
        record_curve(trainer.create_replicates(RecommenderParams(**SPACE, lr=lr), range(3)))
    return start, time.time()


def measure_time_overhead(output_directory: Path) -> None:
    core_count = cpu_count()
    dataset_path = get_site_cohort(1500, 100).path
    with ProcessPoolExecutor(core_count, get_context("spawn")) as pool:
        starts, ends = zip(
            *pool.map(
                run_baseline_loop,
                [LEARNING_RATES[core_index::core_count] for core_index in range(core_count)],
            ),
            strict=True,
        )
    overrides = [f"space={SPACE | {'lr': LEARNING_RATES}}", "pruning=none", "resources.cpus=1"]
    total_seconds = measure_command(
        [*RUN_COMMAND, "quick", "--data", dataset_path, "--out", output_directory, *overrides]
    ).seconds
    active_seconds = get_active_seconds(output_directory)
    baseline_seconds = max(ends) - min(starts)
    print_table(
        f"{len(LEARNING_RATES)} unpruned trials of 3 seeds on {core_count} cores",
        ["Bare loop", "`run`, first step to last record", "Extra", "Start-up and shutdown"],
        [
            (
                f"{baseline_seconds:.1f} s",
                f"{active_seconds:.1f} s",
                f"{active_seconds / baseline_seconds - 1:+.1%}",
                f"{total_seconds - active_seconds:.1f} s",
            )
        ],
    )


def measure_peak_memory(temp_directory: Path) -> None:
    def build_large_search_command(concurrency: int) -> list:
        space = {"size": "Linear", "batching": "spectra", "max_epochs": 4, "lr": LEARNING_RATES[:2]}
        overrides = (
            f"space={space}",
            "seeds=1",
            f"resources={{cpus: 1, concurrency: {concurrency}}}",
        )
        return [
            *RUN_COMMAND,
            "quick",
            "--data",
            get_driams_sized_cohort().path,
            "--out",
            temp_directory / str(concurrency),
            *overrides,
        ]

    sleep_script = (
        "import sys, search, benchmarks.sleeping, torch; search.run({'task': 'sleeping', 'space':"
        " {'number': [*range(100)], 'variant': [*range(100)], 'checks': 30}}, *sys.argv[1:])"
    )
    commands = {
        "0.8 GB of spectra, 1 trial at a time": build_large_search_command(1),
        "0.8 GB of spectra, 2 trials at a time": build_large_search_command(2),
        "10,000 empty trials": [
            sys.executable,
            "-c",
            sleep_script,
            get_driams_sized_cohort().path,
            temp_directory / "many",
        ],
    }
    usages = ((name, measure_command(command)) for name, command in commands.items())
    print_table(
        "Peak memory (proportional set size, so shared pages count once)",
        ["Search", "Time", "Driver", "All processes"],
        (
            (
                name,
                f"{usage.seconds:.0f} s",
                f"{usage.process_bytes / 1e9:.2f} GB",
                f"{usage.total_bytes / 1e9:.2f} GB",
            )
            for name, usage in usages
        ),
    )


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        measure_time_overhead(Path(directory, "run"))
        measure_peak_memory(Path(directory))
