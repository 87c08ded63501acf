"""Reading instrument files: Bruker directories, mzML, mzXML and text."""

import base64
import re
import zlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from data_prep import Dataset, InputError, prepare_spectra
from data_prep.spectra.binning import bin_file, bin_files
from data_prep.spectra.labels import read_labels
from data_prep.spectra.preprocess import preprocess_spectrum
from data_prep.spectra.readers import read_spectrum
from data_prep.spectra.readers.bruker import find_sample_directory
from tests.data_prep.spectra.bruker import write_bruker
from tests.helpers import write_spectrum

PROFILE_MESSAGES = "^empty$|truncated|not in ascending order|not finite|covers m/z|only .* points"
DAMAGE_MESSAGES = {
    "a.txt": f"{PROFILE_MESSAGES}|no rows of two numbers",
    "a.mzML": f"{PROFILE_MESSAGES}|arrays differ in length",
    "a.mzXML": f"{PROFILE_MESSAGES}|not pairs of m/z and intensity",
    "acqu": f"{PROFILE_MESSAGES}|acqu file .* calibration",
    "a.csv": r"a\.csv",
    "a.xlsx": r"a\.xlsx",
}
"""What the error for each damaged file must state: the defect, or for a table at least its name."""
DETERMINISTIC_SETTINGS = settings(
    derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)


def encode_array(values, dtype, zipped):
    data = values.astype(dtype).tobytes()
    return base64.b64encode(zlib.compress(data) if zipped else data).decode()


def build_mzml(mz, intensity, bits=64, zipped=True, extra_xml=""):
    terms = {32: "MS:1000521", 64: "MS:1000523"}[bits], "MS:1000574" if zipped else "MS:1000576"
    shared_params = "".join(f'<cvParam accession="{term}"/>' for term in terms)
    arrays = "".join(
        f'<binaryDataArray><referenceableParamGroupRef ref="g"/><cvParam accession="{term}"/>'
        f"<binary>{encode_array(values, f'<f{bits // 8}', zipped)}</binary></binaryDataArray>"
        for term, values in (("MS:1000515", intensity), ("MS:1000514", mz))
    )
    group = f'<referenceableParamGroup id="g">{shared_params}</referenceableParamGroup>'
    return f'<mzML xmlns="urn:x">{group}<spectrum>{extra_xml}<scan/>{arrays}</spectrum></mzML>'


def build_mzxml(mz, intensity, bits=64, zipped=True):
    text = encode_array(np.c_[mz, intensity].ravel(), f">f{bits // 8}", zipped)
    attributes = f'precision="{bits}" compressionType="{"zlib" if zipped else "none"}"'
    return f"<mzXML><scan><peaks {attributes}>{text}</peaks></scan></mzXML>"


@DETERMINISTIC_SETTINGS
@given(
    st.sampled_from([build_mzml, build_mzxml]),
    st.sampled_from([32, 64]),
    st.booleans(),
    st.integers(1, 99),
)
def test_xml_round_trip(tmp_path, write, bits, zipped, points):
    columns = np.arange(points) + 2000.5, np.arange(points) * 3.0
    (tmp_path / "a.mzML").write_text(write(*columns, bits, zipped))
    np.testing.assert_array_equal(read_spectrum(tmp_path / "a.mzML"), columns)


@DETERMINISTIC_SETTINGS
@given(
    st.lists(st.tuples(st.integers(1, 10**8), st.integers(0, 10**7)), min_size=2, max_size=20),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), (" ", "."), ("   ", ",")]),
    st.sampled_from(["", "\ufeff", "# spot 1\n", "Export 3\nm/z intensity\n\n"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
)
@example(rows=[(1, 0), (1, 0)], marks=(",", "."), head="# spot 1\n", end="\r")
def test_text_round_trip(tmp_path, rows, marks, head, end):
    values = np.array(rows) / 1000
    lines = [
        marks[0].join(f"{value:.3f}".replace(".", marks[1]) for value in row) for row in values
    ]
    (tmp_path / "a.txt").write_bytes((head + end.join(lines)).encode())
    np.testing.assert_array_equal(np.transpose(read_spectrum(tmp_path / "a.txt")), values)


@DETERMINISTIC_SETTINGS
@given(st.sampled_from(["a.txt", "a.mzML", "a.mzXML", "acqu", "a.csv", "a.xlsx"]), st.data())
def test_corrupt_file_raises_input_error_or_gives_finite_bins(tmp_path_factory, name, data):
    directory = tmp_path_factory.mktemp("damaged")
    fid = write_bruker(directory)
    columns = read_spectrum(fid)
    write_spectrum(directory / "a.txt")
    (directory / "a.mzML").write_text(build_mzml(*columns, zipped=False))
    (directory / "a.mzXML").write_text(build_mzxml(*columns))
    (directory / "a.csv").write_text("id,date,AMK,TZP\na,2024-01-30,R,S\nb,2024-02-28,S,S\n")
    pd.read_csv(directory / "a.csv").to_excel(directory / "a.xlsx")
    content = (directory / name).read_bytes()
    # A workbook's size varies with its timestamp, and a strategy's bounds must not.
    start = data.draw(st.integers(0, 10**7)) % (len(content) + 1)
    suffix = content[start + data.draw(st.integers(0, 9) | st.just(10**9)) :]
    (directory / name).write_bytes(content[:start] + data.draw(st.binary(max_size=4)) + suffix)
    try:
        if name in ("a.csv", "a.xlsx"):
            assert read_labels(directory / name).labels["resistant"].dtype == bool
        else:
            assert np.isfinite(bin_file(fid if name == "acqu" else directory / name, "raw")).all()
    except InputError as error:
        assert re.search(DAMAGE_MESSAGES[name], str(error))


@DETERMINISTIC_SETTINGS
@given(st.integers(0, 999), st.sampled_from([4, 100, 1e4]), st.sampled_from(["driams", "paper"]))
def test_bins_do_not_depend_on_the_gain(seed, gain, recipe):
    mz = np.linspace(1900, 20100, 9000)
    counts = np.random.default_rng(seed).gamma(1, 300, 9000)
    bins = preprocess_spectrum(mz, counts, recipe)
    assert bins.min() >= 0 and (recipe == "driams" or bins.sum() == pytest.approx(1))
    np.testing.assert_allclose(
        preprocess_spectrum(mz, gain * counts, recipe), bins, atol=1e-4 * bins.max()
    )


def test_bruker_calibrations(tmp_path):
    mz, counts = read_spectrum(write_bruker(tmp_path / "a"))
    flight_time = 19590 + 10.5 * np.arange(4000)
    np.testing.assert_allclose(476 + (1e12 / 5.4e6 * mz) ** 0.5 - 0.01 * mz, flight_time)
    np.testing.assert_array_equal(read_spectrum(write_bruker(tmp_path / "b", BYTORDA=1))[1], counts)
    cubic = "<V1.0CTOF2CalibrationConstants 19590 10.5 400 5e6 -0.02 0.0001 3 2 V1.0CTOF2>"
    root = (read_spectrum(write_bruker(tmp_path / "c", NTBCal=cubic))[0] + 3) ** 0.5
    np.testing.assert_allclose(
        np.polyval([0.0001, -0.02, (1e12 / 5e6) ** 0.5, 400], root), flight_time
    )


def test_bruker_directory_variants_give_same_spectrum(tmp_path):
    mz, counts = read_spectrum(write_bruker(tmp_path / "plain"))
    flagged = write_bruker(tmp_path / "flag", HPClUse="yes", HPClOrd=0, HPCStr="<>")
    acqus = write_bruker(tmp_path / "acqus")
    acqus.with_name("acqu").rename(acqus.with_name("acqus"))
    for fid in (flagged, acqus, write_bruker(tmp_path / "longer", TD=4002)):
        np.testing.assert_array_equal(read_spectrum(fid), (mz, counts))
    np.r_[-1, counts[1:]].astype("<i4").tofile(acqus)
    np.testing.assert_array_equal(read_spectrum(acqus)[1], np.r_[0, counts[1:]])


def test_high_precision_calibration_matches_bruker_export(real_data_directory):
    mz, counts = read_spectrum(real_data_directory / "bruker/peptides/fid/0_A20/1/1SRef/fid")
    error = abs(
        mz[counts > 0] - read_spectrum(real_data_directory / "bruker/peptides/mzXML/hpc.mzXML")[0]
    )
    assert np.quantile(error, 0.99) < 3e-4 and error.max() < 0.05


@pytest.mark.parametrize(
    "inner", ["0_G10/1/1SLin", "0_G10/1", "0_G10_1SLin", "spot/1/1SLin", "1SLin", "."]
)
def test_sample_directory_is_found_in_each_layout(tmp_path, inner):
    assert find_sample_directory(tmp_path / "12" / inner / "fid") == tmp_path / "12"


def test_unusable_files_report_their_reason(tmp_path):
    valid_paths = [write_spectrum(tmp_path / f"{index}.txt") for index in range(3)]
    lines = valid_paths[0].read_text().splitlines(keepends=True)
    (tmp_path / "cut.txt").write_text("".join(lines[:-400]))
    columns = read_spectrum(valid_paths[0])
    (tmp_path / "peaks.mzML").write_text(
        build_mzml(*columns, extra_xml='<cvParam accession="MS:1000127"/>')
    )
    (tmp_path / "two.mzML").write_text(f"<run>{build_mzml(*columns) * 2}</run>")
    (tmp_path / "huge.txt").write_text("1 1\n" * 2_000_001)
    reason_by_path = {
        tmp_path / "cut.txt": "truncated at m/z 17",
        write_bruker(tmp_path / "short", TD=5000): "truncated",
        tmp_path / "peaks.mzML": "a peak list",
        tmp_path / "two.mzML": "contains 2 spectra",
        tmp_path / "huge.txt": "2,000,001 points",
    }
    results = list(bin_files([(path, "raw") for path in (*valid_paths, *reason_by_path)], "driams"))
    assert all(isinstance(bins, np.ndarray) for bins in results[:3])
    assert [
        unusable.reason[: len(start)]
        for unusable, start in zip(results[3:], reason_by_path.values(), strict=True)
    ] == [*reason_by_path.values()]


@pytest.mark.parametrize("path", ["fid/0_A20/1/1SRef/fid", "mzXML/hpc.mzXML"])
def test_real_peptide_spectra_are_rejected(real_data_directory, path):
    with pytest.raises(InputError, match=r"less than half of 2-20 kDa"):
        bin_file(real_data_directory / "bruker/peptides" / path, "raw")


def test_single_real_sample_directory_is_prepared(real_data_directory, tmp_path):
    (tmp_path / "labels.csv").write_text("id,TZP\n922145,R\n")
    prepare_spectra(
        real_data_directory / "bruker/922145", tmp_path / "labels.csv", tmp_path / "data"
    )
    assert Dataset(tmp_path / "data").labels.to_numpy().tolist() == [
        ["922145", "Piperacillin-Tazobactam", True]
    ]
