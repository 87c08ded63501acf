"""Scoring predictions for ICU windows, for several fits at once."""

import numpy as np

from amr_models.metrics.registry import ICU_METRICS, Metric
from amr_models.metrics.scorer import Scorer


class IcuScorer(Scorer):
    """Scores each fit separately. `fit_indices` has the index of each label's fit."""

    def __init__(
        self, metric: str | Metric, mdr: np.ndarray, fit_indices: np.ndarray | None = None
    ) -> None:
        metric = ICU_METRICS[metric] if isinstance(metric, str) else metric
        super().__init__(
            metric, np.zeros(len(mdr), np.int64) if fit_indices is None else fit_indices, mdr
        )

    def __call__(self, logits: np.ndarray, threshold: float = 0) -> np.ndarray:
        return self.score_groups(logits, threshold)
