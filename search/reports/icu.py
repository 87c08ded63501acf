"""Sections for ICU searches: the paper's table, the focal loss heatmap, and risk histograms."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from amr_models.metrics.breakdown import build_pair_table
from amr_models.metrics.calls import NO_CALLS_WARNING
from amr_models.metrics.predictions import Predictions
from amr_models.metrics.scores import BASELINE, ENSEMBLE, PLAIN_BCE, REPLICATES, Scores
from amr_models.metrics.thresholds import sigmoid
from amr_models.params import PARTITION
from search.reports import tripod
from search.reports.cells import create_percent_cell, get_interval
from search.reports.details import Details
from search.reports.html import Block, Section, Table
from search.reports.plots import BLUE, ORANGE, create_chart
from search.reports.summary import POOLING_TRAIT, REFERENCE_DESCRIPTIONS
from search.reports.terminal import format_score
from search.results.run_results import RunResults
from search.results.winners import Winner, get_tested_winners

PAPER_METRICS = ("accuracy", "specificity", "sensitivity", "roc_auc", "f1", "average_precision")
MAX_HISTOGRAMS = 12
PREDICTIVE_VALUE_COLUMNS = {"positive predictive value": "ppv", "negative predictive value": "npv"}
PREVALENCE_NOTE = (
    "Cases are far more common in these windows than in an ICU, and so risks are higher."
)
COLUMN_TITLES = {"tested": "windows", "resistant": "cases", "ROC-AUC within pairs": "ROC-AUC"}
COLUMN_TITLES |= {"very major errors": "cases missed", "major errors": "false alerts"}


def build_search_sections(results: RunResults, main_winner: Winner | None) -> Iterator[Section]:
    is_folded = not results.space.is_repeated
    yield Section("The paper's table", _build_paper_table(results), is_folded)
    yield Section("Focal loss", _plot_focal_heatmap(results), is_folded=True)
    if main_winner:
        winners = get_tested_winners(results, POOLING_TRAIT, per_group=True)[:MAX_HISTOGRAMS]
        yield _build_histogram_section({winner.name: winner.predictions for winner in winners})


def build_details(predictions: Predictions) -> Details:
    results = predictions.results
    table = build_pair_table(results)
    other_sections = [
        tripod.build_curve_section(results),
        tripod.build_calibration_section(results, "MDR", PREVALENCE_NOTE),
        tripod.build_decision_curve_section(results, "MDR", PREVALENCE_NOTE),
        *tripod.build_subgroup_sections(results, "At the threshold for an alert.", COLUMN_TITLES),
    ]
    if "call" not in results or not results["val_resistant"].any():
        return Details(NO_CALLS_WARNING, [], Section("Alerts", []), other_sections, table)
    (row,) = table.to_dict("records")
    rate_cells = {
        name: create_percent_cell(1 - value, 1 - high, 1 - low)
        for name, error in (("sensitivity", "very_major"), ("specificity", "major"))
        for value, low, high in [get_interval(row, error)]
    }
    rate_cells |= {
        name: create_percent_cell(*get_interval(row, column))
        for name, column in PREDICTIVE_VALUE_COLUMNS.items()
    }
    target_sensitivity = f"{100 - 100 * row['max_very_major']:g}%"
    verdict = (
        f"Alerts are set for a sensitivity of at least {target_sensitivity}. Here the sensitivity "
        f"is {rate_cells['sensitivity']}, and the specificity {rate_cells['specificity']}."
    )
    if missing_case_count := row["more_resistant_needed"]:
        verdict += (
            f" Every window raises an alert, since that promise needs {missing_case_count} more "
            "cases."
        )
    warning = (
        f"The sensitivity is significantly below {target_sensitivity}, so these data differ from "
        "the model's."
    )
    text = f"A window raises an alert above a risk of {row['s_below']:.3f}. {PREVALENCE_NOTE}"
    rate_table = Table(
        ["windows", "cases", *rate_cells], [(row["tested"], row["resistant"], *rate_cells.values())]
    )
    primary_section = Section("Alerts", [text, rate_table])
    warnings = [warning] if row["very_major_exceeded"] else []
    return Details(verdict, warnings, primary_section, other_sections, table)


def _build_histogram_section(predictions_by_name: dict[str, Predictions]) -> Section:
    def draw_panel(axes: Axes, predictions: Predictions) -> None:
        probabilities = sigmoid(predictions.ensemble)
        for name, is_mdr, colour in (("no MDR", False, BLUE), ("MDR", True, ORANGE)):
            counts, edges = np.histogram(
                probabilities[predictions.labels["mdr"] == is_mdr], 25, (0, 1)
            )
            fractions = counts / max(1, int(counts.sum()))
            axes.stairs(fractions, edges, fill=True, alpha=0.55, color=colour, label=name)
        axes.axvline(
            float(np.median(predictions.threshold)), color="k", ls=":", label="threshold for F1"
        )

    figure = create_chart(
        "The risk of each test window.",
        predictions_by_name,
        draw_panel,
        ("risk", "share of its class"),
    )
    return Section("Outputs by class", [figure], is_folded=True)


def _build_paper_table(results: RunResults) -> list[Block]:
    def format_cells(scores: Scores, model: str) -> list[str]:
        return [format_score(*scores.get_score(model, metric)[:2]) for metric in PAPER_METRICS]

    rows = []
    reference_rows = {}
    for leader in results.get_leaders():
        if not (scores := leader.scores):
            continue
        name = leader.group if results.space.is_repeated else leader.name
        name = (
            f"the ensemble ({leader.group})" if results.spec.ensemble else name.replace(",", ", ")
        )
        models = {REPLICATES: f"{name}: single fits", ENSEMBLE: f"{name}: as exported"}
        if PLAIN_BCE in scores.models and leader.params.get("loss") != "bce":
            models[PLAIN_BCE] = f"{REFERENCE_DESCRIPTIONS[PLAIN_BCE]}: single fits"
        rows += [(title, *format_cells(scores, model)) for model, title in models.items()]
        reference_rows["the baseline"] = format_cells(scores, BASELINE)
        for reference in ("logistic", "knn"):
            reference_rows[
                f"{REFERENCE_DESCRIPTIONS[reference]}, features={leader.params['features']}"
            ] = format_cells(scores, reference)
    rows += [(title, *reference_cells) for title, reference_cells in reference_rows.items()]
    replicate_unit = "partitions" if results.space.is_repeated else "fits"
    text = (
        f"Test scores, with their deviation over {replicate_unit}. Anchor: "
        f"{results.manifest.tags['anchor']}."
    )
    return [text, Table(["", *PAPER_METRICS], rows)] if rows else []


def _plot_focal_heatmap(results: RunResults) -> list[Block]:
    table = pd.DataFrame(
        {PARTITION: 0}
        | record.params
        | {"score": record.val_mean, "signed_score": record.signed_score}
        | {"is_complete": record.state == "complete"}
        for record in results.records
        if record.params.get("loss") == "focal" and record.has_score
    )
    if table.empty:
        return []
    for name in {"alpha", "gamma"} & set(results.space.ranges):
        table[name] = table[name].groupby(pd.cut(table[name], 4)).transform("mean").round(2)
    cell_columns = ["features", "alpha", "gamma"]
    best_trials = (
        table.sort_values(["is_complete", "signed_score"])
        .groupby([*cell_columns, PARTITION])
        .last()
    )
    cells = best_trials.groupby(cell_columns).agg(
        score=("score", "mean"), is_complete=("is_complete", "all")
    )

    def draw_panel(axes: Axes, panel_cells: pd.DataFrame) -> None:
        scores, is_complete = (
            panel_cells[name].droplevel("features").unstack() for name in ("score", "is_complete")
        )
        mesh = axes.pcolormesh(scores.to_numpy(float), cmap="Blues", alpha=0.6)
        axes.figure.colorbar(mesh, label=f"validation {results.spec.metric}")
        for row, column in np.argwhere(scores.notna()):
            text = f"{scores.iat[row, column]:.3f}{'' if is_complete.iat[row, column] else '*'}"
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center")
        axes.set_xticks(
            np.arange(scores.shape[1]) + 0.5, [f"{gamma:g}" for gamma in scores.columns]
        )
        axes.set_yticks(np.arange(len(scores)) + 0.5, [f"{alpha:g}" for alpha in scores.index])

    caption = (
        f"The best validation {results.spec.metric} at each α and γ. A star marks a score "
        "from pruned, unfinished trials."
    )
    panels = {f"features={name}": panel_cells for name, panel_cells in cells.groupby("features")}
    return [create_chart(caption, panels, draw_panel, ("γ", "α"))]
