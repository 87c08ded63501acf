"""The logits of several spots (replicate spectra) of one isolate."""

from functools import cached_property

import numpy as np


class SpotLogits:
    """One logit for each spot and drug. A result is one isolate's label for one drug."""

    def __init__(self, logits: np.ndarray, result_indices: np.ndarray) -> None:
        self.logits = logits
        self.result_indices = result_indices
        self.counts = np.bincount(result_indices)
        """The number of spots of each result."""

    @cached_property
    def positions(self) -> np.ndarray:
        """Each spot's zero-based position among the spots of its result, in input order."""
        return self._compute_ranks(np.argsort(self.result_indices, kind="stable"))

    def average_first(self, count: int) -> np.ndarray:
        """The mean of each result's first `count` spots; NaN for a result with fewer."""
        sums = np.bincount(self.result_indices, self.logits * (self.positions < count))
        return np.where(self.counts >= count, sums / count, np.nan)

    def average_extremes(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means of each result's `counts` lowest, and of its `counts` highest, logits."""
        indices = self.result_indices
        ranks = np.zeros(len(indices), int)
        if len(indices) > len(self.counts):
            ranks = self._compute_ranks(np.lexsort((self.logits, indices)))
        lowest = np.bincount(indices, self.logits * (ranks < counts[indices]))
        highest = np.bincount(indices, self.logits * (ranks >= (self.counts - counts)[indices]))
        return lowest / counts, highest / counts

    def _compute_ranks(self, order: np.ndarray) -> np.ndarray:
        """`order` sorts the spots by result first."""
        ranks = np.empty_like(order)
        starts = self.counts.cumsum() - self.counts
        ranks[order] = np.arange(len(order)) - starts.repeat(self.counts)
        return ranks
