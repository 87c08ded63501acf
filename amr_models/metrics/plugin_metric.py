"""Plugin metrics."""

from collections.abc import Mapping
from typing import Any, override

import numpy as np

from amr_models.metrics.measure import Groups, Measure
from amr_models.metrics.registry import Metric
from amr_models.metrics.thresholds import sigmoid
from amr_models.plugins import Code, get_signature, load_plugin_class


class PluginMeasure(Measure):
    """Calls a plugin class like a scikit-learn metric: with labels and probabilities.

    If its `__call__` has a parameter `threshold`, that gets each label's probability threshold.
    """

    def __init__(self, name: str, arguments: Mapping[str, Any], code: Code, groups: Groups) -> None:
        super().__init__(groups)
        self._name = name
        self._function = load_plugin_class(name, code)(**arguments)
        self._takes_threshold = "threshold" in get_signature(self._function).parameters

    @override
    def score(self, positive: np.ndarray, logits: np.ndarray, threshold: np.ndarray) -> float:
        keywords = {"threshold": sigmoid(threshold)} if self._takes_threshold else {}
        value = float(self._function(positive.astype(int), sigmoid(logits), **keywords))
        if not np.isfinite(value):
            raise ValueError(f"The metric {self._name} returned {value}.")
        return value


def validate_metric(metric: Metric) -> None:
    """Score synthetic labels, so that a faulty plugin class raises its error early."""
    positive = np.arange(20) % 2 == 0
    zeros = np.zeros(20)
    metric.measure(Groups(zeros, positive)).score(positive, np.linspace(-2, 2, 20), zeros)
