"""Compare some groups of each preset with a sequential loop, on simulated data.

The cohort has DRIAMS-A's size. The two implementations run concurrently, with one core each.
"""

import argparse
import subprocess
import time
from itertools import islice
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import torch
from threadpoolctl import threadpool_limits

import search
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.spectra.splits import Subset
from benchmarks import plain
from benchmarks.cohorts import CACHE_DIRECTORY, get_site_cohort
from benchmarks.common import RUN_COMMAND, get_active_seconds, measure_seconds, print_table
from search.results.run_results import RunResults
from search.study.group_study import GroupStudy
from search.tasks.base import open_task

COHORT = 38_324, 200
PAIRS = ["Serratia marcescens + Ceftriaxone", "Proteus mirabilis + Norfloxacin"]
MLPS = "mlp-S", "mlp-M", "mlp-L", "mlp-XL"
ONE_CORE = ["resources={cpus: 1, concurrency: 1}", "seeds=1"]


def get_source_model() -> Path:
    if not (export_directory := CACHE_DIRECTORY / "source").exists():
        with TemporaryDirectory() as run_directory:
            space = {"batching": "spectra", "lr": 1e-3, "max_epochs": 5}
            search.run(
                {"space": space, "seeds": 1},
                get_site_cohort(*COHORT).path,
                run_directory,
                quiet=True,
            )
            search.export(run_directory, export_directory)
    return export_directory


def run_baseline_loop(
    preset: str, dataset_path: Path, overrides: list[str]
) -> tuple[float, int, dict]:
    """Return the elapsed seconds, the step count, and each configuration's group and score."""
    with open_task(search.load_spec(preset, overrides), dataset_path) as task:
        spec = task.spec
        space = task.spec.search_space
        # `FamilyTrainer` would apply the worker's process settings to the baseline.
        trainer = RecommenderTrainer(task.load().training, spec.objective)
    start = time.perf_counter()
    total_steps = 0
    scores = {}
    for point in (point for group in space.groups.values() for point in space.get_grid(group)):
        params = spec.create_configuration(point)
        if network_params := params.get_network():
            score, step_count = plain.score_network(
                trainer.create_replicates(network_params, [0]).fits[0]
            )
        else:
            split = trainer.get_splits(Subset.from_params(point), [0])[0]
            score = plain.score_classifier(params, split)
            step_count = 1
        scores[space.compute_key(point)] = space.get_group_name(point), score
        total_steps += step_count
    return time.perf_counter() - start, total_steps, scores


def compare_full_search(title: str, preset: str, dataset_path: Path, *overrides: str) -> list[str]:
    with TemporaryDirectory() as run_directory:
        command = [
            *RUN_COMMAND,
            preset,
            "--data",
            dataset_path,
            "--out",
            run_directory,
            *overrides,
            *ONE_CORE,
        ]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL):
            baseline_seconds, baseline_steps, scores = run_baseline_loop(
                preset, dataset_path, [*overrides, *ONE_CORE]
            )
        results = RunResults(run_directory)
        search_seconds = get_active_seconds(Path(run_directory))
    best_scores = {
        group: max(score for score_group, score in scores.values() if score_group == group)
        for group in results.winners
    }
    # Where several configurations tie for the plain loop's best, any of them is its choice.
    match_count = sum(
        scores[record.key][1] >= best_scores[group] - 1e-9
        for group, record in results.winners.items()
    )
    score_differences = [
        record.val_mean - best_scores[group] for group, record in results.winners.items()
    ]
    step_ratio = baseline_steps / sum(record.steps for record in results.records)
    times = (
        f"{baseline_seconds:.0f} s",
        f"{search_seconds:.1f} s",
        f"{baseline_seconds / search_seconds:.1f}×",
        f"{step_ratio:.1f}×",
    )
    return [
        title,
        *times,
        f"{match_count} of {len(best_scores)}",
        f"{fmean(score_differences):+.4f}, {min(score_differences):+.4f}",
    ]


def compare_wide_intervals(trial_count: int = 8, step_count: int = 20) -> list[str]:
    """Extrapolate one check per trial from `step_count` steps, as a full fit takes hours."""
    with open_task(search.load_spec("wide"), get_site_cohort(*COHORT).path) as task:
        study = GroupStudy(task.spec, {})
        trainer = task.create_trainer(task.load().training, task.spec.objective, "cpu", 1)
    baseline_seconds = search_seconds = 0.0
    for _ in range(trial_count):
        params = task.spec.create_configuration(study.ask().params)
        search_seconds += trainer.create_replicates(params, [0]).time_one_check()[0]
        fit = trainer.create_replicates(params, [0]).fits[0]
        next(step_iterator := plain.run_training_steps(fit))
        step_seconds = (
            measure_seconds(
                lambda step_iterator=step_iterator: [*islice(step_iterator, step_count)]
            )
            / step_count
        )
        baseline_seconds += step_seconds * fit.schedule.validation_interval + measure_seconds(
            lambda fit=fit: plain.compute_val_score(fit)
        )
    times = (
        f"{baseline_seconds:.0f} s",
        f"{search_seconds:.1f} s",
        f"{baseline_seconds / search_seconds:.1f}×",
    )
    return [f"wide: a check of {trial_count} trials, unpruned", *times, "", "", ""]


def main() -> None:
    def compare_baselines(
        models: str, *extra_overrides: str, pairs: list[str] = PAIRS
    ) -> list[str]:
        space_overrides = f"space.pair=[{', '.join(pairs)}]", f"space.classifier=[{models}]"
        return compare_full_search(
            " ".join(["baselines:", models, *extra_overrides]),
            "baselines",
            get_site_cohort(*COHORT).path,
            *space_overrides,
            *extra_overrides,
        )

    cases = {
        "species": lambda: compare_full_search(
            "species",
            "species",
            get_site_cohort(*COHORT).path,
            "space.species=Enterococcus faecalis",
        ),
        "transfer": lambda: compare_full_search(
            "transfer",
            "transfer",
            get_site_cohort(2400, COHORT[1], "B").path,
            f"source={get_source_model()}",
            "space.train_spectra=100",
        ),
        "mlp": lambda: compare_baselines(", ".join(MLPS), pairs=PAIRS[1:]),
        "mlp-pruned": lambda: compare_baselines(", ".join(MLPS), "pruning=asha"),
        "logistic": lambda: compare_baselines("logistic"),
        "xgboost": lambda: compare_baselines("xgboost"),
        "wide": compare_wide_intervals,  # Last, because it configures this process as a worker.
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    torch.set_num_threads(1)
    with threadpool_limits(1):
        print_table(
            "One seed, one core each. Ours is `run`, from its first step to its last record",
            [
                "Preset",
                "Plain",
                "Ours",
                "Ratio",
                "Fewer steps",
                "Same choice",
                "Score: mean, worst",
            ],
            (cases[name]() for name in parser.parse_args().only),
        )


if __name__ == "__main__":
    main()
