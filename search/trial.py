"""A trial: one configuration with all its replicates."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from amr_models.metrics.scores import compute_sample_sd
from search.spec.space import Point

TrialState = Literal["complete", "pruned", "diverged", "failed"]
KIND_PARAMETERS = ("classifier", "embedder", "spectrum_embedder", "network")


def get_model_kind(params: Point) -> tuple:
    """Return the model kind: the values of `KIND_PARAMETERS`, without hyperparameters."""
    return tuple(map(params.get, KIND_PARAMETERS))


@dataclass(frozen=True)
class TrialConfig:
    key: str
    """Hash of `params`, used in the trial's file names."""
    name: str
    index: int
    """Zero-based position in its group's trial order."""
    params: Point

    @property
    def kind(self) -> tuple:
        return get_model_kind(self.params)


@dataclass(frozen=True)
class PruneDecision:
    """The rung at which ASHA pruned a trial, because `value` was worse than `cutoff`."""

    rung: int
    check: int
    value: float
    cutoff: float


@dataclass(frozen=True)
class TrialResult(TrialConfig):
    """The stored record of a trial that has ended."""

    state: TrialState
    values: list[float]
    """At each check, the mean over replicates of their best scores so far."""
    best: list[float]
    """Each replicate's best score."""
    steps: int
    seconds: float
    threads: int
    device: str
    cut: PruneDecision | None = None
    error: str | None = None
    started: float = 0
    """Unix time at which the trial's last worker started it."""
    sign: int = 1
    """1 if a higher score is better, and -1 if a lower one is."""

    @property
    def config(self) -> TrialConfig:
        return TrialConfig(self.key, self.name, self.index, self.params)

    @property
    def has_score(self) -> bool:
        """False for a diverged or failed trial, even if some of its replicates finished."""
        return self.state in ("complete", "pruned")

    @property
    def val_mean(self) -> float:
        return fmean(self.best) if self.has_score else math.nan

    @property
    def val_sd(self) -> float:
        return compute_sample_sd(self.best) if self.has_score else math.nan

    @property
    def signed_score(self) -> float:
        """`val_mean` times `sign`, so that higher is always better; -inf without a score."""
        return self.sign * self.val_mean if self.has_score else -math.inf

    @property
    def error_summary(self) -> str | None:
        """The last line of `error`."""
        return self.error and self.error.strip().splitlines()[-1]


def find_best_trial(records: Iterable[TrialResult]) -> TrialResult | None:
    """Return the best complete trial. Ties are broken by key, so input order does not matter."""
    complete_records = (record for record in records if record.state == "complete")
    return max(complete_records, key=lambda record: (record.signed_score, record.key), default=None)
