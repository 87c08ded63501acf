"""Assigning roles to the columns of a laboratory's table."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from data_prep.errors import (
    InputError,
    format_truncated_list,
    require_choice,
    suggest_closest_match,
)
from data_prep.options import Columns
from data_prep.tables.patients import is_patient_id
from data_prep.tables.reader import (
    NoHeaderError,
    find_column,
    get_source_name,
    normalize_name,
    read_with_header,
)

ID_NAMES = (
    *("spectrum_id", "id", "code", "sample_id", "isolate", "isolate_id"),
    *("lab_id", "spec_num", "specimen_number", "specimen_id", "biosample", "accession"),
    *("accession_number", "sample", "muestra", "échantillon", "echantillon", "probe"),
)
METADATA_COLUMN_NAMES = {
    "species": (
        *("species", "organism", "organism_name", "scientific_name", "microorganism"),
        *("microorganisme", "microorganismo", "mikroorganismus", "germe", "erreger"),
    ),
    "patient": ("patient", "patient_id", "patient_no", "patient_number", "mrn"),
    "isolate": ("isolate", "isolate_id"),
    "date": (
        *("date", "acquisition_date", "collection_date", "sample_date"),
        *("spec_date", "specimen_date"),
    ),
    "site": ("site",),
    "split": ("split",),
    "simulated": ("simulated",),
}
LONG_TABLE_COLUMN_NAMES = {
    "expert": (
        *("final_sir", "expert_sir", "expertized", "final_interpretation"),
        *("expert_interpretation", "expert"),
    ),
    "result": (
        *("interpretation", "interp", "sir", "resistance_phenotype", "resistant_phenotype"),
        *("result", "resistant"),
    ),
    "mic": ("mic", "mic (mg/L)", "mic or concentration", "cmi", "cim", "mhk"),
    "zone": ("zone", "zone (mm)", "zone_diameter", "disk diffusion (mm)"),
    "measurement": ("measurement", "measurement_value", "result"),
    "sign": ("measurement_sign", "sign", "mic_sign", "comparator", "qualifier", "operator"),
    "unit": ("measurement_units", "measurement_unit", "units", "unit"),
    "method": ("laboratory_typing_method", "test_method", "testing_method", "method"),
}
"""Roles that are recognised by name only in a table with a drug column."""
COLUMN_NAMES_BY_ROLE = (
    {"id": ID_NAMES, "drug": ("drug", "antibiotic", "antimicrobial")}
    | LONG_TABLE_COLUMN_NAMES
    | METADATA_COLUMN_NAMES
)
MAX_SPOTS_PER_ISOLATE = 4
HEADING_SEPARATOR = " >> "
"""Separates the upper and lower parts of a two-row heading."""


@dataclass(frozen=True)
class RoleTable:
    """A table's columns, as text indexed by line number."""

    path: Path
    roles: pd.DataFrame
    """The columns that have a role, named by that role."""
    subgroups: pd.DataFrame
    """The columns of the `keep` option, named as in that option."""
    unassigned: pd.DataFrame
    column_uses: dict[str, str]
    """A description of the use of each column that is not in `unassigned`."""


def normalize_column_option(columns: Columns | None) -> dict[str, list[str]]:
    names_by_role = {
        role: [value] if isinstance(value, str) else list(value)
        for role, value in (columns or {}).items()
    }
    for role, names in names_by_role.items():
        require_choice("role of a column", role, COLUMN_NAMES_BY_ROLE)
        if len(names) != 1 and not (role == "id" and names):
            raise InputError(f"Only the id can have several columns, and {role} has {len(names)}.")
    if "" in names_by_role.get("id", ()):
        raise InputError("The id role cannot be disabled. Name its column: --column id=NAME.")
    return names_by_role


def join_ids(parts: pd.DataFrame) -> pd.Series:
    """Join the columns of a composite id with `-`. The id is blank if any part is blank."""
    first_column, *other_columns = (column for _, column in parts.items())
    if not other_columns:
        return first_column
    return first_column.str.cat(other_columns, sep="-").where((parts != "").all(axis=1), "")


def read_role_table(
    source: Path | pd.DataFrame,
    columns: Columns | None,
    keep: Collection[str] = (),
    ignore: Collection[str] = (),
) -> RoleTable:
    """Read a label table. Columns in `ignore` get no role, and those in `keep` may be absent."""
    explicit_names = normalize_column_option(columns)
    path = get_source_name(source)
    table = _read_with_full_headings(source, explicit_names.get("id", ID_NAMES))
    names_by_role = {
        role: [_require_column(table, name, path) for name in requested_names if name]
        for role, requested_names in explicit_names.items()
    }
    subgroup_columns = {
        name: column for name in keep if (column := _find_heading(table.columns, [name], path))
    }
    column_uses = dict.fromkeys(subgroup_columns.values(), "kept for results by subgroup")
    ignored_keys = set(map(normalize_name, ignore))
    column_uses |= {name: "ignored" for name in table if normalize_name(name) in ignored_keys}
    for role in (role for role in COLUMN_NAMES_BY_ROLE if role not in explicit_names):
        # An explicit result column disables the detection of an expert column.
        if role in LONG_TABLE_COLUMN_NAMES and (
            not names_by_role["drug"] or (role == "expert" and "result" in explicit_names)
        ):
            continue
        used_names = {name for role_names in names_by_role.values() for name in role_names}
        unused_names = [
            name for name in table if name not in used_names and column_uses.get(name) != "ignored"
        ]
        matched_name = (
            _find_patient_column(unused_names, path)
            if role == "patient"
            else _find_heading(unused_names, COLUMN_NAMES_BY_ROLE[role], path)
        )
        if matched_name and normalize_name(matched_name) in map(
            normalize_name, METADATA_COLUMN_NAMES["isolate"]
        ):
            alternative_name = _find_heading(
                [name for name in unused_names if name != matched_name],
                COLUMN_NAMES_BY_ROLE[role],
                path,
            )
            patient_names = names_by_role.get("patient") or [
                *filter(None, [_find_patient_column(unused_names, path)])
            ]
            rows = table[
                [matched_name, *patient_names, *names_by_role.get("id", ())]
            ].drop_duplicates()
            if (alternative_name or role != "id") and _is_isolate_counter(
                rows[matched_name], rows[patient_names]
            ):
                column_uses[matched_name] = "not used: it numbers the isolates of a sample"
                matched_name = alternative_name
        names_by_role[role] = [matched_name] if matched_name else []
    if not names_by_role["id"]:
        raise InputError(f"'{path}' has no id. Name its column with --column id=NAME.")
    column_uses = column_uses | {
        name: role for role, role_names in names_by_role.items() for name in role_names
    }
    return RoleTable(
        path,
        pd.DataFrame(
            {
                role: join_ids(table[role_names])
                for role, role_names in names_by_role.items()
                if role_names
            }
        ),
        pd.DataFrame(
            {name: table[column] for name, column in subgroup_columns.items()}, table.index
        ),
        table.drop(columns=list(column_uses)),
        {name: column_uses[name] for name in table if name in column_uses},
    )


def _find_heading(names: Collection[str], choices: Sequence[str], path: Path) -> str | None:
    """Like `find_column`, but a two-row heading also matches by its lower row alone."""
    name_by_lower_row: Mapping[str, str] = {
        name.rpartition(HEADING_SEPARATOR)[2]: name for name in names if HEADING_SEPARATOR in name
    }
    return find_column(names, choices, path) or name_by_lower_row.get(
        find_column(name_by_lower_row, choices, path) or ""
    )


def _find_patient_column(names: Collection[str], path: Path) -> str | None:
    """Return the column with a standard patient heading, or else the only patient id column."""
    candidates = [name for name in names if is_patient_id(name.rpartition(HEADING_SEPARATOR)[2])]
    return _find_heading(names, METADATA_COLUMN_NAMES["patient"], path) or (
        candidates[0] if len(candidates) == 1 else None
    )


def _require_column(table: pd.DataFrame, name: str, path: Path) -> str:
    if (column := _find_heading(table.columns, [name], path)) is None:
        raise InputError(
            f"'{path}' has no column '{name}'.{suggest_closest_match(name, table.columns)} "
            f"It has {format_truncated_list(table.columns, 30)}."
        )
    return column


def _is_isolate_counter(isolates: pd.Series, patients: pd.DataFrame) -> bool:
    """Return whether isolate values restart (1, 2, ...) for each sample, and so are not ids."""
    isolates = isolates[isolates != ""]
    counts = isolates.value_counts()
    if counts.empty or not all(re.fullmatch(r"0*\d\d?(\.0)?|\w", value) for value in counts.index):
        return False
    if (patients.loc[isolates.index].groupby(isolates).nunique() > 1).any(axis=None):
        return True
    # A real isolate has few spots, which are a small fraction of the table's rows.
    return (
        bool(counts.max() > (MAX_SPOTS_PER_ISOLATE if len(counts) < 10 else len(isolates) / 3))
        or len(counts) <= 2
    )


def _read_with_full_headings(
    source: Path | pd.DataFrame, id_names: Collection[str]
) -> pd.DataFrame:
    """Read a table whose header may have two rows, with merged cells in the upper row."""
    try:
        table, header = read_with_header(source, id_names)
    except NoHeaderError as error:
        raise InputError(f"{error} Name the id's column with --column id=NAME.") from None
    names = header.names
    id_keys = set(map(normalize_name, id_names))
    id_index = next(index for index, name in enumerate(names) if normalize_name(name) in id_keys)
    if re.fullmatch("'.+'", names[id_index]):  # MicroScan's quotes, kept as text by a spreadsheet.
        names = [name.strip("'") for name in names]
        table = table.map(lambda cell: cell.strip("'")).set_axis(names, axis=1)
    row_below = list(table.iloc[0]) if header.line and header.line + 1 in table.index[:1] else []
    row_above = (header.previous_row + [""] * len(names))[: len(names)]
    nonempty_names = [name for name in names if name]
    if row_below and not row_below[id_index] and _is_lower_header_row(row_below, names):
        return table.iloc[1:].set_axis(_join_header_rows(names, row_below), axis=1)
    if (
        len(set(nonempty_names)) < len(nonempty_names)
        and not row_above[id_index]
        and not row_above[0]
        and any(row_above)
    ):
        return table.set_axis(_join_header_rows(row_above, names), axis=1)
    return table


def _is_lower_header_row(cells: list[str], upper_row: list[str]) -> bool:
    """Return whether `cells`, a row with no id, is the lower header row and not a data row."""
    has_merged_cells = len(set(upper_row)) < len(upper_row) or any(
        cell and not name for cell, name in zip(cells[1:], upper_row[1:], strict=True)
    )
    return has_merged_cells and all(re.search(r"[^\W\d].*[^\W\d]", cell) for cell in cells if cell)


def _join_header_rows(upper_row: list[str], lower_row: list[str]) -> list[str]:
    """Join two header rows. A merged cell's text also applies to the blank cells to its right."""
    names = []
    merged_text = ""
    for upper_cell, lower_cell in zip(upper_row, lower_row, strict=True):
        names.append(
            HEADING_SEPARATOR.join(filter(None, (upper_cell or merged_text, lower_cell)))
            if lower_cell
            else upper_cell
        )
        merged_text = (upper_cell or merged_text) if lower_cell else ""
    return names
