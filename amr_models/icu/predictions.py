"""Predictions for ICU windows."""

from dataclasses import replace
from pathlib import Path
from typing import Self, override

import numpy as np

from amr_models.icu.metrics import IcuScorer
from amr_models.metrics.calls import ErrorLimits
from amr_models.metrics.predictions import Predictions
from amr_models.metrics.registry import ICU_METRICS, Metric
from amr_models.metrics.thresholds import logit, sigmoid
from data_prep.icu.dataset import IcuDataset


class IcuPredictions(Predictions):
    """`labels` also has `mdr`. `baseline` is a logit."""

    METRICS = ICU_METRICS
    KEY_COLUMNS = ["row"]  # noqa: RUF012
    LABEL_COLUMN = "mdr"
    BASELINE_DESCRIPTION = "is a logistic regression that sees only how long the stay has lasted"
    DEFAULT_ERROR_LIMITS = ErrorLimits(very_major=0.1, major=1)

    @override
    def create_scorer(self, metric: Metric) -> IcuScorer:
        return IcuScorer(metric, self.labels["mdr"].to_numpy(bool))

    @property
    @override
    def baseline_probabilities(self) -> np.ndarray:
        """Add the prevalence logit, because the baseline was fitted with balanced classes."""
        return sigmoid(self.baseline_logits + logit(self.labels["mdr"].mean()))

    @override
    def with_ids(self, dataset: Path) -> Self:
        windows = IcuDataset(dataset).table.select(["stay_id", "hours"]).to_pandas()
        # A stay can be drawn twice as a control at one time.
        windows["copy"] = windows.groupby(["stay_id", "hours"]).cumcount()
        ids = windows.astype(str).agg(" ".join, axis=1).to_numpy()
        return replace(self, labels=self.labels.assign(row=ids[self.labels["row"]]))
