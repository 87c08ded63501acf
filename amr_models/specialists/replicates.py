"""Fitting classifiers to spectra."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, override
from weakref import WeakKeyDictionary

import numpy as np

from amr_models.specialists.classifiers.base import Classifier, FittedClassifier
from amr_models.specialists.model import Specialist
from amr_models.specialists.trainer import ClassifierReplicates
from amr_models.spectra.metrics import SpectraScorer
from amr_models.spectra.splits import Subset, TrainVal

_CLASSIFIER_CACHE: WeakKeyDictionary[TrainVal, dict[str, Classifier]] = WeakKeyDictionary()
"""By split and family, so that configurations share computation. A split has one trainer."""


class SpectraReplicates(ClassifierReplicates[TrainVal]):
    @override
    def get_splits(self, seeds: Sequence[int]) -> Mapping[int, TrainVal]:
        return self.networks.get_splits(Subset.from_params(vars(self.params)), seeds)

    @override
    def compute_score(self, split: TrainVal, val_logits: np.ndarray) -> float:
        return SpectraScorer(self.networks.metric, split.val)(val_logits)

    def build_model_fields(self) -> dict[str, Any]:
        """Return the fields that all stored classifiers of spectra have."""
        return {
            "provenance": self.training_data.build_provenance(self.splits),
            "weights": {seed: fit.to_arrays() for seed, fit in self._fits.items()},
            "profile": self.networks.build_profile(self.splits, self._logits),
            "params": self.params,
            "code": self.training_data.code,
        }


class SpecialistReplicates(SpectraReplicates):
    """A classifier for each seed. Where it draws no random numbers, only folds make them differ."""

    @override
    def fit(self, seed: int, split: TrainVal) -> tuple[FittedClassifier, np.ndarray]:
        cache = _CLASSIFIER_CACHE.setdefault(split, {})
        name = self.params.classifier
        if name not in cache:
            train = split.train
            x = next(iter(cache.values())).x if cache else train.intensities[train.spectrum]
            code = self.training_data.code
            cache[name] = self.params.family(x, train.resistant, self.threads, code)
        fitted = cache[name].fit(self.params, seed)
        return fitted, fitted.logits(split.val.intensities[split.val.spectrum])

    @override
    def save(self, output_directory: Path) -> None:
        Specialist(**self.build_model_fields()).save(output_directory)
