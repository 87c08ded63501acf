"""Reading one spectrum from mzML or mzXML."""

import base64
import zlib
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from data_prep.errors import InputError

MAX_ARRAY_BYTES = 100_000_000
# Accessions of the PSI-MS vocabulary.
_MZ = "MS:1000514"
_INTENSITY = "MS:1000515"
_CENTROID = "MS:1000127"
_ZLIB = "MS:1000574"
_UNCOMPRESSED = "MS:1000576"
_DTYPE_BY_ACCESSION = {
    "MS:1000521": "<f4",
    "MS:1000523": "<f8",
    "MS:1000519": "<i4",
    "MS:1000522": "<i8",
}


def read_xml(path: Path, peaks: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Read the file's only spectrum. A centroided spectrum is accepted only as a peak list."""
    try:
        root = ElementTree.parse(path).getroot()
        spectra = root.findall(".//{*}spectrum") or root.findall(".//{*}scan")
        if len(spectra) != 1:
            raise InputError(f"contains {len(spectra):,} spectra. Export one spectrum per file")
        if not peaks and _is_centroided(root, spectra[0]):
            raise InputError("a peak list (centroided): use --stage peaks")
        is_mzml = spectra[0].tag.endswith("spectrum")
        mz, intensity = _parse_mzml(root, spectra[0]) if is_mzml else _parse_mzxml(spectra[0])
    except InputError:
        raise
    except (ElementTree.ParseError, zlib.error, ValueError, LookupError) as error:
        raise InputError(f"truncated, or not mzML or mzXML ({error})") from None
    if len(mz) != len(intensity):
        raise InputError("its m/z and intensity arrays differ in length")
    return mz.astype(np.float64), intensity.astype(np.float64)


def _collect_accessions(root: Element, element: Element) -> set[str | None]:
    """The accessions that describe an mzML element, with those of the groups that it refers to."""
    groups = {group.get("id"): group for group in root.iterfind(".//{*}referenceableParamGroup")}
    referenced_groups = (
        groups[ref.get("ref")] for ref in element.iterfind("{*}referenceableParamGroupRef")
    )
    return {
        cv_param.get("accession")
        for node in (element, *referenced_groups)
        for cv_param in node.iterfind("{*}cvParam")
    }


def _is_centroided(root: Element, spectrum: Element) -> bool:
    return spectrum.get("centroided") in ("1", "true") or _CENTROID in _collect_accessions(
        root, spectrum
    )


def _parse_mzml(root: Element, spectrum: Element) -> tuple[np.ndarray, np.ndarray]:
    arrays = {}
    for array in spectrum.iterfind(".//{*}binaryDataArray"):
        accessions = _collect_accessions(root, array)
        for name in accessions & {_MZ, _INTENSITY}:
            dtypes = [dtype for term, dtype in _DTYPE_BY_ACCESSION.items() if term in accessions]
            # Numpress can be combined with zlib, under an accession of the same series.
            is_numpress = any(
                term and term.startswith(("MS:100231", "MS:100274")) for term in accessions
            )
            if is_numpress or not dtypes or not accessions & {_ZLIB, _UNCOMPRESSED}:
                raise InputError(
                    "its arrays use an unsupported compression. Export it without Numpress"
                )
            arrays[name] = _decode_array(
                array.findtext("{*}binary"), _ZLIB in accessions, dtypes[0]
            )
    return arrays[_MZ], arrays[_INTENSITY]


def _parse_mzxml(scan: Element) -> tuple[np.ndarray, np.ndarray]:
    peaks = scan.findall("{*}peaks")[0]
    if peaks.get("contentType", peaks.get("pairOrder", "m/z-int")) != "m/z-int":
        raise InputError("its peaks are not pairs of m/z and intensity")
    dtype = {"32": ">f4", "64": ">f8"}[peaks.get("precision", "32")]
    pairs = _decode_array(peaks.text, peaks.get("compressionType") == "zlib", dtype)
    return pairs[0::2], pairs[1::2]


def _decode_array(text: str | None, is_compressed: bool, dtype: str) -> np.ndarray:
    data = base64.b64decode(text or "")
    if is_compressed:
        decompressor = zlib.decompressobj()
        data = decompressor.decompress(data, MAX_ARRAY_BYTES)
        if not decompressor.eof:
            raise InputError("its arrays are truncated or exceed the size limit")
    return np.frombuffer(data, dtype)
