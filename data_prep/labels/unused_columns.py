"""Rejecting unused columns whose omission would change the labels or the split."""

from collections.abc import Collection

import pandas as pd

from data_prep.errors import InputError
from data_prep.labels.cells import UNTESTED_WORDS, R, S, parse_cell
from data_prep.labels.qualifiers import QUALIFIER_PARSERS
from data_prep.splits import mask_placeholder_ids
from data_prep.tables.columns import RoleTable
from data_prep.tables.patients import may_identify_patient

MIN_MATCHING_FRACTION = 0.8
_DESCRIPTION_BY_ROLE = {
    "patient": "may identify patients, who must not cross the split",
    "sign": "holds the signs of measurements",
    "unit": "holds the units of measurements",
    "method": "holds test methods, which separate MICs from zone sizes",
    "expert": "holds further R and S calls",
}


def check_unused_columns(
    table: RoleTable,
    unused_names: Collection[str],
    explicit_roles: Collection[str],
    has_breakpoints: bool,
) -> None:
    """Raise for the first unused column that looks like a patient, sign, unit, method or call.

    Args:
        table: the label table.
        unused_names: the names of the columns that have no role and give no results.
        explicit_roles: the roles that the user assigned or disabled.
        has_breakpoints: whether measurements are interpreted, so that qualifiers affect labels.
    """
    is_long = "drug" in table.roles
    for name, cells in table.unassigned.items():
        if name not in unused_names:
            continue
        counts = cells[~cells.str.casefold().isin(UNTESTED_WORDS)].value_counts()
        if counts.empty:
            continue
        role = _detect_qualifier_role(counts) if has_breakpoints else None
        if "patient" not in explicit_roles and _identifies_more_patients(table, name, cells):
            role = "patient"
        if is_long and "result" not in explicit_roles and _contains_calls(counts):
            role = "expert"
        if role is None:
            continue
        message = f"'{table.path}': the unused column '{name}' {_DESCRIPTION_BY_ROLE[role]}."
        if not name:
            raise InputError(f"{message} Give it a heading.")
        remedy = f'Assign it with --column {role}="{name}"'
        if not is_long and role != "patient":
            remedy += f" or a heading such as 'Meropenem {role}'"
        raise InputError(f'{message} {remedy}, or exclude it with --ignore-column "{name}".')


def _identifies_more_patients(table: RoleTable, name: str, cells: pd.Series) -> bool:
    """Return whether the column may identify the patient of an id that has no `patient` value."""
    if not may_identify_patient(name):
        return False
    is_identified = mask_placeholder_ids(cells).notna()
    if "patient" in table.roles:
        patients = mask_placeholder_ids(table.roles["patient"])
        is_identified &= ~patients.notna().groupby(table.roles["id"]).transform("any")
    return bool(is_identified.any())


def _detect_qualifier_role(counts: pd.Series) -> str | None:
    for role, parse in QUALIFIER_PARSERS.items():
        values = counts.index.map(parse)
        # A column of only "=", or of only MIC methods, changes no measurement.
        has_effect = values.isin(["<", "<=", ">", ">=", "zone"]).any() or role == "unit"
        if has_effect and counts[values.notna()].sum() >= MIN_MATCHING_FRACTION * counts.sum():
            return role
    return None


def _contains_calls(counts: pd.Series) -> bool:
    cells = [parse_cell(text, {}) for text in counts.index]
    calls = pd.Index([cell.call if cell.kind == "call" else 0 for cell in cells])
    return {R, S} <= set(calls) and counts[calls > 0].sum() >= MIN_MATCHING_FRACTION * counts.sum()
