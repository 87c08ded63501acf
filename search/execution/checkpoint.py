"""A running trial's saved state, from which it can resume later or on another worker."""

import json
from dataclasses import dataclass
from io import BytesIO
from zipfile import BadZipFile

import numpy as np

from amr_models.training.protocol import TrainingState, ValidationResult
from data_prep.io.location import Location


@dataclass(frozen=True)
class Checkpoint:
    checks: list[ValidationResult]
    elapsed_seconds: float
    context_hash: str
    """A hash of the result's inputs, except parameters. Resuming requires an equal hash."""
    state: TrainingState

    def save(self, location: Location) -> None:
        metadata = json.dumps(
            [[vars(check) for check in self.checks], self.elapsed_seconds, self.context_hash]
        )
        with location.open_writer() as stream:
            np.savez(stream, allow_pickle=False, facts=np.array(metadata), **self.state)

    @classmethod
    def load(cls, location: Location, context_hash: str) -> "Checkpoint | None":
        """Return None, so the trial restarts, for a missing or corrupt file or another hash."""
        try:
            with np.load(BytesIO(location.read() or b"")) as archive:
                checks, seconds, saved_hash = json.loads(str(archive["facts"]))
                if saved_hash != context_hash:
                    return None
                state = {name: archive[name] for name in archive.files if name != "facts"}
        except (BadZipFile, EOFError, KeyError, ValueError, OSError):
            return None
        return cls([ValidationResult(**check) for check in checks], seconds, context_hash, state)
