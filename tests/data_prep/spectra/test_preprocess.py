import numpy as np
import pytest

from data_prep.spectra.binning import bin_file
from data_prep.spectra.preprocess import (
    BIN_COUNT,
    estimate_snip_baseline,
    smooth_savitzky_golay,
    sum_in_bins,
)


@pytest.mark.parametrize("recipe", ["driams", "paper"])
def test_real_spectrum_matches_maldiquant(real_data_directory, recipe):
    expected = np.loadtxt(real_data_directory / f"expected/driams-raw.{recipe}.txt")
    bins = bin_file(next((real_data_directory / "driams/raw").iterdir()), "raw", recipe)
    assert abs(bins - expected).max() < 1e-5 * expected.max()


@pytest.mark.parametrize(
    ("path", "bins"),
    [
        ("bruker/922145/0_G10/1/1SLin/fid", "bruker-922145.driams"),
        ("mzml/driams-raw.mzML", "driams-raw.driams"),
        ("mzml/driams-raw.mzML", "driams-raw.paper"),
    ],
)
def test_other_formats_match_maldiquant(real_data_directory, path, bins):
    expected = np.loadtxt(real_data_directory / f"expected/{bins}.txt")
    actual = bin_file(real_data_directory / path, "raw", bins.split(".")[1])
    assert abs(actual - expected).max() < 1e-5 * expected.max()


def test_smoothing_preserves_cubic_including_edges():
    cubic = np.polyval([0.01, -0.5, 2, 7], np.arange(50.0))
    np.testing.assert_allclose(smooth_savitzky_golay(cubic), cubic, atol=1e-9)


def test_snip_removes_peak_and_preserves_slope():
    slope = np.arange(20.0)
    signal = slope + np.isin(np.arange(20), [9, 10]) * 30
    np.testing.assert_array_equal(estimate_snip_baseline(signal, 3), slope)


def test_bin_edges():
    mz = np.array([1999, 2000, 2000.1, 2002.9, 2003, 19999, 20000, 20000.1])
    bins = sum_in_bins(mz, 2.0 ** np.arange(8))
    assert len(bins) == BIN_COUNT
    assert (bins[0], bins[1], bins[-1], bins.sum()) == (4 + 8, 16, 32 + 64, 124)
