"""The mean negative log-likelihood of the labels."""

from typing import override

import numpy as np

from amr_models.metrics.measure import SumsMeasure


class LogLoss(SumsMeasure):
    @override
    def compute_terms(self, logits: np.ndarray, threshold: np.ndarray) -> list[np.ndarray]:
        return [np.logaddexp(0, np.where(self.groups.positive, -logits, logits), dtype=float)]

    @override
    def combine_sums(
        self, positives: np.ndarray, negatives: np.ndarray, *sums: np.ndarray
    ) -> np.ndarray:
        return sums[0] / (positives + negatives)
