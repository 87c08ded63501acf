"""Select the portfolio of `best` on the tuning cohorts, and print it in the preset's format.

Each candidate is trained once on each cohort. Then, round-robin, each cohort adds the candidate
that improves its ensemble most. A default random forest is appended, because it is a strong
baseline on real tables. Records are cached in benchmarks/cache.
"""

import json
import pickle
import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from amr_models.base_model import load_model
from amr_models.metrics.selection import compute_greedy_weights, create_signed_score_function
from amr_models.metrics.thresholds import sigmoid
from amr_models.spectra.metrics import SpectraScorer
from benchmarks.best.suite import TUNING_COHORTS
from benchmarks.cohorts import CACHE_DIRECTORY
from data_prep import Dataset
from search import load_spec
from search.spec.axes import Range
from search.tasks.base import open_task

PORTFOLIO_SIZE = 12
MAX_TRIAL_SECONDS = 30
SAMPLE_COUNTS = {
    "mlp": 14,
    "cnn": 3,
    "lightgbm": 8,
    "extra_trees": 5,
    "random_forest": 4,
    "logistic": 5,
}
NETWORK_PARAMS = {
    "lr": 3e-3,
    "power": 0.25,
    "input_dropout": 0.2,
    "height_noise": 0.8,
    "averaging": 0.9,
}
DEFAULT_CANDIDATES = [
    {"classifier": "mlp", **NETWORK_PARAMS},
    {"classifier": "mlp", **NETWORK_PARAMS, "scaling": "standard"},
    {"classifier": "cnn", **NETWORK_PARAMS},
    {"classifier": "logistic", "screening": 300, "power": 0.25, "C": 0.01},
    {"classifier": "random_forest", "screening": 2000, "trees": 300},
    {"classifier": "extra_trees", "screening": 300, "trees": 200},
    {"classifier": "lightgbm", "screening": 500, "lr": 0.02, "trees": 600, "colsample_bytree": 0.2},
]
"""Fixed candidates, added to the random ones: each family near its library's defaults."""
_SHORT_MLP_PARAMS = {"classifier": "mlp", "power": 0.25, "input_dropout": 0.0}
SHORT_CANDIDATES = [
    {**_SHORT_MLP_PARAMS, "lr": 3e-3, "dropout": 0.0, "height_noise": 0.3, "max_epochs": 5},
    {**_SHORT_MLP_PARAMS, "lr": 6e-3, "height_noise": 0.5, "max_epochs": 15},
]
"""For datasets on which full training exceeds the budget. Tuned manually on the cohort `faint`."""


class CandidateRecord(NamedTuple):
    seconds: float
    probabilities: np.ndarray
    """For the cohort's test labels."""


def generate_candidates() -> list[dict]:
    space = load_spec("best").search_space
    rng = np.random.default_rng(0)

    def sample_point(family: str) -> dict:
        def sample_value(name: str, axis: list | Range) -> object:
            if name in (fixed := {"classifier": family, "max_epochs": 100}):
                return fixed[name]
            if isinstance(axis, list):
                return axis[rng.integers(len(axis))]
            scale, inverse_scale = (np.log, np.exp) if axis.log else (float, float)
            value = inverse_scale(rng.uniform(scale(axis.low), scale(axis.high)))
            return type(axis.low)(float(f"{value:.1g}" if axis.log else f"{value:.1f}"))

        return space.build_point({}, sample_value, None)

    points = [
        space.find_nearest_point({}, space.complete_point(point)) for point in DEFAULT_CANDIDATES
    ]
    points += [
        sample_point(family) for family, count in SAMPLE_COUNTS.items() for _ in range(count)
    ]
    default_points = [space.complete_point({"classifier": point["classifier"]}) for point in points]
    return [
        {
            name: value
            for name, value in point.items()
            if name == "classifier" or value != defaults[name]
        }
        for point, defaults in zip(points, default_points, strict=True)
    ]


def evaluate_candidates(
    cohort: str, dataset: Dataset, points: list[dict]
) -> list[CandidateRecord | None]:
    """Return a record per point, or None if its estimated cost exceeds `MAX_TRIAL_SECONDS`."""
    path = CACHE_DIRECTORY / f"portfolio-{cohort}.pickle"
    cache = pickle.loads(path.read_bytes()) if path.exists() else {}
    with open_task(load_spec("best"), dataset.path) as task:
        spec = task.spec
        test = dataset.split("test")
        trainer = task.create_trainer(task.load().training, spec.objective, "cpu", 1)
        species = dataset.spectra["species"][dataset.spectra["split"] == "test"].to_numpy(object)
        for point in (point for point in points if json.dumps(point) not in cache):
            params = spec.search_space.find_nearest_point(
                {}, spec.search_space.complete_point(point)
            )
            cache_entry = None
            if task.estimate_cost(params) * spec.replicates <= MAX_TRIAL_SECONDS:
                start = time.process_time()
                replicates = trainer.create_replicates(spec.create_configuration(params), [0])
                while not replicates.train_and_validate().finished:
                    pass
                seconds = time.process_time() - start
                with TemporaryDirectory() as directory:
                    replicates.save(model_directory := Path(directory, "model"))
                    logits = load_model(model_directory).logits(test.intensities, species)
                cache_entry = seconds, sigmoid(logits).mean(0)[test.spectrum, test.drug]
            cache[json.dumps(point)] = cache_entry
            path.write_bytes(pickle.dumps(cache))
    return [
        (cache_entry := cache[json.dumps(point)]) and CandidateRecord(*cache_entry)
        for point in points
    ]


def main() -> None:
    spec = load_spec("best", ["metric=weighted_pair_auc"])
    points = generate_candidates()
    space = spec.search_space
    metric = spec.objective
    datasets = {cohort: create_dataset() for cohort, create_dataset in TUNING_COHORTS.items()}
    records_by_cohort = [
        evaluate_candidates(cohort, dataset, points) for cohort, dataset in datasets.items()
    ]
    score_functions = [
        create_signed_score_function(SpectraScorer(metric, dataset.split("test", False)))
        for dataset in datasets.values()
    ]

    def score_ensemble(selected: list[int], cohort: int) -> float:
        cohort_records = records_by_cohort[cohort]
        score_function = score_functions[cohort]
        members = np.array(
            [cohort_records[index].probabilities for index in selected if cohort_records[index]]
        )
        return (
            score_function(compute_greedy_weights(members, score_function) @ members)
            if len(members)
            else 0.5
        )

    selected = list[int]()
    for cohort in islice(cycle(range(len(datasets))), PORTFOLIO_SIZE):
        cohort_records = records_by_cohort[cohort]
        current_score = score_ensemble(selected, cohort)
        gains = {
            index: score_ensemble([*selected, index], cohort) - current_score
            for index, record in enumerate(cohort_records)
            if record
        }
        # A cohort first selects its best candidate. Later gains are divided by sqrt(seconds).
        power = 0.5 if len(selected) >= len(datasets) else 0
        best_index = max(
            gains.keys() - selected,
            key=lambda index: gains[index] / cohort_records[index].seconds ** power,
        )
        selected.append(best_index)
    forest_index = next(
        index for index, point in enumerate(points) if point["classifier"] == "random_forest"
    )
    portfolio = [points[best_index] for best_index in dict.fromkeys([*selected, forest_index])]
    insert_index = next(
        index for index, point in enumerate(portfolio, 1) if point["classifier"] == "mlp"
    )
    for point in (*portfolio[:insert_index], *SHORT_CANDIDATES, *portfolio[insert_index:]):
        varying_params = {name: value for name, value in point.items() if name in space.varying}
        print("  -", json.dumps(varying_params).replace('"', ""))


if __name__ == "__main__":
    main()
