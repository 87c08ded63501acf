"""Ridge regression with a Gaussian kernel, which suits few rows and many correlated features.

The kernel is approximated by structured orthogonal random features (Yu et al. 2016,
arXiv:1610.09072), with the DCT as the orthogonal transform. A model therefore stores weights and a
seed, where an exact kernel would store its training rows.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, override

import numpy as np
from pydantic import BaseModel, Field

from amr_models.plugins import Code
from amr_models.serialization import Arrays
from amr_models.specialists.classifiers.base import Classifier, Target
from amr_models.training.microaggregation import suppress_rare_features

FREQUENCY_COUNT = 4096
MIN_BLOCK_SIZE = 32
MIN_VALUES_PER_WEIGHT = 8
"""Each weight is an equation in the training values, so far fewer weights than values are kept."""
CHUNK_ROW_COUNT = 256
LOGIT_SLOPE = 6
"""Logits per unit of the regression's output. Calibration corrects it after the search."""


@lru_cache(maxsize=16)
def _draw_blocks(seed: int, block_count: int, block_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each block's two sign vectors, and the lengths of its frequency vectors."""
    # Stored models depend on this stream, which NumPy keeps fixed only for `RandomState`.
    rng = np.random.RandomState(seed)
    signs = 2 * rng.randint(2, size=(2, block_count, block_size)) - 1
    lengths = np.sqrt(rng.chisquare(block_size, (block_count, block_size)))
    return signs.astype(np.float32), lengths.astype(np.float32)


class FeatureMap(NamedTuple):
    """Maps rows to random features whose inner products are proportional to the kernel."""

    centre: np.ndarray
    scale: np.ndarray
    layout: np.ndarray
    """The arguments of `_draw_blocks`."""

    @classmethod
    def fit(cls, x: np.ndarray, bandwidth: float, seed: int) -> "FeatureMap":
        from scipy.fft import next_fast_len

        # A block as wide as the input is a rotation, so the kernel's linear part stays exact.
        block_size = next_fast_len(max(x.shape[1], MIN_BLOCK_SIZE), real=True)
        distinct_value_count = np.count_nonzero(np.diff(np.sort(x, axis=0), axis=0))
        max_block_count = distinct_value_count // (MIN_VALUES_PER_WEIGHT * 2 * block_size)
        block_count = max(1, min(-(-FREQUENCY_COUNT // block_size), int(max_block_count)))
        radius = float(np.sqrt(x.var(0, dtype=np.float64).sum())) or 1.0
        return cls(
            x.mean(0, dtype=np.float64).astype(np.float32),
            np.array([1 / (bandwidth * radius)], np.float32),
            np.array([seed % 2**32, block_count, block_size]),
        )

    def iter_chunks(self, x: np.ndarray) -> Iterator[np.ndarray]:
        from scipy.fft import dct

        signs, lengths = _draw_blocks(*self.layout.tolist())
        for start in range(0, len(x), CHUNK_ROW_COUNT):
            rows = x[start : start + CHUNK_ROW_COUNT]
            phases = np.zeros((len(rows), 1, lengths.shape[1]), np.float32)
            phases[:, 0, : x.shape[1]] = (rows - self.centre) * self.scale
            for round_signs in signs:
                phases = dct(phases * round_signs, norm="ortho", overwrite_x=True)
            phases = (phases * lengths).reshape(len(rows), -1)
            yield np.hstack([np.cos(phases), np.sin(phases)])


class KernelModel(NamedTuple):
    feature_map: FeatureMap
    weights: np.ndarray
    bias: np.ndarray

    def logits(self, x: np.ndarray) -> np.ndarray:
        outputs = [chunk @ self.weights for chunk in self.feature_map.iter_chunks(x)]
        return np.concatenate([np.empty(0, np.float32), *outputs]) + self.bias

    def to_arrays(self) -> Arrays:
        return self.feature_map._asdict() | {"weights": self.weights, "bias": self.bias}


class _RidgeSolver:
    """Shares the features and the kernel among targets, and a factorisation among equal rows."""

    def __init__(self, x: np.ndarray, params: Any, seed: int) -> None:
        x = suppress_rare_features(x)
        self._feature_map = FeatureMap.fit(x, params.bandwidth, seed)
        features = np.concatenate([*self._feature_map.iter_chunks(x)])
        self._feature_means = features.mean(0, dtype=np.float64).astype(np.float32)
        features -= self._feature_means
        self._features = features
        # Relative to the kernel's mean diagonal, so that it does not depend on the bandwidth.
        mean_diagonal = float(np.einsum("ij,ij->i", features, features).mean())
        self._penalty = params.ridge_penalty * (mean_diagonal or 1.0)
        self._kernel = features @ features.T if len(features) <= features.shape[1] else None
        self._factor_rows = np.empty(0, int)
        self._factor: Any = None

    def fit(self, rows: np.ndarray, y: np.ndarray) -> KernelModel:
        from scipy.linalg import cho_solve

        if not np.array_equal(rows, self._factor_rows):
            self._factorise(rows)
        rate = (y.sum() + 0.5) / (len(y) + 1)
        row_weights = np.zeros(len(self._features), np.float32)
        if self._kernel is None:
            row_weights[rows] = y - rate
            weights = cho_solve(self._factor, row_weights @ self._features, check_finite=False)
        else:
            row_weights[rows] = cho_solve(self._factor, y - rate, check_finite=False)
            weights = row_weights @ self._features
        weights = (LOGIT_SLOPE * weights).astype(np.float32)
        bias = np.log(rate / (1 - rate)) - self._feature_means @ weights
        return KernelModel(self._feature_map, weights, np.array([bias], np.float32))

    def _factorise(self, rows: np.ndarray) -> None:
        """Use the smaller of the kernel and the features' Gram matrix."""
        from scipy.linalg import cho_factor

        if self._kernel is None:
            features = self._features[rows]
            matrix = (features.T @ features).astype(np.float64)
        else:
            matrix = self._kernel[np.ix_(rows, rows)].astype(np.float64)
        matrix[np.diag_indices_from(matrix)] += self._penalty
        self._factor = cho_factor(matrix.T, overwrite_a=True, check_finite=False)
        self._factor_rows = rows


class KernelRidge(Classifier):
    LIBRARY = "scipy.linalg"

    class Options(BaseModel):
        bandwidth: float = Field(2.0, ge=1, le=100)
        """In units of the rows' RMS distance from their mean. Below 1, the model would have a
        peak at each training row, from which that row could be found."""
        ridge_penalty: float = Field(0.03, ge=1e-3, le=1e6)

    @override
    def fit(self, params: Any, seed: int) -> KernelModel:
        return _RidgeSolver(self.x, params, seed).fit(np.arange(len(self.y)), self.y)

    @classmethod
    @override
    def fit_targets(
        cls,
        x: np.ndarray,
        targets: Iterable[Target],
        params: Any,
        seed: int,
        threads: int,
        code: Code,
    ) -> Iterator[KernelModel]:
        shared_solver = None
        for rows, columns, y in targets:
            if len(columns) < x.shape[1]:
                yield cls(x[np.ix_(rows, columns)], y, threads, code).fit(params, seed)
            else:
                shared_solver = shared_solver or _RidgeSolver(x, params, seed)
                yield shared_solver.fit(rows, y)

    @staticmethod
    @override
    def restore(arrays: Arrays, params: Any, code: Code) -> KernelModel:
        feature_map = FeatureMap(*(arrays[name] for name in FeatureMap._fields))
        return KernelModel(feature_map, arrays["weights"], arrays["bias"])

    @classmethod
    @override
    def estimate_seconds(
        cls, params: Any, row_counts: np.ndarray, feature_count: int
    ) -> np.ndarray:
        """The features and the kernel are assumed to be shared by up to four pairs."""
        width = 2 * max(FREQUENCY_COUNT, feature_count)
        rows = row_counts.astype(float)
        rank = np.minimum(rows, width)
        shared_seconds = width * rows * (8e-9 + 1e-11 * rank) / np.clip(len(rows), 1, 4)
        return 0.002 + shared_seconds + 2e-9 * width * rows + 1e-11 * rank**3

    @classmethod
    @override
    def estimate_memory_bytes(
        cls, params: Any, row_count: int, feature_count: int, label_count: int
    ) -> float:
        width = 4 * max(FREQUENCY_COUNT, feature_count)  # Blocks round the count up.
        solver_bytes = 8 * row_count * width + 24 * min(row_count, width) ** 2
        model_bytes = 4 * width * label_count / max(1, row_count / 10)
        return solver_bytes + model_bytes
