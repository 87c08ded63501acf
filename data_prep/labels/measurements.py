"""Validating a column's numbers, and deciding whether they are MICs or zone sizes."""

from collections.abc import Callable

import pandas as pd

_AMBIGUOUS_MICS = {6, 8, 10, 12, 16, 20, 24, 32, 40, 48}
"""The values of dilution series and gradient strips that can also be zone sizes in mm."""
_DECIMAL_SERIES_MICS = {25, 50}
"""From the older series 100, 50, 25, 12.5. Accepted only where the heading says MIC."""
_MIN_ZONE_MM = 5

type RejectCallback = Callable[[pd.Series, str], None]
"""Raises for the first cell in a mask of the column's distinct cells, with the given reason."""


def check_decimal_marks(cells: pd.DataFrame, reject: RejectCallback) -> None:
    """Reject a number such as `2,000` unless its mark is the column's decimal mark."""
    marks = set(cells["decimal_mark"][~cells["may_be_grouped"]]) - {""} or {"."}
    is_ambiguous = cells["may_be_grouped"] & (
        cells["decimal_mark"].map(lambda mark: {mark} != marks)
    )
    reject(
        is_ambiguous,
        "has either a decimal mark or a thousands separator. Write it without thousands "
        "separators or trailing zeros.",
    )


def resolve_methods(cells: pd.DataFrame, heading_method: str, reject: RejectCallback) -> pd.Series:
    """Infer `mic` or `zone` for each measurement: from its unit, the heading, or all the values."""
    values = cells["value"]
    has_no_unit = cells["method"] == ""
    may_be_zone = values.between(6, 60) & (values % 1 == 0)
    is_zone = has_no_unit & may_be_zone & ~values.isin(_AMBIGUOUS_MICS)
    default_method = heading_method
    if heading_method == "mic":
        reject(
            is_zone & ~values.isin(_DECIMAL_SERIES_MICS),
            "is on no dilution scale and may be a zone size. Give its unit (mg/L or mm).",
        )
    elif heading_method != "zone":
        has_mics = (has_no_unit & ~may_be_zone & (values > 0)).any()
        has_mics |= values[has_no_unit].isin([8, 16, 32]).all()
        default_method = "zone" if is_zone.any() else "mic"
        # A row without a unit among zone sizes is not known to be an MIC.
        is_mixed = default_method == "mic" and (cells["method"] == "zone").any()
        if is_zone.any() == has_mics or is_mixed:
            reject(
                has_no_unit & may_be_zone,
                "is among numbers that could be MICs or zone sizes. Add MIC or zone to the "
                "heading, or give the unit (mg/L or mm) in the cell or in a unit column.",
            )
    methods = cells["method"].mask(has_no_unit, default_method)
    reject((methods == "mic") & ~values.between(1e-6, 1e6), "is no MIC.")
    reject(
        (methods == "zone") & (values != 0) & ~values.between(_MIN_ZONE_MM, 100),
        "is not a valid zone size in mm.",
    )
    return methods
