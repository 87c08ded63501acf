"""Measure the time to reach the validation score of the paper's best configuration, on one core."""

import time
from collections.abc import Iterator

import numpy as np

from amr_models.recommender.data import SpectraData
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.spectra.metrics import SpectraScorer
from amr_models.training.protocol import PredictingReplicates
from amr_models.training.runtime import dedicate_process
from benchmarks.best.suite import HELD_OUT_COHORTS
from benchmarks.common import print_table
from search import load_spec
from search.study.studies import build_studies
from search.tasks.base import open_task

METRICS = "spectrum_auc", "weighted_pair_auc"


def run_timed_checks(replicates: PredictingReplicates) -> Iterator[tuple[float, np.ndarray]]:
    """Yield each check's duration, and the validation logits of the best weights so far."""
    is_finished = False
    while not is_finished:
        start = time.perf_counter()
        is_finished = replicates.train_and_validate().finished
        yield time.perf_counter() - start, replicates.get_val_logits()[0]


def run_portfolio_checks(dataset_path) -> Iterator[tuple[float, np.ndarray]]:
    """Yield the checks of the first trials of `best`, in the order that a search runs them."""
    with open_task(load_spec("best"), dataset_path) as task:
        spec = task.spec
        (study,) = build_studies(task.spec)
        trainer = task.create_trainer(task.load().training, spec.objective, "cpu", 1)
        study.sort_portfolio(task.estimate_cost)
        for trial in study.get_queued_trials():
            start = time.perf_counter()
            replicates = trainer.create_replicates(spec.create_configuration(trial.params), [0])
            setup_seconds = time.perf_counter() - start
            for check_index, (seconds, logits) in enumerate(run_timed_checks(replicates)):
                yield (seconds + setup_seconds if check_index == 0 else seconds), logits


def measure_seconds_to_score(target_score: float, scorer: SpectraScorer, updates) -> float:
    total_seconds = 0
    for seconds, logits in updates:
        total_seconds += seconds
        if scorer(logits) >= target_score:
            return total_seconds
    return np.nan


def measure_peer_seconds(training_data: SpectraData) -> float:
    """Return the time until maldi-nn reaches its best validation score."""
    from benchmarks.peer import MaldiNnTrainer

    peer = MaldiNnTrainer(training_data, RecommenderParams(), seed=0)
    start = time.perf_counter()
    return max(time.perf_counter() - start for _, is_best in peer.run_checks() if is_best)


def main() -> None:
    dedicate_process(thread_count=1)
    dataset = HELD_OUT_COHORTS["shifted"]()
    training_data = SpectraData.load(dataset)
    paper_checks = [
        *run_timed_checks(
            RecommenderTrainer(training_data, METRICS[0]).create_replicates(
                RecommenderParams(), [0]
            )
        )
    ]
    rows = []
    maldi_nn_seconds = measure_peer_seconds(training_data)
    for metric in METRICS:
        scorer = SpectraScorer(metric, training_data.split.val)
        target_score = scorer(paper_checks[-1][1])
        recipe_seconds, portfolio_seconds = (
            measure_seconds_to_score(target_score, scorer, updates)
            for updates in (paper_checks, run_portfolio_checks(dataset.path))
        )
        ratios = (
            f"{recipe_seconds:.0f} s ({recipe_seconds / portfolio_seconds:.0f}×)",
            f"{maldi_nn_seconds:.0f} s ({maldi_nn_seconds / portfolio_seconds:.0f}×)",
        )
        rows.append([metric, f"{target_score:.4f}", f"{portfolio_seconds:.1f} s", *ratios])
    print_table(
        "The cohort `shifted`", ["Metric", "Goal", "best", "That recipe here", "maldi-nn"], rows
    )


if __name__ == "__main__":
    main()
