"""Reading one or more label tables into a cohort."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import get_args

import pandas as pd

from data_prep.drugs.catalogue import Drug, build_drug_index
from data_prep.errors import InputError, require_choice, require_path, suggest_closest_match
from data_prep.labels.breakpoints import BreakpointTable, read_breakpoints
from data_prep.labels.calls import convert_to_labels
from data_prep.labels.cells import parse_result_mapping
from data_prep.labels.eucast import EUCAST_PREFIX, load_eucast_table
from data_prep.labels.headings import compute_spelling_key
from data_prep.labels.metadata import read_metadata
from data_prep.labels.results import MAX_DRUG_COUNT, NOT_USED_REASON, ResultRules, read_results
from data_prep.labels.unused_columns import check_unused_columns
from data_prep.options import Columns, Intermediate, Paths
from data_prep.spectra.cohort import Cohort
from data_prep.spectra.dataset import DETAIL_COLUMNS, METADATA_COLUMNS
from data_prep.tables.columns import RoleTable, read_role_table
from data_prep.tables.identifiers import is_identifier
from data_prep.tables.patients import may_identify_patient
from data_prep.tables.reader import normalize_name

type Tables = Paths | pd.DataFrame | Sequence[pd.DataFrame]


def to_path_list(description: str, sources: Paths) -> list[Path]:
    """Convert one path or several to a deduplicated list. Each path must exist."""
    paths = [sources] if isinstance(sources, str | os.PathLike) else sources
    if not paths:
        raise InputError(f"Give at least one {description}.")
    existing_paths = [require_path(description, path) for path in paths]
    return list({path.resolve(): path for path in existing_paths}.values())


def to_table_list(description: str, sources: Tables) -> Sequence[Path | pd.DataFrame]:
    """Like `to_path_list`, but return DataFrames unchanged."""
    if isinstance(sources, pd.DataFrame):
        return [sources]
    if isinstance(sources, list | tuple) and any(
        isinstance(source, pd.DataFrame) for source in sources
    ):
        return [table for source in sources for table in to_table_list(description, source)]
    return to_path_list(description, sources)


def read_labels(
    sources: Tables,
    drugs: str | Path | None = None,
    intermediate: Intermediate | None = None,
    columns: Columns | None = None,
    *,
    drug_columns: Mapping[str, str] | Sequence[str] = (),
    ignore_columns: Sequence[str] = (),
    keep: Sequence[str] = (),
    results: Mapping[str, str] | None = None,
    species_names: Mapping[str, str] | None = None,
    breakpoints: str | Path | None = None,
    feature_patient_columns: Collection[str] = (),
) -> Cohort:
    """Read the labelled ids into a sorted, unsplit cohort. `LabelOptions` documents the options.

    Args:
        feature_patient_columns: the columns of a feature table that may identify patients. Unless
            the label tables have patients, each must be in `ignore_columns`.
    """
    if intermediate is not None:
        require_choice("meaning of I", intermediate, get_args(Intermediate))
    drugs_by_name = build_drug_index(drugs)
    breakpoint_table = (
        None if breakpoints is None else _load_breakpoints(breakpoints, drugs_by_name)
    )
    drug_by_column = (
        drug_columns if isinstance(drug_columns, Mapping) else dict.fromkeys(drug_columns, "")
    )
    rules = ResultRules(
        drugs_by_name,
        parse_result_mapping(results or {}),
        {normalize_name(name): drug for name, drug in drug_by_column.items()},
        frozenset(map(normalize_name, ignore_columns)),
        has_breakpoints=breakpoint_table is not None,
        has_intermediate=intermediate is not None,
    )
    tables = [
        read_role_table(source, columns, keep, ignore_columns)
        for source in to_table_list("label table", sources)
    ]
    feature_keys = set(map(normalize_name, feature_patient_columns))
    ignored_names = [name for name in ignore_columns if normalize_name(name) not in feature_keys]
    _require_columns(tables, [*drug_by_column, *ignored_names], keep)
    notes: list[str] = []
    metadata = read_metadata(tables, species_names or {}, notes)
    result_table, column_roles = _merge_results(tables, rules, columns or {})
    unused_names = [
        column_name
        for column_name in feature_patient_columns
        if normalize_name(column_name) not in rules.ignored_keys
    ]
    if unused_names and metadata["patient"].isna().all() and "patient" not in (columns or {}):
        raise InputError(
            f"The feature table's column '{unused_names[0]}' may identify patients, who must not "
            "cross the split, and the label table has no patients. Copy it to the label table as "
            f'patient, or exclude it with --ignore-column "{unused_names[0]}".'
        )
    labels = convert_to_labels(
        result_table, metadata["species"], breakpoint_table, intermediate, notes
    )
    if labels.empty:
        raise InputError(" ".join(["No result gives a label.", *notes]))
    cohort = Cohort(
        metadata,
        labels,
        {drug.name: drug.smiles for drug in drugs_by_name.values()},
        intermediate,
        simulated=any("simulated" in table.roles for table in tables),
        notes=notes,
        columns=column_roles,
        breakpoints=breakpoint_table.version if breakpoint_table else None,
    )
    cohort.drop_unlabelled()
    return cohort


def _load_breakpoints(source: str | Path, drugs_by_name: dict[str, Drug]) -> BreakpointTable:
    if str(source).lower().startswith(EUCAST_PREFIX) and not Path(source).exists():
        return load_eucast_table(str(source), drugs_by_name)
    return read_breakpoints(source, drugs_by_name)


def _require_columns(
    tables: list[RoleTable], required_columns: Collection[str], keep: Collection[str]
) -> None:
    """Raise unless every column named by an option exists and every `keep` column is allowed."""
    available_columns = {
        name
        for table in tables
        for name in (*table.column_uses, *table.unassigned, *table.subgroups)
    }
    for table in tables:
        available_columns |= set(
            table.roles["drug"].unique() if required_columns and "drug" in table.roles else ()
        )
    for name in (*required_columns, *keep):
        if normalize_name(name) not in map(normalize_name, available_columns):
            raise InputError(
                "No label table has the column "
                f"'{name}'.{suggest_closest_match(name, available_columns)}"
            )
    for name in keep:
        if name.lower() in (*METADATA_COLUMNS, *DETAIL_COLUMNS):
            raise InputError(f"'{name}' is a reserved column name. Remove it from --keep.")
        # A "Specimen" column more often holds the specimen type than an identifier.
        if may_identify_patient(name) or (
            is_identifier(name) and normalize_name(name) != "specimen"
        ):
            raise InputError(
                f"'{name}' is named like an identifier, so it cannot be a subgroup. "
                "Remove it from --keep."
            )


def _merge_results(
    tables: list[RoleTable], rules: ResultRules, explicit_roles: Collection[str]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the concatenated results of all tables, and the role assigned to each column."""
    result_frames = []
    line_offset = 0
    roles_by_column: dict[str, dict[str, None]] = {}
    for table in tables:
        table_results, column_roles = read_results(table, rules)
        unused_names = {
            name for name in table.unassigned if not name or column_roles[name] == NOT_USED_REASON
        }
        check_unused_columns(table, unused_names, explicit_roles, rules.has_breakpoints)
        ids = table.roles["id"].loc[table_results["line"]].to_numpy()
        result_frames.append(
            table_results.assign(
                id=pd.Series(ids, dtype=object), line=table_results["line"] + line_offset
            )
        )
        line_offset += table.roles.index[-1]
        for name, role in (table.column_uses | column_roles).items():
            roles_by_column.setdefault(name, {})[role] = None
    results = pd.concat(result_frames, ignore_index=True)
    # Use one canonical spelling for each drug that is not in the catalogue.
    spellings = sorted(results["drug"].unique())
    spelling_by_key = {compute_spelling_key(name): name for name in spellings}
    if len(spelling_by_key) > MAX_DRUG_COUNT:
        raise InputError(
            f"The results are for {len(spelling_by_key):,} "
            f"drugs, and the limit is {MAX_DRUG_COUNT:,}."
        )
    if len(spelling_by_key) < len(spellings):
        results["drug"] = results["drug"].map(
            {spelling: spelling_by_key[compute_spelling_key(spelling)] for spelling in spellings}
        )
    return results, {name: "; ".join(role) for name, role in roles_by_column.items()}
