"""Formatting of numbers as table cells."""

import math
from collections.abc import Mapping
from typing import Any

from search.reports.html import Cell


def create_count_cell(value: int) -> Cell:
    return Cell(f"{value:,}", value)


def format_percent(fraction: float) -> str:
    return "–" if math.isnan(fraction) else f"{fraction:.1%}"


def create_estimate_cell(value: float, low: float, high: float, sign: str = "") -> Cell:
    if math.isnan(value):
        return Cell("–", value)
    return Cell(f"{value:{sign}z.3f}", value, f"{low:{sign}z.2f} to {high:{sign}z.2f}")


def create_percent_cell(value: float, low: float, high: float) -> Cell:
    if math.isnan(value):
        return Cell("–", value)
    return Cell(format_percent(value), value, f"{100 * low:.1f} to {100 * high:.1f}")


def get_interval(row: Mapping[str, Any], name: str) -> tuple[float, float, float]:
    """Return the columns `name`, `name_low` and `name_high` of `row`; NaN where missing."""
    value, low, high = (row.get(name + suffix, math.nan) for suffix in ("", "_low", "_high"))
    return value, low, high
