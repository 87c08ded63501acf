"""What a metric must implement: a score for each group of labels."""

from collections.abc import Callable
from typing import override

import numpy as np

Threshold = float | np.ndarray
"""The logit above which a label is called positive: one for all labels, or one for each."""
Resampler = Callable[[np.ndarray], np.ndarray]
"""Maps unit multiplicities (draws × units) to each group's score (draws × groups)."""


class Groups:
    """Labels in groups. Only the groups that hold both classes are scored."""

    def __init__(self, group: np.ndarray, positive: np.ndarray) -> None:
        names, group = np.unique(group, return_inverse=True)
        positives = np.bincount(group[positive], minlength=len(names))
        negatives = np.bincount(group[~positive], minlength=len(names))
        has_both_classes = (positives > 0) & (negatives > 0)
        self.total_count = len(names)
        self.names = names[has_both_classes]
        self.rows = np.flatnonzero(has_both_classes[group])
        """The indices of the labels that are in a scored group."""
        self.group_indices = (has_both_classes.cumsum() - 1)[group[self.rows]].astype(np.int64)
        """For each of `rows`, the index of its group in `names`."""
        self.positive = positive[self.rows]

    def __len__(self) -> int:
        return len(self.names)


class Measure:
    """A subclass needs only `score`. It can override the other two methods to be faster.

    Their arrays have an entry for each of `groups.rows`.
    """

    def __init__(self, groups: Groups) -> None:
        self.groups = groups

    def score(self, positive: np.ndarray, logits: np.ndarray, threshold: np.ndarray) -> float:
        """The score of one group, which has both classes."""
        raise NotImplementedError

    def score_groups(self, logits: np.ndarray, threshold: np.ndarray) -> np.ndarray:
        """Compute the score of every group."""
        one_unit = np.zeros(len(logits), int)
        return Measure.create_resampler(self, logits, threshold, one_unit)(np.ones((1, 1)))[0]

    def create_resampler(
        self, logits: np.ndarray, threshold: np.ndarray, unit: np.ndarray
    ) -> Resampler:
        """Create a `Resampler`. A group with only one class in a draw scores NaN."""
        positive = self.groups.positive
        group_indices = self.groups.group_indices
        rows_by_group = np.split(
            np.argsort(group_indices, kind="stable"), np.bincount(group_indices).cumsum()[:-1]
        )

        def score_draw(rows: np.ndarray, counts: np.ndarray) -> float:
            rows = rows.repeat(counts[unit[rows]].astype(int))
            if positive[rows].all() or not positive[rows].any():
                return np.nan
            return self.score(positive[rows], logits[rows], threshold[rows])

        return lambda draws: np.array(
            [[score_draw(rows, draw) for rows in rows_by_group] for draw in draws]
        )


class SumsMeasure(Measure):
    """A score that is a function of sums over a group's labels, which are quick to resample."""

    def compute_terms(self, logits: np.ndarray, threshold: np.ndarray) -> list[np.ndarray]:
        """The values to sum, for each label."""
        raise NotImplementedError

    def combine_sums(
        self, positives: np.ndarray, negatives: np.ndarray, *sums: np.ndarray
    ) -> np.ndarray:
        raise NotImplementedError

    @override
    def score_groups(self, logits: np.ndarray, threshold: np.ndarray) -> np.ndarray:
        terms = self.groups.positive, ~self.groups.positive, *self.compute_terms(logits, threshold)
        return self.combine_sums(*(np.bincount(self.groups.group_indices, term) for term in terms))

    @override
    def create_resampler(
        self, logits: np.ndarray, threshold: np.ndarray, unit: np.ndarray
    ) -> Resampler:
        from scipy.sparse import csr_array

        terms = self.groups.positive, ~self.groups.positive, *self.compute_terms(logits, threshold)
        by_unit = [
            csr_array((term.astype(float), (self.groups.group_indices, unit))) for term in terms
        ]

        def resample(draws: np.ndarray) -> np.ndarray:
            sums = [(table @ draws.T[: table.shape[1]]).T for table in by_unit]
            return np.where(sums[0] * sums[1] > 0, self.combine_sums(*sums), np.nan)

        return resample


class InverseVarianceWeight(SumsMeasure):
    """A group weight, proportional to the inverse variance of its ROC-AUC under the null."""

    @override
    def compute_terms(self, logits: np.ndarray, threshold: np.ndarray) -> list[np.ndarray]:
        return []

    @override
    def combine_sums(
        self, positives: np.ndarray, negatives: np.ndarray, *sums: np.ndarray
    ) -> np.ndarray:
        return positives * negatives / (positives + negatives + 1)
