"""Early stopping for fits that are validated at regular checks."""

from collections.abc import Sequence

import numpy as np

from amr_models.training.protocol import TrainingState


class EarlyStopping:
    """Tracks each fit's scores, and stops it after `patience` checks without improvement.

    `sign` is 1 if a higher score is better and -1 if a lower one is. Scores are stored unsigned, in
    the metric's units. While all of a fit's scores equal `floor`, each check counts as an
    improvement, so its latest weights are its best and it does not stop.
    """

    def __init__(
        self, fit_count: int, patience: int, sign: int, floor: float | None = None
    ) -> None:
        self.patience = patience
        self.sign = sign
        self.floor = floor
        self.score = np.full(fit_count, np.nan)
        self.best = np.full(fit_count, -sign * np.inf)
        self.checks_without_improvement = np.zeros(fit_count)

    @property
    def stopped(self) -> np.ndarray:
        return self.checks_without_improvement >= self.patience

    def record_scores(
        self,
        fit_indices: Sequence[int] | np.ndarray,
        scores: Sequence[float] | np.ndarray,
        warming_up: bool = False,
    ) -> np.ndarray:
        """Record `scores` for `fit_indices`, and return the indices of the fits that improved."""
        fit_indices = np.asarray(fit_indices)
        scores = np.asarray(scores)
        improved = self.sign * scores > self.sign * self.best[fit_indices]
        if self.floor is not None:
            improved |= (scores == self.floor) & (self.best[fit_indices] == self.floor)
        self.score[fit_indices] = scores
        if not warming_up:
            self.checks_without_improvement[fit_indices] += 1
        self.best[fit_indices[improved]] = scores[improved]
        self.checks_without_improvement[fit_indices[improved]] = 0
        return fit_indices[improved]

    def get_state(self) -> TrainingState:
        return {"score": self.score, "best": self.best, "waited": self.checks_without_improvement}

    def load_state(self, state: TrainingState) -> None:
        for name, array in self.get_state().items():
            array[:] = state[name]
