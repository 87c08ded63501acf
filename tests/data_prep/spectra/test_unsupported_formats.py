import pandas as pd
import pytest

from data_prep import InputError, prepare_spectra
from tests.helpers import write_spectrum

LABELS = pd.DataFrame({"id": ["s0", "s1", "s2"], "Meropenem": ["R", "S", "R"]})


@pytest.mark.parametrize("suffix", [".zip", ".txt.gz", ".msd"])
def test_unsupported_formats_are_reported(tmp_path, suffix):
    directory = tmp_path / "spectra"
    directory.mkdir()
    for name in LABELS["id"]:
        (directory / f"{name}{suffix}").write_bytes(b"content")
    expected = f"unsupported formats: .{suffix.rpartition('.')[2]} (3)"
    with pytest.raises(InputError) as error:
        prepare_spectra(directory, LABELS, tmp_path / "data")
    assert expected in str(error.value)
    assert "--id-pattern" not in str(error.value)

    (directory / "README.txt").write_text("Exported in March.")
    with pytest.raises(InputError) as error:
        prepare_spectra(directory, LABELS, tmp_path / "data")
    assert expected in str(error.value)

    write_spectrum(directory / "s0.txt")
    assert expected in " ".join(prepare_spectra(directory, LABELS, tmp_path / "data").notes)
