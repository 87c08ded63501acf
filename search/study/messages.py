"""Requests from the controller to a worker, and the worker's updates."""

import time
from dataclasses import dataclass, field

from amr_models.training.protocol import ValidationResult
from search.spec.space import Point
from search.trial import TrialState


@dataclass(frozen=True)
class Request:
    key: str
    params: Point


@dataclass(frozen=True)
class TrialRequest(Request):
    """Train this configuration."""

    score_to_beat: float = float("-inf")
    """The best trial's `signed_score`. A trial that scores lower writes no weights."""
    deadline: float | None = None
    """Unix time at which the trial stops, even if it has not finished."""


@dataclass(frozen=True)
class TestRequest(Request):
    """Score this winner on the test data, and store the result."""

    forest_seconds: float = 0
    """Time limit for also scoring a default random forest. A slower one is skipped."""
    ensemble_key: str | None = None
    """The key of the ensemble to select and to test together with the winner."""
    candidate_keys: tuple[str, ...] = ()
    earlier_ensemble_key: str | None = None


@dataclass
class TrialUpdate:
    check_offset: int = 0
    """The number of checks before `checks`. It decreases when a trial restarts."""
    checks: list[ValidationResult] = field(default_factory=list)
    state: TrialState | None = None
    """Set when the request ended without being stopped."""
    deadline_exceeded: bool = False
    error: str | None = None
    out_of_memory: bool = False
    device_failed: bool = False
    """The worker's GPU is unusable for any further request."""
    disk_is_full: bool = False
    start_time: float = field(default_factory=time.time)
    seconds: float = 0
    threads: int = 0
    device: str = ""

    @property
    def has_ended(self) -> bool:
        return self.state is not None or self.deadline_exceeded
