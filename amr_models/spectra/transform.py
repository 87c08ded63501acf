"""Bin pooling and the power transform of spectra. Both are stateless."""

import math
from typing import Any, NamedTuple

import numpy as np

CHUNK_ROW_COUNT = 64
"""Small enough that a chunk fits in a CPU core's cache."""


def compute_signed_sqrt(x: np.ndarray) -> np.ndarray:
    """Compress skewed intensities, so that the tallest peaks do not dominate a fit."""
    return np.copysign(np.sqrt(np.abs(x)), x)


class Transform(NamedTuple):
    pooling: int = 1
    """Keep one bin in this many, as the mean of the `2 × pooling - 1` bins around it."""
    power: float = 1.0
    """Then raise each value to this power, keeping its sign. 0.5 is the square root."""

    @classmethod
    def from_params(cls, params: Any) -> "Transform":
        return cls(params.pooling, params.power)

    @property
    def is_identity(self) -> bool:
        return self == Transform()

    def get_output_width(self, feature_count: int) -> int:
        return math.ceil(feature_count / self.pooling)

    def estimate_copy_bytes(self, training_spectrum_count: int, feature_count: int) -> int:
        """Estimate the size of a worker's transformed copy, including 25% validation spectra."""
        return (
            0
            if self.is_identity
            else 5 * training_spectrum_count * self.get_output_width(feature_count)
        )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if self.is_identity:
            return x
        transformed = np.empty((len(x), self.get_output_width(x.shape[1])), np.float32)
        for start in range(0, len(x), CHUNK_ROW_COUNT):
            block = self._pool_bins(x[start : start + CHUNK_ROW_COUNT])
            np.copysign(
                np.abs(block) ** self.power, block, out=transformed[start : start + CHUNK_ROW_COUNT]
            )
        return transformed

    def _pool_bins(self, x: np.ndarray) -> np.ndarray:
        """Windows overlap, so a peak that shifts by a bin changes the result only a little."""
        radius = self.pooling - 1
        feature_count = x.shape[1]
        padded = np.pad(x, ((0, 0), (radius, radius)))
        total = padded[:, : feature_count : self.pooling].astype(np.float32)
        for offset in range(1, 2 * radius + 1):
            total += padded[:, offset : offset + feature_count : self.pooling]
        return total / (2 * radius + 1)


class TransformCache:
    """Caches the latest transformed copy of a dataset, which successive trials often share."""

    def __init__(self, x: np.ndarray) -> None:
        self._x = x
        self._cache = {Transform(): x}

    def __call__(self, transform: Transform) -> np.ndarray:
        if transform not in self._cache:
            self._cache.clear()
            self._cache[transform] = transform(self._x)
        return self._cache[transform]
