"""Compare validation scores with `maldi-nn`, on the same schedule and over five seeds."""

import numpy as np

from amr_models.recommender.data import SpectraData
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.training.runtime import dedicate_process
from benchmarks.cohorts import get_site_cohort
from benchmarks.common import print_table
from benchmarks.peer import MaldiNnTrainer
from benchmarks.record_curves import record_curve

SEEDS = range(5)


def compute_peer_score(training_data: SpectraData, params: RecommenderParams, seed: int) -> float:
    return max(score for score, _ in MaldiNnTrainer(training_data, params, seed).run_checks())


def compare_scores(training_data: SpectraData, embedder: str) -> list[str]:
    params = RecommenderParams(embedder=embedder, size="S", lr=1e-3)
    project_scores = np.array(
        record_curve(
            RecommenderTrainer(training_data, "spectrum_auc").create_replicates(params, SEEDS)
        )["final"]
    )
    peer_scores = np.array([compute_peer_score(training_data, params, seed) for seed in SEEDS])
    standard_error = np.sqrt((project_scores.var(ddof=1) + peer_scores.var(ddof=1)) / len(SEEDS))
    formatted_values = (
        f"{scores.mean():.4f} ± {scores.std(ddof=1):.4f}"
        for scores in (peer_scores, project_scores)
    )
    return [
        embedder,
        *formatted_values,
        f"{(project_scores.mean() - peer_scores.mean()) / standard_error:+.1f}",
    ]


def main() -> None:
    dedicate_process(thread_count=1)
    embedders = ["morgan", "onehot"]
    training_data = SpectraData.load(get_site_cohort(1500, 100))
    print_table(
        "Validation spectrum_auc on 1,500 simulated spectra (size S, learning rate 1e-3)",
        ["Embedder", "Peer", "Ours", "Difference in standard errors"],
        (compare_scores(training_data, embedder) for embedder in embedders),
    )


if __name__ == "__main__":
    main()
