"""A trial resumes only from an intact checkpoint with the same context hash."""

import numpy as np
import pytest

from amr_models.training.protocol import ValidationResult
from data_prep.io.location import resolve_location
from search.execution.checkpoint import Checkpoint

WEIGHTS = np.arange(100, dtype=np.float32)


@pytest.fixture
def path(tmp_path):
    check = ValidationResult(steps=7, loss=0.5, scores=[0.7], best=[0.8], finished=False)
    Checkpoint([check], 1.5, "threads=2", {"weights": WEIGHTS}).save(
        resolve_location(tmp_path / "a.npz")
    )
    return tmp_path / "a.npz"


def test_checkpoint_round_trip(path):
    checkpoint = Checkpoint.load(resolve_location(path), "threads=2")
    assert (checkpoint.elapsed_seconds, [check.steps for check in checkpoint.checks]) == (1.5, [7])
    np.testing.assert_array_equal(checkpoint.state["weights"], WEIGHTS)


def test_checkpoint_of_another_context_is_ignored(path):
    assert Checkpoint.load(resolve_location(path), "threads=1") is None


def test_missing_checkpoint_is_ignored(tmp_path):
    assert Checkpoint.load(resolve_location(tmp_path / "missing.npz"), "threads=2") is None


@pytest.mark.parametrize("kept_fraction", [0, 0.01, 0.5, 0.99])
def test_truncated_checkpoint_is_ignored(path, kept_fraction):
    content = path.read_bytes()
    path.write_bytes(content[: int(kept_fraction * len(content))])
    assert Checkpoint.load(resolve_location(path), "threads=2") is None


def test_checkpoint_with_corrupted_weights_is_ignored(path):
    path.write_bytes(path.read_bytes().replace(WEIGHTS.tobytes(), WEIGHTS[::-1].tobytes()))
    assert Checkpoint.load(resolve_location(path), "threads=2") is None
