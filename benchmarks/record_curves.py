"""Record unpruned learning curves for `benchmarks.pruning`. Takes hours, and can be resumed."""

import argparse
import json
import time
from collections.abc import Iterable, Sequence

import numpy as np

from amr_models.icu.data import IcuData
from amr_models.icu.trainer import IcuTrainer
from amr_models.recommender.data import SpectraData
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.training.protocol import Replicates
from amr_models.training.runtime import dedicate_process
from benchmarks.cohorts import BENCHMARKS_DIRECTORY, get_icu_cohort, get_site_cohort, merge_bins
from data_prep.io.atomic import write_atomic
from search import load_spec

CURVES_DIRECTORY = BENCHMARKS_DIRECTORY / "curves"
LEARNING_RATES = (1e-5, 5e-5, 1e-4, 5e-4, 1e-3, 5e-3)
_EMBEDDERS = ["morgan", "onehot"]
VARIANTS = [
    ("pairs", {"size": "S", "embedder": _EMBEDDERS}),
    ("spectra", {"size": "S", "embedder": _EMBEDDERS}),
    ("spectra", {"size": "M", "embedder": _EMBEDDERS}),
    (
        "spectra",
        {"size": "S", "embedder": "onehot", "spectrum_embedder": "cnn", "scaling": "centred"},
    ),
]
MIXED_LEARNING_RATES = [1e-4, 5e-4, 2e-3]


def build_mixed_spec(
    variants: Sequence[tuple] = VARIANTS, learning_rates: list[float] = MIXED_LEARNING_RATES
) -> dict:
    """Return a spec that compares embedders, sizes, batching modes and networks in one group."""
    branches = {
        name: [axes for batching, axes in variants if batching == name] for name, _ in variants
    }
    return {"space": {"lr": learning_rates, "batching": branches}, "seeds": 3}


def record_curve(replicates: Replicates) -> dict:
    checks = []
    seconds = []
    start = time.process_time()
    while not (checks and checks[-1].finished):
        checks.append(replicates.train_and_validate())
        seconds.append(round(time.process_time() - start, 2))
    return {
        "seconds": seconds,
        "mean_best": [round(sum(check.best) / len(check.best), 5) for check in checks],
        "steps": [check.steps for check in checks],
        "final": [round(score, 5) for score in checks[-1].best],
    }


def _write_curves(name: str, curves: Iterable[dict]) -> None:
    if not (path := CURVES_DIRECTORY / f"{name}.json").exists():
        write_atomic(path, json.dumps(list(curves), separators=(",", ":")) + "\n")
        print(path.name, flush=True)


def record_recommender_curves(cohort_seed: int, bin_count: int) -> None:
    embedders = ["morgan", "onehot", "lingo"]
    training_data = merge_bins(SpectraData.load(get_site_cohort(3000, cohort_seed)), bin_count)
    trainer = RecommenderTrainer(training_data, "spectrum_auc")
    for embedder in embedders:
        grid = [{"embedder": embedder, "size": "S", "lr": lr} for lr in LEARNING_RATES]
        curves = (
            {"params": params}
            | record_curve(trainer.create_replicates(RecommenderParams(**params), range(5)))
            for params in grid
        )
        _write_curves(f"recommender-{bin_count}-{cohort_seed}-{embedder}", curves)


def record_mixed_curves(cohort_seed: int) -> None:
    spec = load_spec(build_mixed_spec())
    trainer = RecommenderTrainer(
        SpectraData.load(get_site_cohort(1200, cohort_seed)), "spectrum_auc"
    )
    curves = (
        {"params": spec.create_configuration(point).get_identity()}
        | record_curve(
            trainer.create_replicates(spec.create_configuration(point), spec.replicate_seeds)
        )
        for point in spec.search_space.get_grid({})
    )
    _write_curves(f"mixed-{cohort_seed}", curves)


def record_icu_curves(cohort_seed: int, widths: list[int]) -> None:
    spec = load_spec("icu")
    trainer = IcuTrainer(IcuData.load(get_icu_cohort(cohort_seed), spec.folds), spec.metric)

    def record_point(point: dict) -> dict:
        curve_data = record_curve(
            trainer.create_replicates(spec.create_configuration(point), spec.replicate_seeds)
        )
        # Folds differ far more than configurations do, so the deviation is that of seeds' means.
        by_seed = np.reshape(curve_data["final"], (spec.seeds, -1)).mean(1).round(5).tolist()
        varying_params = {name: point[name] for name in spec.search_space.varying if name in point}
        return {"params": varying_params} | curve_data | {"final": by_seed}

    for hidden in widths:
        points = (point for point in spec.search_space.get_grid({}) if point["hidden"] == hidden)
        _write_curves(f"icu-{cohort_seed}-{hidden}", map(record_point, points))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["recommender", "mixed", "icu"])
    parser.add_argument("cohorts", type=int, nargs="+")
    parser.add_argument("--bins", type=int, default=600, help="for the recommender")
    parser.add_argument("--widths", type=int, nargs="+", default=[5, 7, 10], help="for the ICU")
    options = parser.parse_args()
    dedicate_process(thread_count=1)
    for cohort in options.cohorts:
        if options.task == "icu":
            record_icu_curves(cohort, options.widths)
        elif options.task == "mixed":
            record_mixed_curves(cohort)
        else:
            record_recommender_curves(cohort, options.bins)


if __name__ == "__main__":
    main()
