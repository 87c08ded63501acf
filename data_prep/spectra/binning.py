"""Parallel conversion of spectrum files to feature rows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from data_prep.errors import InputError
from data_prep.io.parallel import parallel_map
from data_prep.options import Recipe, Stage
from data_prep.spectra.preprocess import MZ_MAX, bin_peaks, preprocess_spectrum, sum_in_bins
from data_prep.spectra.quality import check_points, check_signal
from data_prep.spectra.readers import read_spectrum

MAX_MZ_SHORTFALL = 500
"""A spectrum that ends this many Da below the median final m/z is treated as truncated."""
SAMPLE_FILE_COUNT = 9
"""The approximate number of files from which the median final m/z is computed."""


@dataclass(frozen=True)
class UnusableSpectrum:
    """Placeholder for a spectrum whose features cannot be computed."""

    reason: str


RowOrReason = np.ndarray | UnusableSpectrum


def bin_files(files: Sequence[tuple[Path, Stage]], recipe: Recipe) -> Iterator[RowOrReason]:
    """Yield the features of each file, or the reason why it is unusable, in input order."""
    final_mz_values = []
    for path, stage in files[:: max(1, len(files) // SAMPLE_FILE_COUNT)]:
        if stage in ("raw", "preprocessed"):
            with suppress(InputError, OSError, IndexError):
                final_mz_values.append(min(read_spectrum(path)[0][-1], MZ_MAX))
    min_final_mz = (
        sorted(final_mz_values)[len(final_mz_values) // 2] - MAX_MZ_SHORTFALL
        if final_mz_values
        else 0
    )
    return parallel_map(partial(_try_bin_file, recipe=recipe, min_final_mz=min_final_mz), files)


def bin_file(
    path: Path, stage: Stage, recipe: Recipe = "driams", min_final_mz: float = 0
) -> np.ndarray:
    """Compute one file's features. Reject a profile spectrum whose final m/z is too low."""
    x, y = read_spectrum(path, peaks=stage == "peaks")
    check_points(x, y, stage)
    if stage == "peaks":
        return bin_peaks(x, y).astype(np.float32)
    if stage != "binned" and x[-1] < min_final_mz:
        raise InputError(f"truncated at m/z {x[-1]:.0f}, below the end of the other spectra")
    if stage == "preprocessed":
        bins = sum_in_bins(x, y).astype(np.float32)
        # Divide by the point count per bin: with a remaining baseline, a bin that has one point
        # more than its neighbours would look like a peak.
        check_signal(bins / sum_in_bins(x, np.ones_like(y)).clip(1))
        return bins
    # The digitiser offset can make a few raw counts negative.
    bins = (preprocess_spectrum(x, np.maximum(y, 0), recipe) if stage == "raw" else y).astype(
        np.float32
    )
    check_signal(bins)
    return bins


def validate_binned_row(bins: np.ndarray, is_profile: bool) -> RowOrReason:
    """Apply the file validation checks to a row that is already binned."""
    try:
        check_points(np.arange(len(bins)), bins, "binned")
        if is_profile:
            check_signal(bins)
    except InputError as error:
        return UnusableSpectrum(str(error))
    return bins


def _try_bin_file(file: tuple[Path, Stage], recipe: Recipe, min_final_mz: float) -> RowOrReason:
    _raise_allocation_threshold()
    try:
        return bin_file(*file, recipe, min_final_mz)
    except InputError as error:
        return UnusableSpectrum(str(error))
    except OSError as error:
        return UnusableSpectrum(f"cannot be read: {error.strerror}")


@cache
def _raise_allocation_threshold() -> None:
    """Once glibc has freed a large block, it reuses smaller ones instead of mapping them anew."""
    np.empty(2**24, np.uint8)
