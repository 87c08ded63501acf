"""The interface that a search requires of a model: replicates trained between validations."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import numpy as np

TrainingState = dict[str, "np.ndarray"]


@dataclass(frozen=True)
class ValidationResult:
    """Validation results of a configuration's replicates. Stopped ones keep their last values."""

    scores: list[float]
    best: list[float]
    """Each replicate's best score so far, in the metric's own units."""
    loss: float
    steps: int
    """Summed over replicates."""
    finished: bool
    note: str | None = None
    """A message for the user, such as that a CUDA graph could not be captured."""


class Diverged(ArithmeticError):
    """A replicate's loss or predictions are NaN or infinite."""


class Replicates(Protocol):
    def train_and_validate(self) -> ValidationResult:
        """Train every running replicate up to its next validation, and validate it."""

    def get_state(self) -> TrainingState:
        """Everything that `load_state` needs to continue with the same results."""

    def load_state(self, state: TrainingState) -> None: ...

    def time_one_check(self) -> tuple[float, int]:
        """Estimate the seconds per `train_and_validate` call, and the maximum number of calls."""

    def save(self, output_directory: Path) -> None:
        """Write each replicate's best weights, as one model."""


class PredictingReplicates(Replicates, Protocol):
    def get_val_logits(self) -> list["np.ndarray"]:
        """For each replicate, its best weights' logit for each of its validation labels."""
