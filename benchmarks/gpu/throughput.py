"""Fit-steps a second, with validation, for five seeds at size M and DRIAMS-A's shape."""

import argparse

from amr_models.recommender.data import SpectraData
from amr_models.recommender.embedders import EMBEDDERS
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.training.runtime import dedicate_process
from benchmarks.cohorts import get_driams_sized_cohort
from benchmarks.common import measure_median_seconds, print_table

SEED_COUNT = 5
TIMING_SECONDS = 1.5


def measure_throughput(trainer: RecommenderTrainer, embedder: str, level: str) -> float:
    params = RecommenderParams(embedder=embedder, patience=10**6)
    replicates = trainer.create_replicates(params, range(SEED_COUNT))
    if level != "default":
        # Imported here so that this file also runs in release 0.3.0.
        from amr_models.training.acceleration import Acceleration

        replicates.max_acceleration = Acceleration[level.upper()]
    replicates.train_steps(2)
    assert not replicates.run_validation().note, replicates.note
    step_count = SEED_COUNT * replicates.fits[0].schedule.validation_interval
    return step_count / measure_median_seconds(replicates.train_and_validate, TIMING_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    levels = ["default", "none", "tf32", "kernels"]
    parser.add_argument("--levels", nargs="+", choices=levels, default=levels[:1])
    parser.add_argument("--only", nargs="+", choices=EMBEDDERS, default=list(EMBEDDERS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1, help="a fraction of DRIAMS-A's size")
    options = parser.parse_args()
    dedicate_process(1)
    data = SpectraData.load(get_driams_sized_cohort(options.scale))
    trainer = RecommenderTrainer(data, "spectrum_auc", options.device)
    rows = (
        [name, *(f"{measure_throughput(trainer, name, level):,.0f}" for level in options.levels)]
        for name in options.only
    )
    print_table("Fit-steps/s on simulated data", ["Embedder", *options.levels], rows)


if __name__ == "__main__":
    main()
