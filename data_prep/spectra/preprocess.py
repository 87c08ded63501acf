"""Preprocessing of a raw MALDI-TOF spectrum to 6000 bins, equivalent to R's MALDIquant."""

from functools import cache

import numpy as np

from data_prep.options import Recipe

MZ_MIN = 2000
MZ_MAX = 20000
BIN_WIDTH = 3
BIN_COUNT = (MZ_MAX - MZ_MIN) // BIN_WIDTH
PEAK_WIDTH = 5e-4
"""Standard deviation of a listed peak, relative to its mass. It is a typical mass error."""


def preprocess_spectrum(mz: np.ndarray, intensity: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Compute bins by the recipe of DRIAMS's `binned_6000`, or that of the recommender paper.

    A spectrum with no signal above its baseline gives zeros.
    """
    # SNIP is memory-bound. float32 halves the memory traffic, and is the stored precision.
    signal = np.maximum(smooth_savitzky_golay(np.sqrt(intensity)), 0).astype(np.float32)
    signal -= estimate_snip_baseline(signal, 20)
    if recipe == "driams":
        signal -= estimate_snip_baseline(signal, 100)
    bins = sum_in_bins(mz, signal)
    total = np.diff(mz) @ (signal[1:] + signal[:-1]) / 2 if recipe == "driams" else bins.sum()
    return bins / total if total > 0 else bins


def bin_peaks(mz: np.ndarray, intensity: np.ndarray) -> np.ndarray:
    """Bin the square roots of a peak list's intensities, normalized to a sum of 1.

    Each peak is spread as a Gaussian, so that the bins are robust to a small mass error.
    """
    is_in_range = (mz > MZ_MIN) & (mz <= MZ_MAX)
    position = (mz[is_in_range, None] - MZ_MIN) / BIN_WIDTH
    width = np.maximum(PEAK_WIDTH * mz[is_in_range, None] / BIN_WIDTH, 0.5)
    kernel_radius = round(4 * PEAK_WIDTH * MZ_MAX / BIN_WIDTH)
    bin_indices = position.astype(np.intp) + np.arange(-kernel_radius, kernel_radius + 1)
    kernel = np.exp(-0.5 * ((bin_indices + 0.5 - position) / width) ** 2)
    bin_weights = np.sqrt(intensity[is_in_range, None]) * kernel / kernel.sum(1, keepdims=True)
    bins = np.bincount(bin_indices.clip(0, BIN_COUNT - 1).ravel(), bin_weights.ravel(), BIN_COUNT)
    return bins / bins.sum()


def smooth_savitzky_golay(signal: np.ndarray, half_width: int = 10, order: int = 3) -> np.ndarray:
    """Smooth by local polynomials (Savitzky and Golay 1964). The ends use the nearest window."""
    projection = _compute_projection_matrix(half_width, order)
    return np.concatenate(
        [
            projection[:half_width] @ signal[: len(projection)],
            # NumPy has a much faster path for kernels of up to 11 points.
            np.correlate(signal[:-half_width], projection[half_width, : half_width + 1])
            + np.correlate(signal[half_width + 1 :], projection[half_width, half_width + 1 :]),
            projection[half_width + 1 :] @ signal[-len(projection) :],
        ]
    )


def estimate_snip_baseline(signal: np.ndarray, iteration_count: int) -> np.ndarray:
    """Estimate the baseline by SNIP peak clipping (Ryan et al. 1988), with a decreasing window."""
    baseline = signal.copy()
    scratch = np.empty_like(signal)
    one_half = np.array(0.5, signal.dtype)
    for width in range(min(iteration_count, (len(signal) - 1) // 2), 0, -1):
        inner = baseline[width:-width]
        mean = scratch[: -2 * width]
        np.add(baseline[: -2 * width], baseline[2 * width :], out=mean)
        mean *= one_half
        np.minimum(inner, mean, out=inner)
    return baseline


def sum_in_bins(mz: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """Trim to 2-20 kDa and sum in 3 Da bins. `mz` is ascending."""
    start, stop = np.searchsorted(mz, [MZ_MIN, MZ_MAX], side="right")
    bin_indices = ((mz[start:stop] - MZ_MIN) / BIN_WIDTH).astype(np.intp)
    return np.bincount(
        np.minimum(bin_indices, BIN_COUNT - 1), signal[start:stop], minlength=BIN_COUNT
    )


@cache
def _compute_projection_matrix(half_width: int, order: int) -> np.ndarray:
    """Return the matrix that projects a window's points onto their least-squares polynomial."""
    powers = np.vander(np.linspace(-1, 1, 2 * half_width + 1), order + 1)
    return powers @ np.linalg.pinv(powers)
