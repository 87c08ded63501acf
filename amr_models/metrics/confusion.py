"""Metrics of the calls that a threshold makes."""

from typing import override

import numpy as np

from amr_models.metrics.measure import SumsMeasure


class _ConfusionMeasure(SumsMeasure):
    """The sums are the true positives and the false positives."""

    @override
    def compute_terms(self, logits: np.ndarray, threshold: np.ndarray) -> list[np.ndarray]:
        is_called_positive = logits > threshold
        return [
            is_called_positive & self.groups.positive,
            is_called_positive & ~self.groups.positive,
        ]


class F1(_ConfusionMeasure):
    @override
    def combine_sums(
        self, positives: np.ndarray, negatives: np.ndarray, *sums: np.ndarray
    ) -> np.ndarray:
        true_positives, false_positives = sums
        return 2 * true_positives / (true_positives + false_positives + positives)


class Accuracy(_ConfusionMeasure):
    @override
    def combine_sums(
        self, positives: np.ndarray, negatives: np.ndarray, *sums: np.ndarray
    ) -> np.ndarray:
        true_positives, false_positives = sums
        return (true_positives + negatives - false_positives) / (positives + negatives)


class Sensitivity(_ConfusionMeasure):
    @override
    def combine_sums(
        self, positives: np.ndarray, negatives: np.ndarray, *sums: np.ndarray
    ) -> np.ndarray:
        return sums[0] / positives


class Specificity(_ConfusionMeasure):
    @override
    def combine_sums(
        self, positives: np.ndarray, negatives: np.ndarray, *sums: np.ndarray
    ) -> np.ndarray:
        return 1 - sums[1] / negatives
