"""Fitting classifiers to ICU windows."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import override

import numpy as np

from amr_models.icu.metrics import IcuScorer
from amr_models.icu_families.classifiers import IcuClassifiers, build_features
from amr_models.metrics.thresholds import find_best_f1_threshold
from amr_models.specialists.classifiers.base import FittedClassifier
from amr_models.specialists.trainer import ClassifierReplicates

Split = tuple[np.ndarray, np.ndarray]
"""The training rows and the validation rows."""


class IcuClassifierReplicates(ClassifierReplicates[Split]):
    @override
    def get_splits(self, seeds: Sequence[int]) -> dict[int, Split]:
        splits = self.training_data.iter_splits(self.params.partition, seeds)
        fold_count = self.training_data.folds
        return {seed * fold_count + fold: (train, val) for (seed, fold), train, val in splits}

    @override
    def fit(self, seed: int, split: Split) -> tuple[FittedClassifier, np.ndarray]:
        train, val = split
        mdr = self.training_data.windows.mdr[train]
        classifier = self.params.family(self._x[train], mdr, self.threads, self.training_data.code)
        fitted = classifier.fit(self.params, seed)
        return fitted, fitted.logits(self._x[val])

    @override
    def compute_score(self, split: Split, val_logits: np.ndarray) -> float:
        mdr = self.training_data.windows.mdr[split[1]]
        return IcuScorer(self.networks.metric, mdr).compute_mean(val_logits)

    @override
    def save(self, output_directory: Path) -> None:
        val_rows = np.concatenate([val for _, val in self.splits.values()])
        mdr = self.training_data.windows.mdr[val_rows]
        threshold = find_best_f1_threshold(np.concatenate(self._logits), mdr)
        fits = [fitted.to_arrays() for fitted in self._fits.values()]
        model = IcuClassifiers.from_training_data(
            self.training_data, self.params, threshold, fits=fits
        )
        model.save(output_directory)

    @cached_property
    def _x(self) -> np.ndarray:
        return build_features(self.training_data.windows, self.params)
