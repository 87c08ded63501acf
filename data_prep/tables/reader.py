"""Reading tables with any common separator, title rows above the header, and blank rows."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

import pandas as pd

from data_prep.errors import InputError, format_truncated_list
from data_prep.tables.encoding import detect_encoding

_PADDING_CHARACTERS = " \t\r\n\0\u200b\ufeff"
MAX_HEADER_LINE = 50
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")


class NoHeaderError(InputError):
    """No row of a table has any of the expected column names."""


def normalize_name(name: str) -> str:
    """Return `name` casefolded, without whitespace or punctuation."""
    return re.sub(r"[\W_]", "", normalize_cell(name).casefold())


def normalize_cell(cell: str) -> str:
    """Strip the padding of `cell`, and normalise its accents and spaces (Unicode NFKC)."""
    return (cell if cell.isascii() else unicodedata.normalize("NFKC", cell)).strip(
        _PADDING_CHARACTERS
    )


@dataclass(frozen=True)
class Header:
    line: int
    names: list[str]
    previous_row: list[str]
    """The cells of the row above the header, which may be a title or the upper header row."""
    separator: str = ""
    quote: str = '"'
    encoding: str = ""


def read_table(path: Path, header_names: Collection[str]) -> pd.DataFrame:
    """Read a CSV, .xlsx or Parquet table as stripped text, indexed by line number.

    The header is the first row that contains one of `header_names`. Column names may repeat.
    """
    return read_with_header(path, header_names)[0]


def read_with_header(
    source: Path | pd.DataFrame, header_names: Collection[str]
) -> tuple[pd.DataFrame, Header]:
    """Like `read_table`, but also return the header. A DataFrame's rows are numbered from 1."""
    if isinstance(source, pd.DataFrame) or source.suffix.lower() == ".parquet":
        is_frame = isinstance(source, pd.DataFrame)
        typed_table = (
            ensure_id_column(source, header_names)
            if is_frame
            else _read_parquet(source, header_names)
        )
        table = typed_table.apply(convert_to_text).set_axis(range(1, len(typed_table) + 1))
        return table, Header(0, list(table.columns), [])
    suffix = source.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError(f"'{source}' has an unsupported format. Save it as .xlsx or CSV.")
    if suffix in (".xlsx", ".xlsm"):
        header, rows = _read_workbook(source, header_names)
    else:
        header = find_header(source, header_names)
        rows = dict(read_rows(source, header))
    return pd.DataFrame(list(rows.values()), list(rows), header.names, dtype=object), header


def get_source_name(source: Path | pd.DataFrame) -> Path:
    """Return the name by which error messages refer to `source`."""
    return Path("DataFrame") if isinstance(source, pd.DataFrame) else source


def ensure_id_column(
    frame: pd.DataFrame, id_names: Collection[str], allow_row_numbers: bool = False
) -> pd.DataFrame:
    """Return `frame` with string column names. If it has no id column, its index becomes one.

    Row numbers could match another table's ids by accident, so they require `allow_row_numbers`.
    """
    frame = frame.rename(columns=str)
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    names = [*frame.columns, *map(str, levels)]
    if find_column(names, id_names, get_source_name(frame)):
        return frame.reset_index(levels).rename(columns=str) if levels else frame
    has_row_number_index = frame.index.name is None and frame.index.dtype.kind in "iu"
    if (
        frame.index.nlevels > 1
        or "id" not in id_names
        or (has_row_number_index and not allow_row_numbers)
    ):
        raise InputError("A DataFrame has no ids. Give it an id column, or name its index id.")
    return frame.reset_index(names="id")


def find_header(path: Path, header_names: Collection[str]) -> Header:
    """Find the first line of a text table that has several cells, one of them in `header_names`."""
    encoding = detect_encoding(path)
    previous_line = ""
    with _open_text(path, encoding) as file:
        for line_number, line in enumerate(islice(file, MAX_HEADER_LINE), 1):
            line = line.removeprefix("\ufeff")
            quote = "'" if re.match(r"'[^']+'[,;\t]", line) else '"'  # MicroScan writes 'Sample'.
            for separator in sorted(",;\t|", key=line.count, reverse=True):
                with suppress(csv.Error):
                    names = _split_line(line, separator, quote)
                    if _is_header(names, header_names):
                        previous_row = _split_line(previous_line, separator, quote)
                        return Header(line_number, names, previous_row, separator, quote, encoding)
            previous_line = line
    raise _create_no_header_error(path, header_names)


def read_rows(path: Path, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line number and cells, skipping blanks, comments and repeated headers."""
    with _open_text(path, header.encoding) as file:
        reader = csv.reader(
            islice(file, header.line, None),
            delimiter=header.separator,
            quotechar=header.quote,
            skipinitialspace=True,
        )
        try:
            for row in reader:
                cells = [*map(normalize_cell, row)]
                line = header.line + reader.line_num
                if _is_data_row(cells, header):
                    yield line, _fit_to_header(cells, header, path, line)
        except csv.Error as error:
            raise InputError(f"'{path}' line {header.line + reader.line_num}: {error}.") from None


def find_column(names: Collection[str], choices: Collection[str], path: Path) -> str | None:
    """Return the entry of `names` that matches the earliest of `choices`, after normalisation."""
    keys = [normalize_name(name) for name in names]
    for choice in map(normalize_name, choices):
        matches = [name for name, key in zip(names, keys, strict=True) if key == choice]
        if len(matches) > 1:
            raise InputError(
                f"'{path}' has the column {matches[0]} twice: {format_truncated_list(matches)}."
            )
        if matches:
            return matches[0]
    return None


def raise_for_invalid_cells(
    path: Path, cells: pd.Series, is_invalid: pd.Series, reason: str
) -> None:
    """Raise for the first invalid cell, naming its line number (the index) and its text."""
    if is_invalid.any():
        first_index = is_invalid.to_numpy().argmax()
        suffix = (
            f" {is_invalid.sum() - 1:,} more have the same error." if is_invalid.sum() > 1 else ""
        )
        raise InputError(
            f"'{path}' line {cells.index[first_index]}: "
            f"'{cells.iloc[first_index]}' {reason}{suffix}"
        )


def convert_to_text(column: pd.Series) -> pd.Series:
    """Format typed values as CSV text. In an integer column with missing values, 1.0 becomes 1."""
    return column.convert_dtypes().astype("string").fillna("").map(normalize_cell).astype(object)


@contextmanager
def _open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        with path.open(encoding=encoding, newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(f"'{path}' mixes text encodings. Save it as UTF-8.") from None


def _split_line(line: str, separator: str, quote: str) -> list[str]:
    reader = csv.reader([line], delimiter=separator, quotechar=quote, skipinitialspace=True)
    return [*map(normalize_cell, next(reader, []))]


def _is_header(cells: Collection[str], header_names: Collection[str]) -> bool:
    return sum(map(bool, cells)) > 1 and not set(map(normalize_name, header_names)).isdisjoint(
        map(normalize_name, cells)
    )


def _create_no_header_error(path: Path, header_names: Collection[str]) -> NoHeaderError:
    names = " or ".join(islice(header_names, 4))
    return NoHeaderError(f"'{path}' has no header row with a column named {names}.")


def _is_data_row(cells: list[str], header: Header) -> bool:
    if not any(cells) or cells == header.names:
        return False
    if not cells[0].startswith("#"):
        return True
    # An id may start with #. Unlike a comment, its row has all its cells.
    return len(cells) == len(header.names) and any(cells[1:]) and cells[0][1:2] != " "


def _fit_to_header(cells: list[str], header: Header, path: Path, line: int) -> list[str]:
    column_count = len(header.names)
    if len(cells) == column_count:
        return cells
    if any(cells[column_count:]) or any(header.names[len(cells) :]):
        raise InputError(
            f"'{path}' line {line} has {len(cells)} cells, and the header has {column_count}."
        )
    return cells[:column_count] + [""] * (column_count - len(cells))


def _read_workbook(
    path: Path, header_names: Collection[str]
) -> tuple[Header, dict[int, list[str]]]:
    from data_prep.tables.excel import read_sheets

    tables = {}
    for title, sheet in read_sheets(path).items():
        candidate_lines = range(1, MAX_HEADER_LINE + 1)
        header_line = next(
            (
                row_number
                for row_number in candidate_lines
                if _is_header(sheet.get(row_number, {}).values(), header_names)
            ),
            None,
        )
        if header_line is None:
            continue
        # Only columns that have a heading are read, so a distant stray cell uses no memory.
        column_indices = sorted({*sheet[header_line], *sheet.get(header_line + 1, ())})
        rows = {
            row_number: [normalize_cell(row.get(index, "")) for index in column_indices]
            for row_number, row in sheet.items()
            if row
        }
        header = Header(header_line, rows[header_line], rows.get(header_line - 1, []))
        tables[title] = (
            header,
            {
                row_number: cells
                for row_number, cells in rows.items()
                if row_number > header_line and _is_data_row(cells, header)
            },
        )
    if len(tables) > 1:
        raise InputError(
            f"'{path}' has a table on each of "
            f"{format_truncated_list(tables)}. Put them on one sheet."
        )
    if not tables:
        raise _create_no_header_error(path, header_names)
    return next(iter(tables.values()))


def _read_parquet(path: Path, header_names: Collection[str]) -> pd.DataFrame:
    try:
        table = pd.read_parquet(path)
    except ValueError as error:
        raise InputError(f"'{path}' is not a Parquet file: {error}") from None
    table = table.reset_index(drop=table.index.name is None).rename(columns=str)
    if find_column(table.columns, header_names, path) is None:
        raise _create_no_header_error(path, header_names)
    return table
