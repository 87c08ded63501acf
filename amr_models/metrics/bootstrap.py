"""Confidence intervals by resampling patients. All models share the draws, so they are paired.

Percentiles of the bootstrap are biased where many groups have few positives, because a draw
that loses a group's positives drops that group from the mean. So resampling gives only a standard
error, and the interval is built around the score itself. With such groups the bootstrap's variance
is too small and the jackknife's too large. Their mean gives the nominal coverage in simulations.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import scipy
from joblib import cpu_count

DRAW_COUNT = 1000
JACKKNIFE_BLOCK_COUNT = 200
CHUNK_DRAW_COUNT = 16
Z_95 = 1.96


class Interval(NamedTuple):
    """A value with its 95% confidence interval."""

    value: float
    low: float
    high: float


class Draws(NamedTuple):
    unit_indices: np.ndarray
    """The index of each label's unit: its patient, or its isolate if no patient is given."""
    counts: np.ndarray
    """Each unit's multiplicity: a row for each bootstrap draw, then for each jackknife block."""
    block_count: int

    @classmethod
    def from_units(cls, units: np.ndarray, draw_count: int = DRAW_COUNT) -> "Draws":
        unique_units, unit_indices = np.unique(units, return_inverse=True)
        unit_count = len(unique_units)
        rng = np.random.default_rng(0)
        block_count = min(unit_count, JACKKNIFE_BLOCK_COUNT)
        counts = np.empty((draw_count + block_count, unit_count), np.float32)
        for row in counts[:draw_count]:
            row[:] = np.bincount(rng.integers(unit_count, size=unit_count), minlength=unit_count)
        counts[draw_count:] = (
            rng.permutation(unit_count) % block_count != np.arange(block_count)[:, None]
        )
        return cls(unit_indices, counts, block_count)

    def compute_interval(
        self, value: float, scores: np.ndarray, added_error: float = 0
    ) -> Interval:
        """Compute a Student's t interval. `scores` has an entry for each row of `counts`."""
        margin = self._critical_value * math.hypot(
            self._compute_standard_error(scores), added_error
        )
        return Interval(value, value - margin, value + margin)

    def compute_proportion_interval(
        self, value: float, scores: np.ndarray, observation_count: int
    ) -> Interval:
        """Compute Wilson's interval for a score in [0, 1], at the sample size its error implies.

        A score of exactly 0 or 1 has no standard error, so its sample size is `observation_count`.
        """
        critical_value = self._critical_value
        variance = value * (1 - value)
        if variance > 1e-9:
            weight = (critical_value * self._compute_standard_error(scores)) ** 2 / variance
        else:
            weight = critical_value**2 / max(1, min(observation_count, self.counts.shape[1]))
        return Interval(*map(float, compute_wilson_interval(value, weight)))

    def compute_small_sample_interval(
        self, value: float, scores: np.ndarray, max_sample_size: float
    ) -> Interval:
        """Compute Wilson's interval, with the implied sample size capped at `max_sample_size`.

        The cap is needed because resampling few labels underestimates the standard error.
        """
        inverse_sample_size = self._compute_standard_error(scores) ** 2 / max(
            value * (1 - value), 1e-9
        )
        return Interval(
            *map(
                float,
                compute_wilson_interval(
                    value, Z_95**2 * np.fmax(inverse_sample_size, 1 / max_sample_size)
                ),
            )
        )

    @property
    def _critical_value(self) -> float:
        return float(scipy.special.stdtrit(self.counts.shape[1] - 1, 0.975))

    def _compute_standard_error(self, scores: np.ndarray) -> float:
        parts = np.split(scores.astype(float), [len(scores) - self.block_count])
        bootstrap, jackknife = (part[np.isfinite(part)] for part in parts)
        if not (len(bootstrap) and len(jackknife)):
            return math.nan
        return math.sqrt((bootstrap.var() + (self.block_count - 1) * jackknife.var()) / 2)


def compute_wilson_interval(proportion: Any, weight: Any) -> tuple[Any, Any, Any]:
    """Return (proportion, low, high). `weight` is the squared critical value / sample size."""
    centre = (proportion + weight / 2) / (1 + weight)
    margin = np.sqrt(abs(proportion * (1 - proportion)) * weight + weight**2 / 4) / (1 + weight)
    return (
        proportion,
        np.clip(centre - margin, 0, proportion),
        np.clip(centre + margin, proportion, 1),
    )


def score_draws(
    score_function: Callable[[np.ndarray], np.ndarray], counts: np.ndarray
) -> np.ndarray:
    """Apply `score_function` to chunks of draws that fit in a core's cache."""

    def score_chunk(chunk: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):  # A draw may lack one of the classes.
            return score_function(chunk)

    chunks = np.array_split(counts, max(1, len(counts) // CHUNK_DRAW_COUNT))
    with ThreadPoolExecutor(cpu_count()) as pool:
        return np.concatenate([*pool.map(score_chunk, chunks)])
