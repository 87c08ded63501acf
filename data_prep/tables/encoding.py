"""Detecting a text file's encoding, among those that spreadsheets write."""

from pathlib import Path

from data_prep.errors import InputError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SAMPLE_BYTES = 2**25
"""A feature table can be larger than memory, so only this many bytes are inspected."""


def detect_encoding(path: Path) -> str:
    from charset_normalizer import from_bytes

    with path.open("rb") as file:
        sample = file.read(SAMPLE_BYTES)
    if len(sample) == SAMPLE_BYTES:
        sample = sample.rpartition(b"\n")[0]
    # The library's ranking assumes natural language, so it is ignored. Choose the strictest valid
    # encoding: any byte sequence decodes as Windows-1252, and few decode as UTF-8.
    matches = from_bytes(sample, cp_isolation=ENCODINGS, threshold=100)
    if not matches:
        raise InputError(f"'{path}' is not text in UTF-8, UTF-16 or Windows-1252.")
    return min((match.encoding for match in matches), key=ENCODINGS.index)
