"""Validation scores of accelerated training and of float32, over five seeds on simulated data."""

import argparse
from statistics import fmean, stdev

from amr_models.hardware.check import OPTIONAL_STEP_PARAMS
from amr_models.recommender.data import SpectraData
from amr_models.recommender.embedders import EMBEDDERS
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.training.acceleration import Acceleration
from amr_models.training.runtime import dedicate_process
from benchmarks.cohorts import get_spectra_cohort
from benchmarks.common import print_table

SEED_COUNT = 5
NETWORKS = {name: {"embedder": name} for name in EMBEDDERS} | {
    "noisy-mlp": OPTIONAL_STEP_PARAMS,
    "noisy-cnn": OPTIONAL_STEP_PARAMS | {"spectrum_embedder": "cnn"},
}


def train_to_completion(
    trainer: RecommenderTrainer, params: RecommenderParams, level: Acceleration
) -> list[float]:
    """Return each seed's best validation score."""
    replicates = trainer.create_replicates(params, range(SEED_COUNT))
    replicates.max_acceleration = level
    while not (check := replicates.train_and_validate()).finished:
        pass
    assert not check.note, check.note
    return check.best


def compare_scores(trainer: RecommenderTrainer, name: str, epoch_count: int) -> list[str]:
    params = RecommenderParams(**NETWORKS[name], max_epochs=epoch_count)
    reference = train_to_completion(trainer, params, Acceleration.NONE)
    accelerated = train_to_completion(trainer, params, Acceleration.KERNELS)
    summaries = [f"{fmean(seeds):.4f} ± {stdev(seeds):.4f}" for seeds in (reference, accelerated)]
    return [name, *summaries, f"{(fmean(accelerated) - fmean(reference)) / stdev(reference):+.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--spectra", type=int, default=4000)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    dedicate_process(1)
    data = SpectraData.load(get_spectra_cohort(options.spectra, 0, tested=100))
    trainer = RecommenderTrainer(data, "spectrum_auc", options.device)
    print_table(
        "Best validation spectrum_auc on simulated data: mean ± standard deviation",
        ["Network", "float32", "Accelerated", "Difference, in float32's deviations"],
        (compare_scores(trainer, name, options.epochs) for name in options.only),
    )


if __name__ == "__main__":
    main()
