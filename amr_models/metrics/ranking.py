"""Ranking metrics for thousands of groups of labels at once, from a single sort."""

from dataclasses import dataclass
from typing import override

import numpy as np

from amr_models.metrics.measure import Groups, Measure, Resampler


@dataclass(frozen=True)
class TieRuns:
    """Runs of equal scores, ascending within each group. Counts may have a leading axis."""

    group: np.ndarray
    starts: np.ndarray
    """The index of each group's first run."""
    positives: np.ndarray
    negatives: np.ndarray

    def sum_by_group(self, counts: np.ndarray) -> np.ndarray:
        return np.add.reduceat(counts, self.starts, -1)

    def broadcast_to_runs(self, by_group: np.ndarray) -> np.ndarray:
        return by_group.take(self.group, -1)

    def sum_preceding(self, counts: np.ndarray) -> np.ndarray:
        """Compute the exclusive cumulative sum of `counts` within each group."""
        earlier = counts.cumsum(-1) - counts
        return earlier - self.broadcast_to_runs(earlier[..., self.starts])


class RankingMeasure(Measure):
    """A score that depends only on the order of a group's logits."""

    def __init__(self, groups: Groups) -> None:
        super().__init__(groups)
        self._keys = groups.group_indices << 33 | groups.positive

    def score_ties(self, ties: TieRuns) -> np.ndarray:
        raise NotImplementedError

    @override
    def score_groups(self, logits: np.ndarray, threshold: np.ndarray) -> np.ndarray:
        return self.score_sorted_keys(np.sort(self._encode_sort_keys(logits)))

    def score_sorted_keys(self, keys: np.ndarray) -> np.ndarray:
        starts = _find_run_starts(keys >> 1)
        positives = np.add.reduceat(keys & 1, starts)
        negatives = np.diff(starts, append=len(keys)) - positives
        group = keys[starts] >> 33
        return self.score_ties(TieRuns(group, _find_run_starts(group), positives, negatives))

    @override
    def create_resampler(
        self, logits: np.ndarray, threshold: np.ndarray, unit: np.ndarray
    ) -> Resampler:
        from scipy.sparse import csr_array

        keys = self._encode_sort_keys(logits)
        values, run = np.unique(keys >> 1, return_inverse=True)
        positive = keys & 1 == 1
        group = values >> 32
        # Merging neighbouring runs of negatives changes no score, and leaves far fewer runs.
        has_positive = np.bincount(run, positive) > 0
        starts = (np.diff(group, prepend=-1) != 0) | has_positive | np.roll(has_positive, 1)
        run = (starts.cumsum() - 1)[run]
        shape = (starts.sum(), unit.max() + 1)
        class_matrices = [
            csr_array((np.ones(mask.sum(), np.float32), (run[mask], unit[mask])), shape)
            for mask in (positive, ~positive)
        ]
        runs = group[starts], _find_run_starts(group[starts])
        return lambda draws: self.score_ties(
            TieRuns(*runs, *((matrix @ draws.T[: shape[1]]).T.copy() for matrix in class_matrices))
        )

    def _encode_sort_keys(self, logits: np.ndarray) -> np.ndarray:
        # Group, score and label share one integer: sorting values is far faster than `argsort`.
        bits = (logits.astype(np.float32) + 0).view(np.int32)  # The sum turns -0 into 0.
        ordered = (bits ^ (bits >> 31 | np.int32(-(2**31)))).view(np.uint32)
        return self._keys | ordered.astype(np.int64) << 1


class RocAuc(RankingMeasure):
    def __init__(self, groups: Groups) -> None:
        super().__init__(groups)
        sizes = np.bincount(groups.group_indices)
        positives = np.bincount(groups.group_indices[groups.positive])
        self._first_positive_indices = positives.cumsum() - positives
        self._min_rank_sums = (
            positives * (sizes.cumsum() - sizes) + positives * (positives - 1) // 2
        )
        self._pair_counts = positives * (sizes - positives)

    @override
    def score_sorted_keys(self, keys: np.ndarray) -> np.ndarray:
        """Use the faster rank sums unless the classes tie. GPU training blocks on this call."""
        if (np.diff(keys) == 1).any():
            return super().score_sorted_keys(keys)
        ranks = np.add.reduceat(
            np.flatnonzero((keys & 1).astype(bool)), self._first_positive_indices
        )
        return (ranks - self._min_rank_sums) / self._pair_counts

    @override
    def score_ties(self, ties: TieRuns) -> np.ndarray:
        concordant_counts = ties.sum_by_group(
            ties.positives * (ties.sum_preceding(ties.negatives) + ties.negatives / 2)
        )
        return concordant_counts / (
            ties.sum_by_group(ties.positives) * ties.sum_by_group(ties.negatives)
        )


class AveragePrecision(RankingMeasure):
    @override
    def score_ties(self, ties: TieRuns) -> np.ndarray:
        positives = ties.sum_by_group(ties.positives)
        negatives = ties.sum_by_group(ties.negatives)
        true_positives = ties.broadcast_to_runs(positives) - ties.sum_preceding(ties.positives)
        predicted_positives = (
            true_positives + ties.broadcast_to_runs(negatives) - ties.sum_preceding(ties.negatives)
        )
        average_precision = (
            ties.sum_by_group(ties.positives * true_positives / np.maximum(predicted_positives, 1))
            / positives
        )
        return np.where(negatives > 0, average_precision, np.nan)


class LowestIsNegative(RankingMeasure):
    """The probability that a random label among those with the lowest score is negative."""

    @override
    def score_ties(self, ties: TieRuns) -> np.ndarray:
        return (ties.negatives / (ties.negatives + ties.positives))[..., ties.starts]


def _find_run_starts(sorted_values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(sorted_values, prepend=-1))
