"""Detecting and reading the result columns of a table."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from data_prep.drugs.catalogue import Drug
from data_prep.errors import InputError
from data_prep.labels.cells import VENDORS, Cell, I, S, parse_cell, parse_unit
from data_prep.labels.headings import Heading, ResultKind, is_marker, parse_headings
from data_prep.labels.measurements import check_decimal_marks, resolve_methods
from data_prep.labels.qualifiers import QUALIFIER_PARSERS, apply_qualifiers, match_wide_qualifiers
from data_prep.tables.columns import RoleTable
from data_prep.tables.reader import normalize_name, raise_for_invalid_cells

MAX_DRUG_COUNT = 2000
MAJORITY_FRACTION = 0.8
NOT_USED_REASON = "not used"
AMBIGUOUS_BINARY_REASON = "left out: zeros and ones that may not be results (see --drug-column)"
UNRECOGNIZED_DRUG_REASON = "left out: may not be a drug (see --drug-column)"
NO_BREAKPOINTS_REASON = "left out: MICs or zone sizes (see --breakpoints)"
REDUNDANT_MEASUREMENT_REASON = "not used: measurements beside their interpretation"
_LONG_RESULT_ROLES: dict[str, tuple[ResultKind, int]] = {
    "expert": ("call", 2),
    "result": ("", 1),
    "mic": ("mic", 0),
    "zone": ("zone", 0),
    "measurement": ("", 0),
}
"""The result kind and the rank of each role that holds a long table's results."""


@dataclass(frozen=True)
class ResultRules:
    drug_index: dict[str, Drug]
    custom_calls: Mapping[str, int]
    drug_columns: Mapping[str, str]
    """The `drug_columns` option: the drug, or an empty string, by normalised column name."""
    ignored_keys: frozenset[str]
    has_breakpoints: bool
    has_intermediate: bool


class ResultColumn:
    """A column of a wide table, or one drug's rows in a column of a long table."""

    def __init__(self, name: str, heading: Heading, texts: pd.Series, rules: ResultRules) -> None:
        self.name = name
        self.texts = texts
        self.is_explicit = normalize_name(name) in rules.drug_columns
        if drug := rules.drug_columns.get(normalize_name(name)):
            heading = heading._replace(drug=parse_headings([drug], rules.drug_index)[drug].drug)
        self.heading = heading
        self.is_measured = heading.result_kind in ("mic", "zone")
        # Mapping the number 1 to a call must not turn an MIC of 1 into that call.
        custom_calls = {
            word: call
            for word, call in rules.custom_calls.items()
            if not (self.is_measured and word[:1].isdigit())
        }
        self.codes, distinct_texts = pd.factorize(texts)
        self.cells = [parse_cell(text, custom_calls) for text in distinct_texts]
        self.kind_counts = Counter[str]()
        for cell, count in zip(self.cells, np.bincount(self.codes), strict=True):
            self.kind_counts[cell.kind] += int(count)
        self.tested_count = len(texts) - self.kind_counts["untested"]

    @property
    def has_calls(self) -> bool:
        return bool(self.kind_counts["call"] or self.kind_counts["mapped"])

    @property
    def is_binary(self) -> bool:
        if self.is_measured or self.has_calls:
            return False
        has_zero = any(cell.kind == "flag" and cell.call == S for cell in self.cells)
        return (
            self.kind_counts["flag"] >= (MAJORITY_FRACTION if has_zero else 1) * self.tested_count
        )

    def expand_mask(self, cell_mask: list[bool]) -> pd.Series:
        """Expand `cell_mask`, a mask of the distinct `cells`, to a mask of the rows."""
        return pd.Series(np.array(cell_mask, bool)[self.codes], self.texts.index)


def read_results(table: RoleTable, rules: ResultRules) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return a table's results, and a description of the use of each column that has no role.

    A result has a `line`, a `drug`, a `rank` and a `call` (0 for none). A result to be interpreted
    by breakpoints also has a `method` (mic or zone), a `sign` and a `value`.
    """
    is_long = "drug" in table.roles
    qualifier_uses: dict[str, str] = {}
    if is_long:
        columns = list(_iter_long_columns(table, rules))
    else:
        columns, qualifier_uses = _read_wide_columns(table, rules)
    exclusion_reasons = _find_excluded_columns(
        [column for column in columns if column.tested_count], rules
    )
    used_columns = [
        column for column in columns if column.tested_count and column not in exclusion_reasons
    ]
    drugs_with_calls = {
        column.heading.drug for column in used_columns if column.has_calls or column.is_binary
    }
    column_uses = dict.fromkeys((name or "(unnamed)" for name in table.unassigned), NOT_USED_REASON)
    if is_long:
        used_names = {column.name for column in used_columns}
        column_uses |= {
            f"rows of {column.name}": reason
            for column, reason in exclusion_reasons.items()
            if column.name not in used_names
        }
        if not rules.has_breakpoints:
            measurement_names = (
                name for name, role in table.column_uses.items() if role in ("mic", "zone")
            )
            column_uses |= dict.fromkeys(measurement_names, "not used without --breakpoints")
    else:
        for column, reason in exclusion_reasons.items():
            is_redundant = (
                reason == NO_BREAKPOINTS_REASON and column.heading.drug in drugs_with_calls
            )
            column_uses[column.name or "(unnamed)"] = (
                REDUNDANT_MEASUREMENT_REASON if is_redundant else reason
            )
        column_uses |= {
            column.name: column.heading.drug for column in used_columns
        } | qualifier_uses
    if not used_columns:
        raise _create_no_results_error(table.path, exclusion_reasons)
    call_column_counts = Counter(column.heading.drug for column in used_columns if column.has_calls)
    parts = [
        _read_column(column, call_column_counts[column.heading.drug] > 1, rules, table.path)
        for column in used_columns
    ]
    return pd.concat(parts, ignore_index=True), column_uses


def _read_wide_columns(
    table: RoleTable, rules: ResultRules
) -> tuple[list[ResultColumn], dict[str, str]]:
    """Return the candidate result columns, and the use of each sign, unit or method column."""
    headings = parse_headings(list(table.unassigned.columns), rules.drug_index)
    columns = [
        ResultColumn(name, headings[name], texts, rules) for name, texts in table.unassigned.items()
    ]
    if not rules.has_breakpoints:
        return columns, {}
    numeric_headings = {
        index: column.heading
        for index, column in enumerate(columns)
        if (column.heading.is_drug or column.is_explicit)
        and column.heading.result_kind != "call"
        and any(not np.isnan(cell.value) for cell in column.cells)
    }
    qualifiers, qualifier_uses = match_wide_qualifiers(table, numeric_headings, rules.drug_index)
    for index, cells_by_role in qualifiers.items():
        name = columns[index].name
        texts = apply_qualifiers(columns[index].texts, cells_by_role, table.path)
        columns[index] = ResultColumn(name, headings[name], texts, rules)
    return [column for column in columns if column.name not in qualifier_uses], qualifier_uses


def _iter_long_columns(table: RoleTable, rules: ResultRules) -> Iterator[ResultColumn]:
    roles = table.roles
    sources = [
        (roles[role], *_LONG_RESULT_ROLES[role], role)
        for role in _LONG_RESULT_ROLES
        if role in roles
    ]
    if not sources:
        raise InputError(
            f"'{table.path}' has a drug column. Name the column of results with --column "
            "result=NAME. If the table has a column for each drug, give --column drug=."
        )
    rows_by_drug = roles.groupby("drug", sort=False).indices
    if len(rows_by_drug) > MAX_DRUG_COUNT:
        raise InputError(
            f"'{table.path}' has {len(rows_by_drug):,} drugs, and the limit is {MAX_DRUG_COUNT:,}."
        )
    headings = parse_headings(list(rows_by_drug), rules.drug_index)
    qualifiers = {role: roles[role] for role in QUALIFIER_PARSERS if role in roles}
    if "mic" in roles and "zone" in roles:  # One unit cannot describe both columns.
        qualifiers = {role: cells for role, cells in qualifiers.items() if role == "sign"}
    # If there is a measurement column, a result of 1 is a call and takes no sign or unit.
    numeric_roles = {"mic", "zone", "measurement"} & set(roles) or {"result"}
    for texts, result_kind, rank, role in sources:
        if rules.has_breakpoints and role in numeric_roles:
            texts = apply_qualifiers(texts, qualifiers, table.path)
        elif role in numeric_roles and "unit" in qualifiers:
            # The unit keeps an MIC of 1 from being read as the call R.
            is_number = texts.str.fullmatch(r"[\d.,]+") & qualifiers["unit"].map(parse_unit).notna()
            texts = texts.mask(is_number, "=" + texts)
        for name, rows in rows_by_drug.items():
            drug_heading = headings[name]
            heading = Heading(
                drug_heading.drug, result_kind or drug_heading.result_kind, rank, is_drug=True
            )
            column = ResultColumn(name, heading, texts.iloc[rows], rules)
            if not name:
                is_tested = column.expand_mask([cell.kind != "untested" for cell in column.cells])
                raise_for_invalid_cells(
                    table.path, column.texts, is_tested, "is a result without a drug name."
                )
            yield column


def _find_excluded_columns(
    columns: list[ResultColumn], rules: ResultRules
) -> dict[ResultColumn, str]:
    """Return the exclusion reason of each column that gives no labels."""
    reasons = {
        column: reason for column in columns if (reason := _get_non_drug_reason(column, rules))
    }
    drug_columns = [column for column in columns if column not in reasons]
    binary_columns = [column for column in drug_columns if column.is_binary]
    # Zeros and ones are results only in a table that writes all its results that way.
    has_other_results = any(
        column.kind_counts["call"] or (column.kind_counts["measurement"] and not column.is_measured)
        for column in drug_columns
        if column not in binary_columns
    )
    ambiguous_codes = VENDORS["ambiguous_codes"]
    codes_are_drugs = AMBIGUOUS_BINARY_REASON not in reasons.values() and any(
        column.heading.code not in ("", *ambiguous_codes) for column in drug_columns
    )
    is_all_ones = all(
        cell.value == 1 for column in binary_columns for cell in column.cells if cell.kind == "flag"
    )
    for column in drug_columns:
        if column in binary_columns and not column.is_explicit:
            if rules.has_breakpoints and is_all_ones:
                column.is_measured = True
            elif has_other_results or (
                column.heading.code in ambiguous_codes and not codes_are_drugs
            ):
                reasons[column] = AMBIGUOUS_BINARY_REASON
        elif not (column in binary_columns or column.has_calls or rules.has_breakpoints):
            numeric_count = column.kind_counts["measurement"] + column.kind_counts["flag"]
            if column.is_measured or numeric_count > MAJORITY_FRACTION * column.tested_count:
                reasons[column] = NO_BREAKPOINTS_REASON
    return reasons


def _get_non_drug_reason(column: ResultColumn, rules: ResultRules) -> str | None:
    if column.is_explicit:
        return None
    if not column.name or normalize_name(column.name) in rules.ignored_keys:
        return NOT_USED_REASON
    is_marker_column = is_marker(column.name) or is_marker(column.heading.drug)
    if column.heading.is_drug and not is_marker_column:
        # A short heading with only unrecognised cells, such as POS (position), is not a drug code.
        return (
            NOT_USED_REASON
            if column.heading.code and column.kind_counts["unknown"] == column.tested_count
            else None
        )
    if column.is_binary:
        return AMBIGUOUS_BINARY_REASON
    if column.kind_counts["call"] <= MAJORITY_FRACTION * column.tested_count:
        return NOT_USED_REASON
    if is_marker_column:
        return UNRECOGNIZED_DRUG_REASON
    # R alone could be "right" and I alone "inpatient".
    has_susceptible = any(cell.call == S for cell in column.cells)
    return None if has_susceptible or column.heading.result_kind else UNRECOGNIZED_DRUG_REASON


def _read_column(
    column: ResultColumn, has_sibling: bool, rules: ResultRules, path: Path
) -> pd.DataFrame:
    """Read one column's results. `has_sibling`: whether another column has calls for the drug."""
    cells = column.cells
    is_binary = column.is_binary
    if not is_binary:
        cells = [
            _convert_flag_to_measurement(cell) if cell.kind == "flag" else cell for cell in cells
        ]

    def reject_cells(is_invalid: list[bool], reason: str) -> None:
        raise_for_invalid_cells(
            path, column.texts, column.expand_mask(is_invalid), f"for '{column.name}' {reason}"
        )

    if rules.has_breakpoints or not (column.is_measured and has_sibling):
        reject_cells(
            [
                cell.kind == "unknown" or (is_binary and cell.kind == "measurement")
                for cell in cells
            ],
            "is not a known result. Map it with --result WORD=R, I, S or untested, "
            "or exclude the drug with --ignore-column.",
        )
    if not (rules.has_breakpoints or has_sibling):
        reject_cells(
            [cell.kind == "measurement" for cell in cells],
            "is an MIC or a zone size. Interpret it with --breakpoints.",
        )
    table = pd.DataFrame(cells)
    if column.heading.drug == "Cotrimoxazole":
        # Breakpoints are for trimethoprim, the smaller part of both 2/38 and 38/2.
        table["value"] = np.fmin(table["value"], table["second_value"])
    is_measured = table["value"].notna() & (rules.has_breakpoints and not is_binary)
    if not rules.has_intermediate:
        reject_cells(
            list(table["call"] == I),
            "needs --intermediate resistant, susceptible or drop: DRIAMS counts I as resistant, "
            "but since 2019 EUCAST defines it as 'susceptible, increased exposure'.",
        )

    def reject_measurements(mask: pd.Series, reason: str) -> None:
        reject_cells(list(mask.reindex(table.index, fill_value=False)), reason)

    methods = pd.Series("", table.index, dtype=object)
    if is_measured.any():
        check_decimal_marks(table[is_measured], reject_measurements)
        heading_method = column.heading.result_kind
        methods[is_measured] = resolve_methods(
            table[is_measured], heading_method, reject_measurements
        )
    table["method"] = methods
    rows = np.flatnonzero((is_measured | (table["call"] > 0)).to_numpy()[column.codes])
    table = table[["call", "sign", "value", "method"]].iloc[column.codes[rows]]
    return table.assign(
        line=column.texts.index[rows], drug=column.heading.drug, rank=column.heading.rank
    )


def _convert_flag_to_measurement(flag: Cell) -> Cell:
    """Convert a flag in a column of calls or measurements, where a 1 is a measurement."""
    return Cell("unknown") if np.isnan(flag.value) else Cell("measurement", value=flag.value)


def _create_no_results_error(
    path: Path, exclusion_reasons: Mapping[ResultColumn, str]
) -> InputError:
    names_by_reason: dict[str, list[str]] = {}
    for column, reason in exclusion_reasons.items():
        if reason != NOT_USED_REASON:
            names_by_reason.setdefault(reason, []).append(column.name)
    hints = " ".join(
        f"{', '.join(names[:10])}: {reason}." for reason, names in names_by_reason.items()
    )
    general_hint = "Give a column for each drug, or a long table's with --column drug=NAME."
    return InputError(" ".join(filter(None, (f"'{path}' holds no results.", hints, general_hint))))
