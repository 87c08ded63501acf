"""The options of `prepare`. The CLI imports this module, so it must have no slow imports."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, TypedDict

Recipe = Literal["driams", "paper"]
Stage = Literal["raw", "preprocessed", "binned", "peaks"]
DriamsStage = Literal["raw", "binned"]
Intermediate = Literal["resistant", "susceptible", "drop"]
Anchor = Literal["risk-set", "paper"]
Split = Literal["train", "val", "test"]
Paths = str | Path | Sequence[str | Path]
Columns = Mapping[str, str | Sequence[str]]
"""A table's column names, by role. The id may have several. An empty name disables a role."""

SPLITS: tuple[Split, ...] = ("train", "val", "test")
SITES = ("A", "B", "C", "D")


class LabelOptions(TypedDict, total=False):
    """The keyword arguments that control how label tables are read."""

    drugs: str | Path | None
    """A `drug, smiles` table for drugs that are not in the catalogue."""
    intermediate: Intermediate | None
    """The class that the result I is mapped to. Required if any result is I."""
    columns: Columns | None
    """Column names by role, such as `{"id": ["Accession", "Isolate no"]}`."""
    drug_columns: Mapping[str, str] | Sequence[str]
    """Result columns whose names are not recognised, or a mapping from each to its drug."""
    ignore_columns: Sequence[str]
    """Columns, or drugs of a long table, to exclude."""
    keep: Sequence[str]
    """Columns to store for results by subgroup. They are never model inputs."""
    results: Mapping[str, str] | None
    """A mapping from unrecognised result values to R, I, S or untested."""
    species_names: Mapping[str, str] | None
    """Full names for abbreviations that are ambiguous or unknown."""
    breakpoints: str | Path | None
    """A breakpoint table, or a name such as `eucast-16`, used to interpret measurements."""
