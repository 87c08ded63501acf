"""Validation checks that reject unusable spectra."""

import numpy as np

from data_prep.errors import InputError
from data_prep.options import Stage
from data_prep.spectra.preprocess import BIN_COUNT, MZ_MAX, MZ_MIN

MIN_POINTS = 2000
MIN_PEAKS = 5
MIN_BASE_PEAK_INTENSITY = 10
SEGMENT_BIN_COUNT = 100
"""Peaks are compared with the noise in segments of this many bins."""
MIN_PEAK_TO_SPREAD_RATIO = 6.5
MIN_PEAK_TO_STEP_RATIO = 30
_NOISE_REASON = "only noise: no peak stands out"


def check_points(x: np.ndarray, y: np.ndarray, stage: Stage) -> None:
    """Raise if a file's two columns are corrupt or inconsistent with `stage`."""
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        raise InputError("contains values that are not finite")
    if not y.any():
        raise InputError("all intensities are zero")
    if stage == "peaks":
        _check_peak_list(x, y)
    elif (x[1:] < x[:-1]).any():
        raise InputError("the first column is not in ascending order")
    elif stage == "binned":
        _check_binned(x)
    else:
        _check_profile(x, y, stage)


def check_signal(bins: np.ndarray) -> None:
    """Raise if `bins` contain only noise, as those of a blank spot do.

    In the three best segments, the highest bin must be well above the spread of the other bins.
    Dense peaks inflate that spread, so it may instead be far above the median difference between
    adjacent bins: peaks are smooth and noise is not.
    """
    if not bins.any():
        raise InputError("no signal between 2 and 20 kDa")
    # Empty bins hold no measurement. Baseline removal leaves an artefact in the first few.
    nonzero_bins = bins[bins != 0][SEGMENT_BIN_COUNT // 4 :]
    if len(nonzero_bins) < 10 * SEGMENT_BIN_COUNT:
        return  # The input is already denoised and contains only peaks.
    segments = nonzero_bins[: len(nonzero_bins) // SEGMENT_BIN_COUNT * SEGMENT_BIN_COUNT].reshape(
        -1, SEGMENT_BIN_COUNT
    )
    median, one_sigma, maximum = np.sort(segments)[
        :, [SEGMENT_BIN_COUNT // 2, SEGMENT_BIN_COUNT * 84 // 100, -1]
    ].T
    if _compute_top_snr(maximum - median, one_sigma - median) > MIN_PEAK_TO_SPREAD_RATIO:
        return
    if (
        _compute_top_snr(maximum - median, np.median(abs(np.diff(segments)), axis=1))
        <= MIN_PEAK_TO_STEP_RATIO
    ):
        raise InputError(_NOISE_REASON)


def _compute_top_snr(height: np.ndarray, noise: np.ndarray) -> float:
    """The mean of the three largest signal-to-noise ratios."""
    ratios = height / np.maximum(noise, 1e-6 * height + 1e-30)
    return float(np.sort(ratios)[-3:].mean())


def _check_binned(x: np.ndarray) -> None:
    if len(x) != BIN_COUNT:
        hint = (
            "; for m/z and intensity use --stage raw or preprocessed" if len(x) > BIN_COUNT else ""
        )
        raise InputError(f"{len(x):,} rows where a binned spectrum has {BIN_COUNT:,}{hint}")


def _check_peak_list(mz: np.ndarray, intensity: np.ndarray) -> None:
    if len(mz) >= MIN_POINTS:
        raise InputError(f"{len(mz):,} points, too many for a peak list: use another --stage")
    if intensity.min() < 0:
        raise InputError("a peak has a negative intensity")
    if (peak_count := np.sum((mz > MZ_MIN) & (mz <= MZ_MAX) & (intensity > 0))) < MIN_PEAKS:
        raise InputError(
            f"only {peak_count} peaks between 2 and 20 kDa, and {MIN_PEAKS} are needed"
        )


def _check_profile(mz: np.ndarray, intensity: np.ndarray, stage: Stage) -> None:
    if len(mz) == BIN_COUNT and np.ptp(np.diff(mz)) < 1e-6:
        raise InputError("already binned: use --stage binned")
    if len(mz) < MIN_POINTS:
        raise InputError(f"only {len(mz):,} points: for a peak list use --stage peaks")
    if min(mz[-1], MZ_MAX) - max(mz[0], MZ_MIN) < (MZ_MAX - MZ_MIN) / 2:
        raise InputError(f"covers m/z {mz[0]:.0f}-{mz[-1]:.0f}, less than half of 2-20 kDa")
    max_intensity = intensity.max()
    min_intensity = intensity.min()
    if stage == "raw" and max_intensity >= MIN_BASE_PEAK_INTENSITY and min_intensity >= 0:
        return
    are_counts = (intensity % 1 == 0).all()
    if are_counts and max_intensity < MIN_BASE_PEAK_INTENSITY:
        raise InputError(_NOISE_REASON)
    if stage == "preprocessed" and are_counts:
        raise InputError("whole-number counts, so it is not preprocessed: use --stage raw")
    if stage == "raw" and max_intensity <= 1:
        raise InputError("already normalised: use --stage preprocessed")
    if stage == "raw" and min_intensity < 0 and not are_counts:
        raise InputError("negative intensities, so it is not raw: use --stage preprocessed")
