"""Reading a spectrum file of any supported format."""

from pathlib import Path

import numpy as np

from data_prep.errors import InputError
from data_prep.spectra.readers.bruker import read_bruker
from data_prep.spectra.readers.mzml import read_xml
from data_prep.spectra.readers.text import read_columns, read_peak_table

MAX_POINTS = 2_000_000
MAX_BYTES = 200_000_000


def read_spectrum(path: Path, peaks: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Read the m/z values and intensities of a profile spectrum, or of a peak list."""
    if (byte_count := path.stat().st_size) == 0:
        raise InputError("empty")
    if byte_count > MAX_BYTES:
        raise InputError(f"larger than {MAX_BYTES // 10**6} MB, the limit for one spectrum")
    if path.name == "fid":
        mz, intensity = read_bruker(path)
    elif path.suffix.lower() in (".mzml", ".mzxml"):
        mz, intensity = read_xml(path, peaks)
    else:
        mz, intensity = read_peak_table(path) if peaks else read_columns(path)
    if len(mz) > MAX_POINTS:
        raise InputError(f"{len(mz):,} points, and the limit is {MAX_POINTS:,}")
    return mz, intensity
