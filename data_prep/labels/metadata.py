"""Reading each id's metadata from label tables: species, patient, date and so on."""

from collections.abc import Mapping, Sequence

import pandas as pd

from data_prep.errors import InputError
from data_prep.labels.cells import UNTESTED_WORDS
from data_prep.labels.species import AmbiguousSpeciesError, resolve_species_names
from data_prep.splits import mask_placeholder_ids
from data_prep.tables.columns import RoleTable
from data_prep.tables.dates import parse_dates
from data_prep.tables.reader import raise_for_invalid_cells

_SPLIT_BY_ALIAS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_METADATA_ROLES = ("species", "site", "patient", "isolate")
SUBGROUP_PREFIX = "kept "
"""The prefix of the columns of the `keep` option, which prevents collisions with role names."""


def read_metadata(
    tables: Sequence[RoleTable], species_names: Mapping[str, str], notes: list[str]
) -> pd.DataFrame:
    """Return one row per id, sorted. A value may be on any of an id's lines, but must not vary."""
    if len({"split" in table.roles for table in tables}) > 1:
        path_without_split = next(table.path for table in tables if "split" not in table.roles)
        raise InputError(
            f"'{path_without_split}' has no split column, and another label table has one."
        )
    rows = pd.concat(
        {
            table_index: _extract_metadata_rows(table, notes)
            for table_index, table in enumerate(tables)
        }
    )
    ids = rows.pop("id")
    dates = rows.pop("date") if "date" in rows else None
    rows = rows.where(rows != "", None)
    try:
        full_name_by_species = resolve_species_names(
            rows["species"].dropna().unique(), species_names
        )
    except AmbiguousSpeciesError as error:
        raise InputError(f"{error} Or give --species-name SHORT=FULL.") from None
    rows["species"] = _unify_spellings(rows["species"].map(full_name_by_species))
    for role in ("patient", "isolate"):
        rows[role] = _unify_spellings(mask_placeholder_ids(rows[role]))
    metadata = rows.groupby(ids).first()
    for role, values in rows.items():
        is_conflicting = values.notna() & (values != ids.map(metadata[role]))
        if is_conflicting.any():
            table_index, line = is_conflicting.idxmax()
            raise InputError(
                f"'{tables[table_index].path}' line {line}: the "
                f"{role.removeprefix(SUBGROUP_PREFIX)} differs from an earlier line's for the "
                "same id. If they are two isolates, add the column that distinguishes them: "
                "--column id=A --column id=B."
            )
    if dates is not None:
        metadata["date"] = dates.groupby(ids).min()
    return metadata


def _extract_metadata_rows(table: RoleTable, notes: list[str]) -> pd.DataFrame:
    """Return the distinct metadata rows of `table`, indexed by line number."""
    path = table.path
    if (table.roles["id"] == "").any():
        raise InputError(f"'{path}' line {(table.roles['id'] == '').idxmax()} has no id.")
    names = ["id", *_METADATA_ROLES, *(role for role in ("split", "date") if role in table.roles)]
    rows = table.roles.reindex(columns=names, fill_value="").astype(object)
    rows = rows.join(table.subgroups.add_prefix(SUBGROUP_PREFIX)).drop_duplicates()
    if "split" in rows:
        split_names = rows["split"].str.lower().map(_SPLIT_BY_ALIAS)
        raise_for_invalid_cells(
            path, rows["split"], split_names.isna(), "is not train, val or test."
        )
        rows["split"] = split_names
    if "date" in rows:
        dates = rows.pop("date")
        try:
            rows["date"] = parse_dates(dates.mask(dates.str.lower().isin(UNTESTED_WORDS), ""), path)
        except InputError as error:
            if "split" not in rows:
                raise InputError(f"{error} To ignore dates, give --column date=.") from None
            # An explicit split does not need dates.
            notes.append(f"The dates were not stored. {error}")
    return rows


def _unify_spellings(values: pd.Series) -> pd.Series:
    """Replace values that differ only in case or spacing with their most frequent spelling."""
    spelling_by_key: dict[str, str] = {}
    counts = values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    spelling_by_value = {
        value: spelling_by_key.setdefault(" ".join(value.casefold().split()), value)
        for value in counts.index
    }
    return values.map(spelling_by_value).astype(object)
