"""The table of species-drug pairs, and the error rates of their calls."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from amr_models.metrics.breakdown import compute_rates
from amr_models.metrics.calls import (
    NO_CALLS_WARNING,
    PAIR_COLUMNS,
    UNKNOWN_SPOT_COUNT,
    UNKNOWN_SPOT_COUNT_WARNING,
    compute_min_calibration_size,
)
from amr_models.metrics.predictions import UNKNOWN_SPECIES
from amr_models.metrics.small_groups import MIN_GROUP_SIZE, OTHER
from data_prep.errors import format_truncated_list
from search.reports.cells import (
    create_count_cell,
    create_estimate_cell,
    create_percent_cell,
    format_percent,
    get_interval,
)
from search.reports.html import Block, Cell, CollapsibleBlock, Table

TITLE = "Species-drug pairs"
PREVIEW_ROW_COUNT = 12
CALL_COLUMNS = ["very major errors", "major errors", "uncertain"]
LEGEND = (
    "Tested and resistant count isolates. A very major error calls a resistant isolate S, and a "
    "major error calls a susceptible one R. The small figures are 95% intervals. Pairs with "
    f"fewer than {MIN_GROUP_SIZE} patients are pooled as {OTHER}, or left out if that is as small."
)


def format_pair_name(species: str, drug: str) -> str:
    return drug if species in (UNKNOWN_SPECIES, OTHER) else f"{species} + {drug}"


def build_pair_blocks(pairs: pd.DataFrame) -> list[Block]:
    """`pairs` is a table of per-pair metrics, with one row per species-drug pair."""
    if "very_major" not in pairs:
        return [LEGEND, format_pair_table(pairs)]
    rows = [
        (
            format_row_name(row),
            *(create_percent_cell(*get_interval(row, column)) for column in ("ppv", "npv")),
            *_create_threshold_cells(row),
        )
        for row in pairs.dropna(subset="s_below").to_dict("records")
    ]
    columns = ["pair", "resistant, of those called R", "susceptible, of those called S"]
    threshold_table = Table([*columns, "S below", "R above"], rows)
    legend = (
        f"{LEGEND} A pair with too few validation patients of one class never gets the call that "
        "could be wrong for them. The last column says how many more it needs. A search with "
        "folds=5 validates on all its training patients."
    )
    return [
        legend,
        format_pair_table(pairs),
        CollapsibleBlock("Predictive values and thresholds", [threshold_table]),
    ]


def format_pair_table(pairs: pd.DataFrame) -> Table:
    """Return a row per pair or, if `pairs` has the column `model`, per pair and model."""
    has_calls = "very_major" in pairs
    has_models = "model" in pairs
    columns = ["pair", "model"] if has_models else ["pair"]
    columns += ["tested", "resistant", "ROC-AUC"]
    if "difference" in pairs:
        columns.append("difference")
    columns.append("average precision")
    if has_calls:
        columns += [*CALL_COLUMNS, "patients needed"]
    rows = []
    for row in pairs.to_dict("records"):
        cells: list[object] = (
            [format_row_name(row), row["model"]] if has_models else [format_row_name(row)]
        )
        cells += [create_count_cell(row["tested"]), create_count_cell(row["resistant"])]
        cells.append(create_estimate_cell(*get_interval(row, "roc_auc")))
        if "difference" in row:
            cells.append(create_estimate_cell(*get_interval(row, "difference"), "+"))
        cells.append(create_estimate_cell(*get_interval(row, "average_precision")))
        rows.append(
            [*cells, *create_call_cells(row), _create_patients_needed_cell(row)]
            if has_calls
            else cells
        )
    return Table(columns, rows, data=pairs)


def format_preview(pairs: pd.DataFrame) -> list[list[str]]:
    """Return the header and the first `PREVIEW_ROW_COUNT` rows as text, without intervals."""
    table = format_pair_table(pairs.head(PREVIEW_ROW_COUNT))
    rows = [
        [cell.text if isinstance(cell, Cell) else str(cell) for cell in row] for row in table.rows
    ]
    column_stop = -1 if "very_major" in pairs else None
    return [[*row[:column_stop]] for row in (table.columns, *rows)]


def create_call_cells(row: Mapping[str, Any]) -> list[Cell]:
    cells = {
        column: create_percent_cell(*get_interval(row, column))
        for column in ("very_major", "major", "uncertain")
    }
    if row.get("s_below") == 0 and math.isnan(cells["very_major"].order):
        cells["very_major"] = Cell("never S", math.nan)
    if row.get("r_above") == 1 and math.isnan(cells["major"].order):
        cells["major"] = Cell("never R", math.nan)
    return [
        cell._replace(is_alarming=row.get(f"{column}_exceeded") is True)
        for column, cell in cells.items()
    ]


def format_row_name(row: Mapping[str, Any]) -> str:
    return format_pair_name(row["species"], row["drug"])


def summarize_calls(results: pd.DataFrame) -> str:
    """Describe the error limits of the calls, and the observed error rates."""
    if "call" not in results or not results["val_resistant"].any():
        return NO_CALLS_WARNING
    max_very_major = results["max_very_major"].max()
    max_major = results["max_major"].max()
    can_call_s = results["s_below"] > 0
    can_call_r = results["r_above"] < 1
    callable_pair_count = len(results.loc[can_call_s, PAIR_COLUMNS].drop_duplicates())
    pair_count = results.groupby(PAIR_COLUMNS).ngroups
    availability = f"which {callable_pair_count:,} of the {pair_count:,} pairs have"
    if pair_count == 1:
        availability = f"and there are {results['val_resistant'].min():,}"
    text = (
        f"Calls are set to keep very major errors within {100 * max_very_major:g}% and major "
        f"errors within {100 * max_major:g}% for each pair. Calling S needs "
        f"{compute_min_calibration_size(max_very_major)} "
        f"resistant validation patients, {availability}."
    )
    if (results["spot_count"] == UNKNOWN_SPOT_COUNT).any():
        text = UNKNOWN_SPOT_COUNT_WARNING
    rate_texts = []
    resistant = results["resistant"]
    for error, row_mask in (
        ("very_major", can_call_s & resistant),
        ("major", can_call_r & ~resistant),
    ):
        if row_mask.any():
            pooled_rates = compute_rates(results[row_mask].assign(all=0), ["all"]).iloc[0]
            rate_texts.append(
                f"{create_percent_cell(*get_interval(pooled_rates, error))} "
                f"{error.replace('_', ' ')} errors"
            )
    if rate_texts:
        prefix = "Pooled over the pairs that can get each call," if pair_count > 1 else "Here"
        text += f" {prefix} there were {' and '.join(rate_texts)}."
    text += (
        f" Of all results, {format_percent((results['call'] == 'uncertain').mean())} are uncertain."
    )
    return text


def format_error_rate_warnings(pairs: pd.DataFrame) -> list[str]:
    """Return a warning for each error type that significantly exceeds its limit."""
    warnings = []
    for error, error_label in (("very_major", "Very major"), ("major", "Major")):
        if error in pairs and len(exceeding_pairs := pairs[pairs[f"{error}_exceeded"].eq(True)]):
            pair_names = [format_row_name(row) for row in exceeding_pairs.to_dict("records")]
            warnings.append(
                f"{error_label} errors are significantly above their limit for "
                f"{format_truncated_list(pair_names, 4)}. These data differ "
                "from the validation data, so the stated risk does not hold here."
            )
    return warnings


def _create_patients_needed_cell(row: Mapping[str, Any]) -> Cell:
    missing_counts = {
        class_name: row[f"more_{class_name}_needed"] for class_name in ("resistant", "susceptible")
    }
    first, *others = [
        f"{patient_count:.0f} {class_name}"
        for class_name, patient_count in missing_counts.items()
        if patient_count > 0
    ] or ["–"]
    return Cell(first, missing_counts["resistant"], "".join(f"and {other}" for other in others))


def _create_threshold_cells(row: Mapping[str, Any]) -> list[Cell]:
    cells = []
    for column, disabled_value in (("s_below", 0), ("r_above", 1)):
        threshold = row[column]
        if threshold == disabled_value:
            cells.append(Cell("never", threshold))
            continue
        detail = ""
        if row["spot_count"] > 1:
            detail = f"{row[f'mean_{column}']:.3f} for the mean of {row['spot_count']:.0f} spots"
        cells.append(Cell(f"{threshold:.3f}", threshold, detail))
    return cells
