"""The detailed report sections for one model's predictions on spectra."""

from amr_models.metrics.breakdown import build_public_pair_table
from amr_models.metrics.calls import PAIR_COLUMNS
from amr_models.metrics.predictions import Predictions
from search.reports import pairs, tripod
from search.reports.details import Details
from search.reports.html import Section

POOLED_NOTE = (
    "Each row pools its species-drug pairs, so its error rates follow the commonest pairs. They "
    "leave out the pairs that never get the call in question. Its ROC-AUC is a weighted mean "
    "over the pairs."
)


def build_details(predictions: Predictions) -> Details:
    results = predictions.results
    table = build_public_pair_table(results)
    pair_count = results.groupby(PAIR_COLUMNS).ngroups
    note = "The figure pools all pairs." if pair_count > 1 else ""
    pooled_sections = [
        Section(
            f"By {column}, pooled",
            [POOLED_NOTE, tripod.build_subgroup_table(results, column)],
            is_folded=True,
        )
        for column in ("drug", "species")
        if 1 < results[column].nunique() < pair_count
    ]
    return Details(
        pairs.summarize_calls(results),
        pairs.format_error_rate_warnings(table),
        Section(pairs.TITLE, pairs.build_pair_blocks(table)),
        [
            tripod.build_curve_section(results),
            tripod.build_calibration_section(results, "resistance", note),
            tripod.build_decision_curve_section(results, "resistance", note),
            *tripod.build_subgroup_sections(results, POOLED_NOTE),
            *pooled_sections,
        ],
        table,
    )
