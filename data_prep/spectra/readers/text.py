"""Reading one spectrum from two-column text."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path

import numpy as np
import pyarrow as pa

from data_prep.errors import InputError

HEADER_BYTES = 16_384

_NUMBER = rb"[-+]?(?:(?:\d+(?:%b\d*)?|%b\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf))"
_LAYOUTS = [
    (
        decimal_mark,
        re.compile(
            rb'^[ \t"]*%b"?( *[%b] *|[ \t]+)"?%b[ \t",;]*\r?$' % (number, delimiters, number), re.M
        ),
    )
    for decimal_mark, delimiters, number in (
        (".", rb",;|", _NUMBER % (rb"\.", rb"\.")),
        (",", rb";|", _NUMBER % (b",", b",")),
    )
]
_MASS_NAMES = ("m/z", "mass")
_INTENSITY_NAMES = ("intensity", "intens", "height")
_BARE_CARRIAGE_RETURN = re.compile(rb"\r[^\n]")
_COMMENT_OR_QUOTE = re.compile(rb'^[ \t]*#.*$|"', re.M)


def read_columns(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Read two numeric columns, skipping leading comment, title and header lines."""
    text = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    if text.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        text = text.decode("utf-16", "replace").encode()
    if _BARE_CARRIAGE_RETURN.search(text[-HEADER_BYTES:]):
        text = text.replace(b"\r", b"\n")
    first_row = None
    decimal_mark = "."
    for candidate, layout in _LAYOUTS:
        if row := layout.search(text, 0, first_row.start() if first_row else HEADER_BYTES):
            first_row = row
            decimal_mark = candidate
    if first_row is None:
        raise InputError("contains no rows of two numbers")
    delimiter = first_row[1].strip() or first_row[1][:1]
    body = text[first_row.start() :].replace(b"\r", b"").rstrip()
    header = text[: first_row.start()]
    # The first row may contain only integers, which do not reveal the decimal mark.
    if decimal_mark == "," or (delimiter != b"," and re.search(rb",\d", body[:HEADER_BYTES])):
        # Swap rather than replace, so that a point among decimal commas is rejected: it may be a
        # thousands separator.
        header, body = (part.translate(bytes.maketrans(b",.", b".,")) for part in (header, body))
    try:
        return _parse_columns(body, delimiter)
    except ValueError:
        # Normalizing is several times slower than parsing, so it is only a fallback.
        header_lines = set(header.splitlines())  # Some exporters repeat the header.
        body = b"\n".join(line for line in body.splitlines() if line not in header_lines)
        lines = _COMMENT_OR_QUOTE.sub(b"", body).replace(delimiter, b" ").splitlines()
        normalized_body = b"\n".join(filter(None, (b" ".join(line.split()) for line in lines)))
    try:
        return _parse_columns(normalized_body, b" ")
    except ValueError as error:
        raise InputError(f"truncated, or not two numbers in each row ({error})") from None


def read_peak_table(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Read a peak list: two columns, or a wider table with named mass and intensity columns."""
    # Imported lazily: it loads pandas, which workers that read profile spectra do not need.
    from data_prep.tables.reader import NoHeaderError, find_column, read_table

    try:
        table = read_table(path, _MASS_NAMES)
    except NoHeaderError:
        return read_columns(path)
    names = [
        find_column(table.columns, choices, path) for choices in (_MASS_NAMES, _INTENSITY_NAMES)
    ]
    if None in names:
        return read_columns(path)
    cells = table[names].to_numpy(str)
    # If any cell has a decimal point, a comma may be a thousands separator.
    if (np.strings.find(cells, ".") < 0).all() and cells.size:
        cells = np.strings.replace(cells, ",", ".")
    try:
        mz, intensity = cells.astype(float).T
    except ValueError as error:
        raise InputError(f"a mass or an intensity is not a number ({error})") from None
    return mz, intensity


def _parse_columns(body: bytes, delimiter: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Locate cells with NumPy, several times faster than a CSV reader; convert them with Arrow."""
    text = np.frombuffer(body, np.uint8)
    separator_offsets = np.flatnonzero((text == delimiter[0]) | (text == ord("\n")))
    if (
        text[separator_offsets].tobytes()
        != (delimiter + b"\n") * (len(separator_offsets) // 2) + delimiter
    ):
        raise ValueError("the rows differ in length")
    # The separators become null elements between the cells, so the text is not copied.
    offsets = np.zeros(2 * len(separator_offsets) + 2, np.int32)
    offsets[1:-1:2] = separator_offsets
    offsets[2::2] = separator_offsets + 1
    offsets[-1] = len(text)
    buffers = b"\x55" * (len(offsets) // 8 + 1), offsets, body
    cells = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [*map(pa.py_buffer, buffers)])
    numbers = np.frombuffer(cells.cast(pa.float64()).buffers()[1], np.float64, len(cells))
    return numbers[0::4].copy(), numbers[2::4].copy()
