"""Tracking of the time budget, and estimation of trial durations."""

import time

from search.spec.schema import Spec
from search.tasks.base import Task
from search.trial import TrialResult

SHUTDOWN_SECONDS = 5
"""Time reserved for stopping Ray and writing the report."""
MAX_RESERVED_FRACTION = 0.4
OVERDUE_SECONDS = 10
MAX_TRIAL_FRACTION = 0.25
"""Maximum fraction of the budget per trial in an open-ended search. Longer trials are deferred."""
PRIOR_SECONDS = 20
"""Prior weight of the task's cost estimate. The first trials' times include worker imports."""


class TimeBudget:
    """A run's elapsed time, accumulated over resumes, and its budget."""

    def __init__(
        self, budget_seconds: float | None, previous_seconds: float, start_time: float
    ) -> None:
        """`start_time` is the `time.monotonic` value at which this command started."""
        self.budget_seconds = budget_seconds
        self._start_time = start_time - previous_seconds

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    @property
    def is_overdue(self) -> bool:
        """Workers stop at the deadline, so True means that they never started."""
        return (
            self.budget_seconds is not None
            and self.elapsed_seconds > self.budget_seconds + OVERDUE_SECONDS
        )

    def get_max_trial_seconds(self, spec: Spec) -> float:
        is_limited = self.budget_seconds and spec.is_open_ended and spec.portfolio
        return MAX_TRIAL_FRACTION * (self.budget_seconds or 0) if is_limited else float("inf")

    def get_trial_seconds_left(self, test_seconds: float) -> float:
        """Return the seconds until trials must stop, reserving `test_seconds` for testing."""
        if self.budget_seconds is None:
            return float("inf")
        reserved_seconds = min(
            SHUTDOWN_SECONDS + test_seconds, MAX_RESERVED_FRACTION * self.budget_seconds
        )
        return self.budget_seconds - reserved_seconds - self.elapsed_seconds


class ThroughputEstimator:
    """Estimates seconds per unit of a task's cost, from the trials that have ended."""

    def __init__(self, seconds: float = 0, cost: float = 0) -> None:
        self._seconds = seconds
        self._cost = cost

    @classmethod
    def from_task(cls, task: Task) -> "ThroughputEstimator":
        seconds = PRIOR_SECONDS if task.is_cost_in_seconds else 0
        return cls(seconds, seconds / task.spec.replicates)

    def add_trial(self, record: TrialResult, cost: float) -> None:
        self._seconds += record.seconds
        self._cost += cost

    def estimate_seconds(self, cost: float) -> float | None:
        return cost * self._seconds / self._cost if self._cost else None

    def estimate_max_cost(self, seconds: float) -> float:
        """Return the cost that fits in `seconds`, or zero until a trial has been timed."""
        return seconds * self._cost / self._seconds if self._seconds else 0
