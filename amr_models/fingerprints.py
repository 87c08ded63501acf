"""Row fingerprints: hashes that identify a dataset's rows without revealing their values.

A row is projected onto a few directions, quantised to a coarse grid, and hashed. Anyone who has
a row, or guesses it, can confirm its membership. Hashes are therefore stored only if every row
has many continuous measurements, as a profile spectrum does. Mean entropy is not a sufficient
test: a gene table has high mean entropy, but its most frequent rows are easy to guess.
"""

from dataclasses import dataclass, fields, replace
from hashlib import blake2b
from itertools import product
from typing import Any

import numpy as np

DIRECTION_COUNT = 12
MAX_FEATURE_COUNT = 512
SAMPLE_ROW_COUNT = 2000
CELLS_PER_SD = 64
TOLERANCE = 1 / 32
"""Distance from a cell boundary, in cells, within which both cells match: files round values."""
MIN_ENTROPY_BITS = 24
"""With less entropy in the projections, new rows would collide with known rows."""
MIN_CONTINUOUS_FEATURE_COUNT = 48
MIN_FEATURE_BITS = 4
MAX_MODE_SHARE = 0.25
"""A continuous feature has `MIN_FEATURE_BITS`, and at most this fraction of rows in one cell."""
MIN_DISTINCT_VALUE_COUNT = 24
"""Minimum per row, among the continuous features."""
MIN_SPREAD_CELLS = 2
"""Minimum standard deviation of the projections in any direction. Less implies redundant
features."""
CHUNK_ROW_COUNT = 4096
_NO_HASHES = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Fingerprints:
    columns: np.ndarray
    scale: np.ndarray
    """Typical magnitude of each column. Larger values are compressed, to limit outliers."""
    directions: np.ndarray
    offset: np.ndarray
    learnt: np.ndarray
    """The sorted hashes of the rows that a model was trained or validated on."""
    held_out: np.ndarray
    """Hashes of the other rows of the search's dataset, such as the test split."""

    @classmethod
    def fit(cls, x: np.ndarray) -> "Fingerprints | None":
        """Fit a grid to `x`, without hashes. Return None if its rows are guessable."""
        sample = x[:: max(1, len(x) // SAMPLE_ROW_COUNT)].astype(float)
        magnitudes = np.abs(sample).clip(np.finfo(np.float32).tiny)
        log_magnitudes = np.log2(magnitudes) * (sample != 0)
        scale = 2 ** np.round(log_magnitudes.sum(0) / np.count_nonzero(sample, 0).clip(1))
        compressed = _compress_values(sample, scale)
        sd = compressed.std(0)
        # A column that is constant, or varies only by rounding, cannot tell rows apart.
        sd[sd <= 1e-4 * np.abs(compressed).max(0)] = np.inf
        columns = _select_continuous_columns(compressed / sd * CELLS_PER_SD)
        if len(columns) < MIN_CONTINUOUS_FEATURE_COUNT:
            return None
        mixing = np.random.default_rng(0).standard_normal((len(columns), DIRECTION_COUNT))
        directions = mixing / sd[columns, None]
        projected = compressed[:, columns] @ directions
        factor = CELLS_PER_SD / projected.std(0)
        offset = np.round(projected.mean(0) * factor) + 0.5
        if np.linalg.eigvalsh(np.cov((projected * factor).T))[0] < MIN_SPREAD_CELLS**2:
            return None
        grid = cls(columns, scale[columns], directions * factor, offset, _NO_HASHES, _NO_HASHES)
        return None if grid.has_guessable_row(x) else grid

    @classmethod
    def from_projections(cls, directions: np.ndarray, rows: np.ndarray) -> "Fingerprints | None":
        """Fingerprint `rows`, which are projections `x @ directions` of unknown features `x`."""
        rows = rows.astype(float)
        _, singular_values, axes = np.linalg.svd(rows - rows.mean(0), full_matrices=False)
        rounding_error = 2e-6 * np.sqrt(np.mean(rows**2)) + np.finfo(np.float32).tiny
        cell_size = np.maximum(
            singular_values / len(rows) ** 0.5 / CELLS_PER_SD, rounding_error / TOLERANCE
        )
        rotation = axes.T / cell_size
        offset = np.round(rows.mean(0) @ rotation) + 0.5
        points = rows @ rotation - offset
        if _compute_entropy(points).sum() < MIN_ENTROPY_BITS:
            return None
        columns = np.arange(len(directions))
        linear_scale = np.full(len(directions), 2.0**200)
        trained_hashes = np.unique(_hash_cells(np.floor(points)))
        return cls(columns, linear_scale, directions @ rotation, offset, trained_hashes, _NO_HASHES)

    def has_guessable_row(self, x: np.ndarray) -> bool:
        for block in np.split(x, range(CHUNK_ROW_COUNT, len(x), CHUNK_ROW_COUNT)):
            distinct_counts = 1 + np.count_nonzero(np.diff(np.sort(block[:, self.columns])), 1)
            if (distinct_counts < MIN_DISTINCT_VALUE_COUNT).any():
                return True
        return False

    def hash_rows(self, x: np.ndarray) -> np.ndarray:
        return _hash_cells(np.floor(self._project_rows(x)))

    def with_hashes(self, trained: np.ndarray, held_out: np.ndarray) -> "Fingerprints":
        return replace(self, learnt=np.unique(trained), held_out=np.setdiff1d(held_out, trained))

    def match_rows(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the trained and the held-out rows of `x`, tolerating rounding."""
        points = self._project_rows(x)
        low = np.floor(points - TOLERANCE)
        high = np.floor(points + TOLERANCE)
        rows = []
        cells = []
        for row, bounds in enumerate(zip(low.tolist(), high.tolist(), strict=True)):
            candidate_cells = list(product(*({a, b} for a, b in zip(*bounds, strict=True))))
            rows += [row] * len(candidate_cells)
            cells += candidate_cells
        hashes = _hash_cells(np.array(cells))
        is_trained, is_held_out = (
            np.bincount(rows, np.isin(hashes, known_hashes), len(x)) > 0
            for known_hashes in (self.learnt, self.held_out)
        )
        return is_trained, is_held_out & ~is_trained

    def to_arrays(self) -> dict[str, Any]:
        return {f.name: np.ascontiguousarray(getattr(self, f.name)) for f in fields(self)}

    def _project_rows(self, x: np.ndarray) -> np.ndarray:
        blocks = np.split(x, range(CHUNK_ROW_COUNT, len(x), CHUNK_ROW_COUNT))
        projections = [
            _compress_values(block[:, self.columns], self.scale) @ self.directions
            for block in blocks
        ]
        return np.concatenate(projections) - self.offset


def _compress_values(x: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.arcsinh(x / scale) * scale


def _select_continuous_columns(points: np.ndarray) -> np.ndarray:
    """Return the sorted indices of up to `MAX_FEATURE_COUNT` columns of highest entropy."""
    bits = _compute_entropy(points)
    columns: list[int] = []
    for column in np.argsort(-bits, kind="stable"):
        if bits[column] < MIN_FEATURE_BITS or len(columns) == MAX_FEATURE_COUNT:
            break
        mode_count = np.unique(np.floor(points[:, column]), return_counts=True)[1].max()
        if mode_count <= MAX_MODE_SHARE * len(points):
            columns.append(column)
    return np.sort(np.array(columns, np.int64))


def _compute_entropy(points: np.ndarray) -> np.ndarray:
    """Each column's entropy in bits, once it is rounded to whole cells."""
    distributions = (
        np.unique(cells, return_counts=True)[1] / len(cells) for cells in np.floor(points.T)
    )
    return np.array([-frequencies @ np.log2(frequencies) for frequencies in distributions])


def _hash_cells(cells: np.ndarray) -> np.ndarray:
    rows = cells.clip(-(2**62), 2**62).astype("<i8")
    digests = b"".join(blake2b(row.tobytes(), digest_size=8).digest() for row in rows)
    return np.frombuffer(digests, "<i8")
