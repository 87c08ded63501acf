import numpy as np
import pytest

from data_prep import InputError
from data_prep.simulate.instrument import simulate_spectrum
from data_prep.spectra.binning import bin_file
from data_prep.spectra.preprocess import preprocess_spectrum
from data_prep.spectra.readers import read_spectrum
from data_prep.spectra.readers.text import read_columns

MZ = np.linspace(2000.5, 19999.5, 3000)
COUNTS = np.random.default_rng(0).integers(10, 900, 3000).astype(float)


@pytest.mark.parametrize(
    "text",
    [
        "2000.5 10\n2001.25 2.5\n",
        '#  /a/path/fid\n#  0a 1\n"mass" "intensity"\n2000.5 10\n2001.25 2.5',
        "\ufeff2000.5,10\r\n2001.25,2.5\r\n",
        "Spot A1, 2024\nm/z;intensity\n2000,5;10\n2001,25;2,5\n;\n",
        "2000,5\t10\n2001,25\t2,5\n",
        "  2000.5    10\n\n# halfway\n  2001.25\t2.5  \n",
        '"2000.5","10"\n"2001.25","2.5"\n',
        "2.0005E+03, 1e1\n2001.25, 2.5\n",
        "mz,intensity\r2000.5,10\r2001.25,2.5\r",
        '"mass" "intensity"\r\n2000.5 10\r\n"mass" "intensity"\r\n2001.25 2.5\r\n',
        "2000.5,10,\n2001.25,2.5,\n",
    ],
)
def test_two_column_formats_are_parsed(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode())
    assert np.array(read_columns(tmp_path / "a.txt")).tolist() == [[2000.5, 2001.25], [10, 2.5]]


@pytest.mark.parametrize(
    ("mz", "intensity", "stage", "reason"),
    [
        (MZ[:0], COUNTS[:0], "raw", "empty"),
        (MZ, 0 * COUNTS, "raw", "all intensities are zero"),
        (MZ, np.r_[COUNTS[:-1], np.nan], "raw", "not finite"),
        (MZ, np.r_[np.nan, COUNTS[1:]], "raw", "not finite"),
        (MZ[::-1], COUNTS, "raw", "ascending"),
        (MZ[::30], COUNTS[::30], "raw", "--stage peaks"),
        (MZ / 5, COUNTS, "raw", "less than half of 2-20 kDa"),
        (MZ, COUNTS / COUNTS.sum(), "raw", "--stage preprocessed"),
        (MZ, COUNTS, "preprocessed", "--stage raw"),
        (np.arange(6000), np.ones(6000), "raw", "--stage binned"),
        (MZ, COUNTS, "peaks", "too many for a peak list"),
        (MZ[:3], COUNTS[:3], "peaks", "only 3 peaks"),
        (MZ, COUNTS - 99.5, "raw", "negative intensities"),
        (MZ, COUNTS, "binned", "3,000 rows"),
    ],
)
def test_unusable_spectrum_is_rejected(tmp_path, mz, intensity, stage, reason):
    np.savetxt(tmp_path / "a.txt", np.c_[mz, intensity])
    with pytest.raises(InputError, match=reason):
        bin_file(tmp_path / "a.txt", stage)


def test_truncated_row_is_rejected(tmp_path):
    (tmp_path / "a.txt").write_text("2000.5 10\n2001.5 11\n2002")
    with pytest.raises(InputError, match="truncated"):
        read_columns(tmp_path / "a.txt")


def test_utf16_file_is_parsed(tmp_path):
    (tmp_path / "a.txt").write_text("m/z\tIntensité\n2000.5\t10\n2001.25\t2.5\n", "utf-16")
    assert np.array(read_columns(tmp_path / "a.txt")).tolist() == [[2000.5, 2001.25], [10, 2.5]]


def write_and_bin(path, mz, counts, stage):
    """Write raw counts as a file at `stage`, and return its bins."""
    if stage == "binned":
        counts = preprocess_spectrum(mz, counts, "driams")
        mz = np.arange(6000)
    elif stage == "preprocessed":
        counts = counts / counts.sum()
    path.write_text("".join(f"{x:.3f} {y:.6g}\n" for x, y in zip(mz, counts, strict=True)))
    return bin_file(path, stage)


@pytest.mark.parametrize("stage", ["raw", "preprocessed", "binned"])
@pytest.mark.parametrize("step", [1, 5])
def test_noise_is_rejected_and_weak_spectrum_is_accepted(tmp_path, stage, step):
    mz, counts = (
        column[::step] for column in simulate_spectrum(0, 0, "DRIAMS-A", "Escherichia coli", 0)
    )
    rng = np.random.default_rng(0)
    for noise_counts in (
        rng.poisson(20, len(mz)),
        rng.integers(10, 900, len(mz)),
        rng.poisson(40 + 2000 * np.exp(-mz / 3000)),
    ):
        with pytest.raises(InputError, match="only noise"):
            write_and_bin(tmp_path / "a.txt", mz, noise_counts.astype(float), stage)
    weak_counts = rng.poisson(20 + 200 * counts / counts.max()).astype(float)
    assert write_and_bin(tmp_path / "a.txt", mz, weak_counts, stage).any()


def test_real_spectrum_at_one_percent_intensity_is_accepted(real_data_directory, tmp_path):
    mz, counts = read_spectrum(next((real_data_directory / "driams/raw").iterdir()))
    weak_counts = np.random.default_rng(0).poisson(20 + counts / 100).astype(float)
    assert write_and_bin(tmp_path / "a.txt", mz, weak_counts, "raw").any()


def test_negative_counts_are_clipped_to_zero(tmp_path):
    mz, counts = simulate_spectrum(0, 0, "DRIAMS-A", "Escherichia coli", 0)
    counts[[70, 9000]] = -1
    np.testing.assert_array_equal(
        write_and_bin(tmp_path / "a.txt", mz, counts, "raw"),
        write_and_bin(tmp_path / "a.txt", mz, counts.clip(0), "raw"),
    )


PEAKS = {9001.5: 400, 3000.2: 100, 4500: 25, 6001: 25, 12000: 100, 25000: 900}


@pytest.mark.parametrize(
    ("head", "row"),
    [("", "{} {}"), ("mass,intensity", "{},{}"), ("m/z\ttime\tIntens.\tSN", "{}\t7\t{}\t3")],
)
def test_peak_list_formats_are_binned(tmp_path, head, row):
    (tmp_path / "a.txt").write_text(
        "\n".join([head, *(row.format(*peak) for peak in PEAKS.items())])
    )
    bins = bin_file(tmp_path / "a.txt", "peaks")
    assert bins.reshape(12, 500).sum(1)[[0, 1, 2, 4, 6]] == pytest.approx([0.2, 0.1, 0.1, 0.4, 0.2])
    assert bins[2300:2400].argmax() == (9001.5 - 2000) // 3 - 2300


def test_peak_list_comma_is_decimal_mark_only_without_points(tmp_path):
    (tmp_path / "a.csv").write_text("mass;intensity\n3000,5;1,200\n")
    assert np.array(read_spectrum(tmp_path / "a.csv", peaks=True)).tolist() == [[3000.5], [1.2]]
    (tmp_path / "a.csv").write_text("mass;intensity\n3000.5;1,200\n")
    with pytest.raises(InputError, match="not a number"):
        read_spectrum(tmp_path / "a.csv", peaks=True)
