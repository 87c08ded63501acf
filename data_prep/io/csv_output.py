"""Writing tables as CSV that is safe to open in a spreadsheet."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from data_prep.io.atomic import write_atomic

if TYPE_CHECKING:
    import pandas as pd


def format_csv(table: "pd.DataFrame") -> str:
    """Format `table` as CSV, escaping text that a spreadsheet would evaluate as a formula."""
    import pyarrow as pa
    from pyarrow import compute

    def format_cell(cell: object) -> str:
        text = str(cell)
        if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")):
            text = f"'{text}"
        return '"' + text.replace('"', '""') + '"' if re.search('[",\r\n]', text) else text

    def format_column(column: "pd.Series") -> pa.Array:
        """Predictions have millions of rows, so each distinct value is formatted once."""
        if column.dtype.kind == "f":
            return pa.array(column).cast(pa.large_string()).fill_null("")
        codes, values = column.factorize()
        texts = pa.array(["", *map(format_cell, values)], pa.large_string())
        return texts.take(codes + 1)

    columns = [format_column(column) for _, column in table.items()]
    comma = pa.scalar(",", pa.large_string())
    rows = compute.binary_join_element_wise(*columns, comma).to_pylist() if columns else []
    return "\n".join([",".join(map(format_cell, table.columns)), *rows, ""])


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    write_atomic(path, format_csv(table))
