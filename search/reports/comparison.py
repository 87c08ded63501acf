"""The report that compares several models, per species-drug pair and pooled."""

from collections.abc import Mapping
from datetime import date

import pandas as pd

from amr_models.metrics.breakdown import build_public_pair_table, compute_roc_auc_differences
from amr_models.metrics.calls import PAIR_COLUMNS
from amr_models.metrics.predictions import Predictions
from search.reports import pairs
from search.reports.glossary import build_glossary
from search.reports.html import SIMULATED_WARNING, Block, Page, Section, Table
from search.reports.summary import SCORES_TITLE
from search.reports.terminal import format_interval


def build_pair_comparison(models: Mapping[str, Predictions]) -> pd.DataFrame:
    """Return a row per pair and model. `difference` is its ROC-AUC minus the first model's."""
    results = {name: model.results for name, model in models.items()}
    tables = {
        name: build_public_pair_table(model_results) for name, model_results in results.items()
    }
    table = pd.concat(tables, names=["model", "position"]).reset_index()
    table = table.sort_values("position", kind="stable").drop(columns="position")
    if len(differences := compute_roc_auc_differences(results)):
        table = table.merge(differences, "left", ["model", *PAIR_COLUMNS])
    return table


def pivot_roc_aucs(by_model: pd.DataFrame) -> pd.DataFrame:
    """Return a row per pair that has both classes, with a ROC-AUC column per model."""
    table = by_model.rename(columns={"tested": "labels"}).dropna(subset="roc_auc")
    wide_table = table.pivot(
        index=[*PAIR_COLUMNS, "labels", "resistant"], columns="model", values="roc_auc"
    )
    return wide_table.reindex(columns=by_model["model"].unique()).reset_index()


def build_comparison_page(
    scores: pd.DataFrame, by_pair: pd.DataFrame | None, notes: list[str]
) -> Page:
    names = list(scores["model"].unique())
    model_numbers = {name: str(number) for number, name in enumerate(names[:-1], 1)}
    blocks: list[Block] = [
        Table(["model", "is"], [(label, name) for name, label in model_numbers.items()], True)
    ]
    pair_blocks: list[Block] = []
    if by_pair is not None:
        numbered_table = by_pair.assign(model=by_pair["model"].map(model_numbers))
        legend = f"{pairs.LEGEND} The difference is a model's ROC-AUC minus that of model 1."
        pair_blocks = [legend, pairs.format_pair_table(numbered_table)]
    rows = [
        (
            f"{row.metric}, "
            f"{f'model {model_numbers[row.model]}' if row.model in model_numbers else row.model}",
            format_interval(row.value, row.low, row.high),
            format_interval(row.difference, row.difference_low, row.difference_high, "+"),
        )
        for _, metric_scores in scores.dropna(subset="value").groupby("metric", sort=False)
        for row in metric_scores.itertuples()
    ]
    first_row = scores.iloc[0]
    text = (
        f"Each of these pools all {first_row['labels']:,} labels. The 95% intervals come from "
        f"resampling the {first_row['units']:,} {first_row['unit']}, and differences are paired."
    )
    sections = [
        Section("The models", blocks),
        Section(pairs.TITLE, pair_blocks),
        Section(SCORES_TITLE, [text, Table(["", "test score", "difference from model 1"], rows)]),
        build_glossary(scores["metric"].unique(), include_search_terms=False),
    ]
    warnings = [SIMULATED_WARNING, *notes] if first_row["data"] == "simulated" else [*notes]
    return Page(f"Comparison of {len(model_numbers)} models, {date.today()}", warnings, sections)
