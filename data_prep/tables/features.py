"""Reading a table of numeric features in blocks of rows."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from data_prep.errors import InputError, format_truncated_list
from data_prep.tables.columns import ID_NAMES
from data_prep.tables.identifiers import is_identifier
from data_prep.tables.reader import (
    Header,
    convert_to_text,
    ensure_id_column,
    find_column,
    find_header,
    get_source_name,
    normalize_name,
    read_rows,
)

CHUNK_CELL_COUNT = 2_000_000
_MISSING_VALUES = dict.fromkeys(("", "NA", "N/A", "n/a", "#N/A", "null"), "nan")
_BOOLEANS = {"TRUE": "1", "True": "1", "true": "1", "FALSE": "0", "False": "0", "false": "0"}
_REPLACEMENTS = _MISSING_VALUES | _BOOLEANS
_NUMERIC_CELL = re.compile(r"[\W_]*\d[\W\d_eE]*")
"""Also matches malformed numbers such as `<0.5`, so that their column is rejected, not excluded."""
_UNNAMED_COLUMN_PATTERN = r"|Unnamed: \d+|__index_level_\d+__"

Blocks = Iterator[tuple[list[str], np.ndarray]]
"""For each block of rows, the ids and the feature matrix."""


class FeatureTable(NamedTuple):
    names: list[str]
    blocks: Blocks
    identifiers: list[str]
    """The columns that were excluded because they identify a person or a sample."""
    text_columns: list[str]
    """The columns that were excluded because none of their cells is a number."""


def read_features(
    source: Path | pd.DataFrame,
    id_names: Sequence[str] = ID_NAMES,
    identifiers: Collection[str] = (),
    required_names: Sequence[str] | None = None,
    allow_row_numbers: bool = False,
) -> FeatureTable:
    """Open a CSV or Parquet file, or a DataFrame. Rows are read lazily, as `blocks` is consumed.

    Args:
        source: the file or DataFrame.
        id_names: the accepted names of the id column, in order of priority.
        identifiers: columns to exclude, in addition to those named like an identifier.
        required_names: a stored model's features. Exactly these are read, in this order.
        allow_row_numbers: whether a DataFrame without ids may use its row numbers as ids.
    """
    path = get_source_name(source)
    header = None
    if isinstance(source, pd.DataFrame):
        source = ensure_id_column(source, id_names, allow_row_numbers)
        columns = list(source.columns)
    elif source.suffix.lower() == ".parquet":
        columns = _read_parquet_schema(source).names
    else:
        columns = (header := find_header(source, id_names)).names
    id_name = find_column(columns, id_names, path)
    # An unnamed column is a saved row number.
    candidate_names = [
        name
        for name in columns
        if name != id_name and not re.fullmatch(_UNNAMED_COLUMN_PATTERN, name)
    ]
    if required_names is None:
        identifier_keys = set(map(normalize_name, identifiers))
        identifier_columns = {
            name
            for name in candidate_names
            if is_identifier(name) or normalize_name(name) in identifier_keys
        }
        feature_names = [name for name in candidate_names if name not in identifier_columns]
        text_columns = _find_text_columns(source, header, feature_names)
        feature_names = [name for name in feature_names if name not in text_columns]
    elif missing_names := sorted(set(required_names) - set(candidate_names)):
        raise InputError(
            f"'{path}' lacks the model's features {format_truncated_list(missing_names)}."
        )
    else:
        identifier_columns = set()
        feature_names = list(required_names)
        text_columns = set()
    if id_name is None or not feature_names:
        raise InputError(f"'{path}' needs a column named id, and at least one numeric feature.")
    if duplicate_names := [
        name
        for name, count in Counter(candidate_names).items()
        if count > 1 and name in feature_names
    ]:
        raise InputError(
            f"'{path}' has several columns named {format_truncated_list(duplicate_names)}."
        )
    if isinstance(source, pd.DataFrame):
        blocks = _iter_frame_blocks(source, id_name, feature_names)
    elif header:
        blocks = _iter_csv_blocks(path, header, id_name, feature_names)
    else:
        blocks = _iter_parquet_blocks(path, id_name, feature_names)
    return FeatureTable(feature_names, blocks, sorted(identifier_columns), sorted(text_columns))


def convert_array_to_frame(array: np.ndarray, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Convert a samples × features array. Without `names`, the columns are f0, f1 and so on."""
    if array.ndim != 2 or (names is not None and array.shape[1] != len(names)):
        expected_width = "features" if names is None else f"{len(names):,}"
        raise InputError(
            f"The array has the shape {array.shape}, and must be samples × {expected_width}."
        )
    return pd.DataFrame(
        array, columns=names or [f"f{index}" for index in range(array.shape[1])], copy=False
    )


def _find_text_columns(
    source: Path | pd.DataFrame, header: Header | None, names: list[str]
) -> set[str]:
    """Return the columns among `names` in which no cell is a number, such as `Remarks`."""
    if isinstance(source, pd.DataFrame):
        candidates = source.select_dtypes(["object", "string", "category"])
    elif header is None:
        fields = _read_parquet_schema(source)
        text_names = [field.name for field in fields if not _is_numeric_type(field.type)]
        candidates = pq.read_table(source, columns=text_names).to_pandas(ignore_metadata=True)
    else:
        indices = np.flatnonzero(pd.Index(header.names).isin(names)).tolist()
        for _, row in read_rows(source, header):
            indices = [index for index in indices if not _is_numeric_cell(row[index])]
            if not indices:
                break
        return {header.names[index] for index in indices}
    return {
        name
        for name, column in candidates.items()
        if name in names and not any(_is_numeric_cell(str(cell)) for cell in column)
    }


def _is_numeric_cell(cell: str) -> bool:
    return cell in _BOOLEANS or _NUMERIC_CELL.fullmatch(cell) is not None


def _is_numeric_type(arrow_type: pa.DataType) -> bool:
    predicates = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return any(predicate(arrow_type) for predicate in predicates)


def _iter_frame_blocks(frame: pd.DataFrame, id_name: str, names: list[str]) -> Blocks:
    features = frame[names]
    for name, dtype in features.dtypes.items():
        if dtype.kind not in "biuf":
            raise InputError(f"'{get_source_name(frame)}': the column {name} is not numeric.")
    block_row_count = max(1, CHUNK_CELL_COUNT // len(names))
    ids = list(convert_to_text(frame[id_name]))
    for start in range(0, len(frame), block_row_count):
        with np.errstate(over="ignore"):
            block = features.iloc[start : start + block_row_count].to_numpy(
                np.float32, na_value=np.nan
            )
        yield ids[start : start + block_row_count], block


def _read_parquet_schema(path: Path) -> pa.Schema:
    try:
        return pq.read_schema(path)
    except pa.ArrowInvalid as error:
        raise InputError(f"'{path}' is not a Parquet file: {error}") from None


def _iter_parquet_blocks(path: Path, id_name: str, names: list[str]) -> Blocks:
    schema = _read_parquet_schema(path)
    for name in names:
        if not _is_numeric_type(schema.field(name).type):
            raise InputError(f"'{path}': the column {name} is not numeric.")
    with pq.ParquetFile(path) as file:
        for batch in file.iter_batches(max(1, CHUNK_CELL_COUNT // len(names))):
            frame = batch.to_pandas(ignore_metadata=True)
            yield list(convert_to_text(frame[id_name])), frame[names].to_numpy(np.float32)


def _iter_csv_blocks(path: Path, header: Header, id_name: str, names: list[str]) -> Blocks:
    index_by_name = {name: index for index, name in enumerate(header.names)}
    feature_indices = [index_by_name[name] for name in names]
    id_index = header.names.index(id_name)
    rows = read_rows(path, header)
    line_by_mark: dict[str, int] = {}
    while block := dict(islice(rows, max(1, CHUNK_CELL_COUNT // 4 // len(names)))):
        values = []
        for line, row in block.items():
            cells = [_REPLACEMENTS.get(row[index], row[index]) for index in feature_indices]
            if header.separator == ";":
                cells = _convert_decimal_commas(cells, line_by_mark, path, line)
            values.append(_parse_numbers(cells, names, f"'{path}' line {line}"))
        yield [row[id_index] for row in block.values()], np.stack(values)


def _convert_decimal_commas(
    cells: list[str], line_by_mark: dict[str, int], path: Path, line: int
) -> list[str]:
    """Replace decimal commas with points, and raise if the file uses both marks.

    `line_by_mark` is updated with the first line on which each mark occurs.
    """
    text = "".join(cells)
    for mark in ",.":
        if mark in text:
            line_by_mark.setdefault(mark, line)
    if len(line_by_mark) == 2:
        raise InputError(
            f"'{path}' has a comma in a feature on line {line_by_mark[',']} and a point on line "
            f"{line_by_mark['.']}. Use one decimal mark, and no thousands separator."
        )
    return [cell.replace(",", ".") for cell in cells] if "," in text else cells


def _parse_numbers(cells: list[str], names: list[str], location: str) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            return np.array(cells, np.float64).astype(np.float32)
    except ValueError:
        invalid_index = int(
            pd.to_numeric(pd.Series(cells).replace("nan", "0"), "coerce").isna().argmax()
        )
        raise InputError(
            f"{location}: '{cells[invalid_index]}' under {names[invalid_index]} is not a number "
            "like 1234.5."
        ) from None
