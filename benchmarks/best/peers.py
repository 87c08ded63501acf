"""Competing methods. Each yields its logits for the test labels whenever they change.

The first yield is the antibiogram baseline. Timing starts after it, which excludes imports and
loading. Pairs are trained in descending order of their weight in the metric. Pairs that are not
trained in time keep the antibiogram's logits.
"""

import json
import pickle
import subprocess
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import lightgbm
import numpy as np
import optuna
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from amr_models.families.pair_models import PairCounts
from amr_models.metrics.thresholds import logit
from data_prep import Dataset

AUTOGLUON_PYTHON = Path(".venv-autogluon/bin/python")
FEATURES_PER_SECOND = 400
"""AutoGluon trains no model if a pair's time limit is below feature count / this rate."""


class PairData(NamedTuple):
    """Dataset row indices and labels of one species-drug pair, by split."""

    train: np.ndarray
    train_y: np.ndarray
    val: np.ndarray
    val_y: np.ndarray
    test: np.ndarray
    test_label_indices: np.ndarray
    """Indices of the pair's test labels among all test labels."""


class PeerData:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        labels = dataset.select(np.ones(len(dataset.spectra), bool))
        self.x = labels.intensities
        row_splits = dataset.spectra["split"].to_numpy()
        self.splits = [
            labels.filter_by_spectra(row_splits == split_name)
            for split_name in ("train", "val", "test")
        ]
        train, val, test = self.splits
        counts = PairCounts.from_labels(train, labels.species, len(dataset.drugs))
        self.antibiogram = counts.compute_rate_logits()[labels.species[test.spectrum], test.drug]
        self.pairs = []
        for flat_index in np.argsort(-counts.minority_counts, None)[
            : (counts.minority_counts > 1).sum()
        ]:
            species, drug = divmod(flat_index, len(dataset.drugs))
            train_mask, val_mask, test_mask = (
                (labels.species[split.spectrum] == species) & (split.drug == drug)
                for split in self.splits
            )
            train_val_arrays = (
                train.spectrum[train_mask],
                train.resistant[train_mask],
                val.spectrum[val_mask],
                val.resistant[val_mask],
            )
            if test_mask.any():
                self.pairs.append(
                    PairData(*train_val_arrays, test.spectrum[test_mask], np.flatnonzero(test_mask))
                )


def _compute_clipped_logits(probabilities: object) -> np.ndarray:
    return logit(np.clip(probabilities, 1e-9, 1 - 1e-9))


def run_default_forest(peer_data: PeerData, _: float) -> Iterator[np.ndarray]:
    """Train a default random forest on train and val rows, since it needs no validation."""
    yield (logits := peer_data.antibiogram.copy())
    for pair in peer_data.pairs:
        x = peer_data.x[np.r_[pair.train, pair.val]]
        y = np.r_[pair.train_y, pair.val_y]
        forest = RandomForestClassifier(random_state=0, n_jobs=-1).fit(x, y)
        logits[pair.test_label_indices] = _compute_clipped_logits(
            forest.predict_proba(peer_data.x[pair.test])[:, 1]
        )
        yield logits


def run_optuna_lightgbm(peer_data: PeerData, _: float) -> Iterator[np.ndarray]:
    """Run one TPE study per pair, round-robin. The first trial is a small, fast model."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    yield (logits := peer_data.antibiogram.copy())
    for study in cycle([_run_study(peer_data.x, pair, logits) for pair in peer_data.pairs]):
        next(study, None)
        yield logits


def _run_study(x: np.ndarray, pair: PairData, logits: np.ndarray) -> Iterator[None]:
    base_settings = {
        "objective": "binary",
        "verbosity": -1,
        "feature_pre_filter": False,
        "max_bin": 63,
    }
    train = lightgbm.Dataset(x[pair.train], pair.train_y, params=base_settings)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.enqueue_trial({"rate": 0.1, "leaves": 8, "leaf": 10, "columns": 0.1, "trees": 60})
    can_score = len(set(pair.val_y)) == 2
    while can_score or study.trials[0].state.name == "WAITING":
        trial = study.ask()
        settings = {
            "learning_rate": trial.suggest_float("rate", 0.01, 0.3, log=True),
            "num_leaves": trial.suggest_int("leaves", 2, 64, log=True),
            "min_data_in_leaf": trial.suggest_int("leaf", 2, 50, log=True),
            "feature_fraction": trial.suggest_float("columns", 0.02, 1, log=True),
        }
        model = lightgbm.train(
            base_settings | settings, train, trial.suggest_int("trees", 30, 600, log=True)
        )
        study.tell(trial, roc_auc_score(pair.val_y, model.predict(x[pair.val])) if can_score else 0)
        if study.best_trial.number == trial.number:
            logits[pair.test_label_indices] = _compute_clipped_logits(model.predict(x[pair.test]))
        yield


def compute_autogluon_time_limit(peer_data: PeerData, budget_seconds: float) -> float:
    """Return the time limit per pair, with a 10% margin for overruns and prediction."""
    return max(
        0.9 * budget_seconds / len(peer_data.pairs), peer_data.x.shape[1] / FEATURES_PER_SECOND
    )


def run_autogluon(
    peer_data: PeerData, budget_seconds: float, preset: str = "medium"
) -> Iterator[np.ndarray]:
    """Run AutoGluon in an environment without Ray, because it would start a stock Ray."""
    with TemporaryDirectory() as directory:
        np.save(Path(directory, "x.npy"), peer_data.x)
        Path(directory, "pairs").write_bytes(
            pickle.dumps([[array.tolist() for array in pair] for pair in peer_data.pairs])
        )
        script = Path(__file__).with_name("autogluon_pairs.py")
        time_limit = compute_autogluon_time_limit(peer_data, budget_seconds)
        command = [AUTOGLUON_PYTHON.absolute(), "-I", script, str(time_limit), preset]
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as child:
            try:
                assert child.stdout.readline() == "ready\n"
                yield (logits := peer_data.antibiogram.copy())
                for pair, line in zip(peer_data.pairs, child.stdout, strict=True):
                    if (probabilities := json.loads(line)) is not None:
                        logits[pair.test_label_indices] = _compute_clipped_logits(probabilities)
                    yield logits
            finally:
                child.kill()


def run_autogluon_best_quality(peer_data: PeerData, budget_seconds: float) -> Iterator[np.ndarray]:
    """Run AutoGluon with bagging and stacking, which use all of `budget_seconds`."""
    return run_autogluon(peer_data, budget_seconds, "best_quality")


def run_maldi_nn(peer_data: PeerData, _: float) -> Iterator[np.ndarray]:
    """Train the paper's best configuration with one seed, and yield its best logits so far."""
    from amr_models.recommender.data import SpectraData
    from amr_models.recommender.params import RecommenderParams
    from benchmarks.peer import MaldiNnTrainer

    peer = MaldiNnTrainer(SpectraData.load(peer_data.dataset), RecommenderParams(), seed=0)
    yield (logits := peer_data.antibiogram)
    for _, is_best in peer.run_checks():
        yield (logits := peer.compute_logits(peer_data.splits[2]) if is_best else logits)
