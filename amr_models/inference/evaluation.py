"""A model's predictions for labelled data that it was not trained on."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pandas as pd

from amr_models.metrics.predictions import Cohort, Predictions
from data_prep.errors import InputError

ValidationKind = Literal["external", "held-out"]
"""External data share no row with the dataset that the model was searched on."""


@dataclass(frozen=True)
class Evaluation:
    predictions: Predictions
    table: pd.DataFrame
    """What predictions.csv shows: a row for each label."""
    metric: str
    """The name of the primary metric."""
    kind: ValidationKind
    simulated: bool
    notes: list[str]
    """The first note states whether the data are external."""
    cohort: Cohort
    tags: dict[str, str] = field(default_factory=dict)


def require_assume_new(path: str | Path, assume_new: bool) -> str:
    """Require `assume_new` where overlap with `path` cannot be checked. Return a note."""
    if not assume_new:
        raise InputError(
            f"'{path}' is not the dataset of the model's search, "
            "and the model stores no hashes of its training rows, "
            "since the rows could be recovered by brute force. "
            "If the dataset contains none of the search's rows or patients, pass --assume-new."
        )
    return "Overlap with the model's training rows was not checked, because of --assume-new."


def format_overlap_note(
    trained_count: int, held_out_count: int, total_count: int, row_noun: str, unit_noun: str
) -> str:
    """Describe the overlap with the search's data. Raise if all rows were trained on."""
    shared_unit_clause = "" if unit_noun == row_noun else f", or share {unit_noun} with those"
    if trained_count == total_count:
        raise InputError(
            f"All {total_count:,} {row_noun} were used to train or validate the "
            f"model{shared_unit_clause}, so they cannot be used to evaluate it."
        )
    note = "This is not external validation: the model's search ran on these data."
    if trained_count:
        note += (
            f" {trained_count:,} of {total_count:,} {row_noun} were used to train or validate the "
            f"model{shared_unit_clause}, and were excluded."
        )
    if held_out_count:
        note += (
            f" {held_out_count:,} {row_noun} were held out by that search, as its test split was."
        )
    return note
