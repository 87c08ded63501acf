"""The base class of loggers, with a hook for each trial event."""

from collections.abc import Sequence

from amr_models.training.protocol import ValidationResult
from search.trial import TrialConfig, TrialResult


class Logger:
    def on_start(self, trial: TrialConfig) -> None:
        """Called when a trial starts or restarts."""

    def on_checks(
        self, trial: TrialConfig, first_step: int, checks: Sequence[ValidationResult]
    ) -> None:
        """Called with new validation checks. `first_step` is the 1-based number of the first."""

    def on_end(self, record: TrialResult) -> None:
        """Called when a trial has ended."""

    def on_resume(self, record: TrialResult) -> None:
        """Called on resuming a search, for each trial that had already ended."""
        self.on_end(record)

    def flush(self) -> None:
        """Write pending output to the run directory. Called every few seconds, and at the end."""
