"""Reading the cells of an .xlsx file as the text that a CSV would hold."""

import re
import warnings
from datetime import date, datetime, time
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile
from zlib import error as ZlibError

from openpyxl import load_workbook

from data_prep.errors import InputError

Sheet = dict[int, dict[int, str]]
"""Cell text by row number (from 1) and column index (from 0). Empty cells are not stored."""


def read_sheets(path: Path) -> dict[str, Sheet]:
    """Return the visible sheets by title."""
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            sheets = load_workbook(file, read_only=True, data_only=True).worksheets
            return {
                sheet.title: _read_cells(sheet)
                for sheet in sheets
                if sheet.sheet_state == "visible"
            }
    except (BadZipFile, KeyError, ValueError, ParseError, ZlibError) as error:
        raise InputError(f"'{path}' is not an .xlsx workbook: {error}") from None


def _read_cells(sheet: Any) -> Sheet:
    sheet.reset_dimensions()  # Some programs write incorrect dimensions.
    return {
        row_number: {
            column_index: _format_cell(cell)
            for column_index, cell in enumerate(row)
            if cell.value is not None
        }
        for row_number, row in enumerate(sheet.iter_rows(), 1)
        if row
    }


def _format_cell(cell: Any) -> str:
    value = cell.value
    # Excel stores a date as a datetime at midnight. Only the number format distinguishes the two.
    if isinstance(value, datetime) and value.time() == time() and not _has_time_format(cell):
        return value.date().isoformat()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool) and value % 1 == 0:
        # A number formatted as 007 is an id, so its leading zeros are preserved.
        padding_format = cell.number_format if re.fullmatch("0+", cell.number_format) else ""
        return str(int(value)).zfill(len(padding_format))
    return str(value)


def _has_time_format(cell: Any) -> bool:
    return "h" in cell.number_format.lower()
