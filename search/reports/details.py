"""The report content for one model's predictions, which depends on the kind of data."""

from importlib import import_module
from typing import NamedTuple

import pandas as pd

from amr_models.metrics.predictions import Predictions
from search.reports.html import Section
from search.spec.registry import get_data_kind


class Details(NamedTuple):
    call_summary: str
    """A summary of the calls' error rates."""
    warnings: list[str]
    primary_section: Section
    """The section that follows the summary."""
    other_sections: list[Section]
    pair_table: pd.DataFrame


def build_prediction_details(predictions: Predictions) -> Details:
    return import_module(get_data_kind(predictions).report or "").build_details(predictions)
