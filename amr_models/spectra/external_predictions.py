"""Reading external predictions: a table of `id`, `drug` and `probability`."""

from pathlib import Path

import pandas as pd

from data_prep.drugs.catalogue import Drug, build_drug_index, find_drug
from data_prep.errors import InputError, require_path
from data_prep.tables.columns import ID_NAMES
from data_prep.tables.reader import (
    convert_to_text,
    find_column,
    normalize_name,
    raise_for_invalid_cells,
    read_table,
)


def read_probabilities(source: str | Path | pd.DataFrame, name: str, drugs: list[str]) -> pd.Series:
    """Probabilities of resistance by id and drug. Drugs are spelled as in `drugs`."""
    if isinstance(source, pd.DataFrame):
        path = Path(name)
        table = source.rename(columns=str).apply(convert_to_text)
        table = table.set_axis(range(1, len(table) + 1))
    else:
        table = read_table(path := require_path("table of predictions", source), ["probability"])
    column_aliases = ID_NAMES, ["drug"], ["probability"]
    columns = [find_column(table.columns, names, path) for names in column_aliases]
    if None in columns:
        raise InputError(f"'{path}' needs the columns id, drug and probability.")
    ids, drug_cells, cells = (table[column][table[columns[2]] != ""] for column in columns)
    probability = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
    raise_for_invalid_cells(
        path, cells, ~probability.between(0, 1), "is not a probability from 0 to 1."
    )
    drug_lookup = build_drug_index() | {normalize_name(drug): Drug(drug) for drug in drugs}
    names = drug_cells.map(
        {text: (find_drug(text, drug_lookup) or Drug(text)).name for text in drug_cells.unique()}
    )
    first_probability = probability.groupby([ids, names]).transform("first")
    raise_for_invalid_cells(
        path, ids, first_probability != probability, "has two probabilities for one drug."
    )
    return probability.groupby([ids, names]).first()
