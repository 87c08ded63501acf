"""Detecting spectra outside a model's training distribution."""

from dataclasses import dataclass

import numpy as np

from amr_models.spectra.transform import compute_signed_sqrt
from amr_models.training.microaggregation import suppress_rare_features

CHUNK_ROW_COUNT = 1024
MAX_COMPONENT_COUNT = 48
INLIER_QUANTILE = 0.99
MARGIN = 1.2
MIN_HELD_OUT_COUNT = 20
"""With fewer validation spectra, some training spectra are held out to set the limit too."""
INLIER_Z_SCORE = 2.33
"""The `INLIER_QUANTILE` quantile of the standard normal distribution."""


@dataclass(frozen=True, eq=False)
class NoveltyDetector:
    """Flags spectra with a high reconstruction error under the training data's PCA."""

    centre: np.ndarray
    components: np.ndarray
    limit: float
    """The largest reconstruction error of an inlier."""

    @classmethod
    def fit(cls, train: np.ndarray, val: np.ndarray, species_count: int) -> "NoveltyDetector":
        borrowed_count = min(max(0, MIN_HELD_OUT_COUNT - len(val)), len(train) // 4)
        val = compute_signed_sqrt(np.r_[val, train[:borrowed_count]])
        train = compute_signed_sqrt(suppress_rare_features(train[borrowed_count:]))
        component_count = min(
            MAX_COMPONENT_COUNT, 6 + 2 * species_count, len(train) // 4, train.shape[1] // 2
        )
        centre = train.mean(0)
        components = _compute_principal_components(train - centre, component_count)
        errors = _remove_outliers(
            *(_compute_reconstruction_error(x - centre, components) for x in (val, train))
        )
        return cls(centre, components, MARGIN * float(np.quantile(errors, INLIER_QUANTILE)))

    def is_unusual(self, x: np.ndarray) -> np.ndarray:
        blocks = np.split(x, range(CHUNK_ROW_COUNT, len(x), CHUNK_ROW_COUNT))
        centred = (compute_signed_sqrt(block) - self.centre for block in blocks)
        errors = [_compute_reconstruction_error(block, self.components) for block in centred]
        return np.concatenate(errors) > self.limit


def _compute_principal_components(centred: np.ndarray, component_count: int) -> np.ndarray:
    """Return orthonormal columns, computed by subspace iteration.

    Rows are first normalised to unit length. Otherwise an outlier would get its own component,
    which would make similar spectra inliers, and would store the outlier in the model.
    """
    rows = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-30)
    basis = np.random.default_rng(0).standard_normal((rows.shape[1], component_count), np.float32)
    for _ in range(3):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    return np.ascontiguousarray(basis)


def _compute_reconstruction_error(centred: np.ndarray, components: np.ndarray) -> np.ndarray:
    return np.linalg.norm(centred - centred @ components @ components.T, axis=1)


def _remove_outliers(val: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Drop validation errors beyond a robust estimate of the limit, such as a blank spot's.

    The spread comes from the training errors, because there are more of them.
    """
    val_logs, train_logs = (np.log(errors.clip(1e-30)) for errors in (val, train))
    deviation = 1.4826 * np.median(np.abs(train_logs - np.median(train_logs)))
    return val[val_logs - np.median(val_logs) <= INLIER_Z_SCORE * deviation + np.log(MARGIN)]
