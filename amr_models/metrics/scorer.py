"""One metric on fixed labels."""

import math
from pkgutil import resolve_name

import numpy as np

from amr_models.metrics.bootstrap import Draws, Interval, score_draws
from amr_models.metrics.measure import Groups, InverseVarianceWeight, Measure, Threshold
from amr_models.metrics.registry import Metric

_UNUSED = np.empty(0)


class Scorer:
    """Scores logits, which rise with the probability that a label is positive."""

    def __init__(self, metric: Metric, group: np.ndarray, positive: np.ndarray) -> None:
        self.metric = metric
        self.sign = metric.sign
        self.groups = Groups(group, positive)
        self.group_count = len(self.groups)
        self._weights = np.ones(self.group_count)
        if metric.is_weighted and self.group_count:
            self._weights = InverseVarianceWeight(self.groups).score_groups(_UNUSED, _UNUSED)
        create_measure = (
            resolve_name(metric.measure) if isinstance(metric.measure, str) else metric.measure
        )
        self._measure: Measure = create_measure(self.groups)

    def score_groups(self, logits: np.ndarray, threshold: Threshold = 0) -> np.ndarray:
        """Compute the score of each group that has both classes."""
        return (
            self._measure.score_groups(*self._select_inputs(logits, threshold))
            if self.group_count
            else np.empty(0)
        )

    def compute_mean(self, logits: np.ndarray, threshold: Threshold = 0) -> float:
        if not self.group_count:
            return math.nan
        return float(np.average(self.score_groups(logits, threshold), weights=self._weights))

    def resample_mean(self, logits: np.ndarray, threshold: Threshold, draws: Draws) -> np.ndarray:
        """The metric on each draw, over the groups that still have both classes."""
        if not self.group_count:
            return np.full(len(draws.counts), np.nan)
        unit = self._select_scored(draws.unit_indices)
        group_units = np.zeros(self.group_count, int)
        group_units[self.groups.group_indices] = unit
        if self.group_count > 1 and (group_units[self.groups.group_indices] == unit).all():
            # Each group lies within one unit, so a draw only repeats its score.
            weights = self.score_groups(logits, threshold) * self._weights, self._weights
            sums = [np.bincount(group_units, weight, draws.counts.shape[1]) for weight in weights]
            total, count = (draws.counts @ np.stack(sums, 1, dtype=np.float32)).T
            return total / np.where(count, count, np.nan)
        resampler = self._measure.create_resampler(*self._select_inputs(logits, threshold), unit)
        is_weighted = self.metric.is_weighted
        weight_resampler = (
            InverseVarianceWeight(self.groups).create_resampler(_UNUSED, _UNUSED, unit)
            if is_weighted
            else None
        )

        def average_groups(counts: np.ndarray) -> np.ndarray:
            group_scores = resampler(counts)
            weights = weight_resampler(counts) if weight_resampler else np.isfinite(group_scores)
            return np.nansum(group_scores * weights, -1) / np.nansum(weights, -1)

        return score_draws(average_groups, draws.counts)

    def resample_groups(self, logits: np.ndarray, draws: Draws) -> np.ndarray:
        """Return each group's score on each draw: draws × groups."""
        if not self.group_count:
            return np.empty((len(draws.counts), 0))
        resampler = self._measure.create_resampler(
            *self._select_inputs(logits, 0), self._select_scored(draws.unit_indices)
        )
        return score_draws(resampler, draws.counts)

    def compute_interval(self, value: float, scores: np.ndarray, draws: Draws) -> Interval:
        """Compute the interval of `value`. `scores` is the result of `resample_mean`."""
        if not self.metric.is_proportion:
            return draws.compute_interval(value, scores)
        positive_count = int(self.groups.positive.sum())
        observation_count = self.group_count if self.metric.over == "spectra" else positive_count
        return draws.compute_proportion_interval(value, scores, observation_count)

    def compute_difference(
        self, a: Interval, b: Interval, differences: np.ndarray, draws: Draws
    ) -> Interval:
        """`a` minus `b`, given their difference on each draw."""
        value = a.value - b.value
        if self.metric.is_proportion and {a.value, b.value} & {0, 1}:
            # A perfect score is constant over draws, so only its own interval has its error.
            lower_margin = math.hypot(a.value - a.low, b.high - b.value)
            upper_margin = math.hypot(a.high - a.value, b.value - b.low)
            return Interval(value, value - lower_margin, value + upper_margin)
        # Two models may differ on only a few spectra. Agresti and Min add one more to the variance.
        added_error = (
            1 / self.group_count if self.metric.over == "spectra" and self.group_count else 0
        )
        return draws.compute_interval(value, differences, added_error)

    def _select_inputs(
        self, logits: np.ndarray, threshold: Threshold
    ) -> tuple[np.ndarray, np.ndarray]:
        if np.ndim(threshold):
            return logits[self.groups.rows], self._select_scored(np.asarray(threshold))
        return logits[self.groups.rows], np.broadcast_to(threshold, len(self.groups.rows))

    def _select_scored(self, by_label: np.ndarray) -> np.ndarray:
        """The entries of the labels that are scored."""
        return by_label[self.groups.rows]
