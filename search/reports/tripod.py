"""The TRIPOD+AI sections for any model: curves, calibration, net benefit and subgroups.

Each `results` parameter is a table in the format of `Predictions.results`.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from amr_models.metrics.breakdown import compute_rates, compute_within_pair_auc
from amr_models.metrics.calibration import estimate_slope_and_intercept
from amr_models.metrics.calls import PAIR_COLUMNS
from amr_models.metrics.predictions import SUBGROUP_PREFIX, Cohort
from amr_models.metrics.small_groups import MIN_GROUP_SIZE, merge_small_bins, merge_small_groups
from search.reports.cells import create_count_cell, create_estimate_cell
from search.reports.html import Block, Section, Table
from search.reports.pairs import CALL_COLUMNS, create_call_cells, format_pair_name
from search.reports.plots import BLUE, GREY, ORANGE, assign_colours, create_chart

MAX_CURVES = 8
MAX_CURVE_POINTS = 200
CALIBRATION_BIN_COUNT = 10
MIN_CLASS_COUNT_FOR_SLOPE = 10
"""The minimum label count in each class for estimating a calibration slope."""
THRESHOLDS = np.arange(1, 80) / 100


def select_top_pairs(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the pairs with the largest minority class, round-robin over species."""
    grouped = results.groupby(PAIR_COLUMNS)
    resistant_counts = grouped["resistant"].sum()
    minority_counts = np.minimum(resistant_counts, grouped.size() - resistant_counts).sort_values(
        ascending=False, kind="stable"
    )
    minority_counts = minority_counts[
        (grouped["unit"].nunique() >= MIN_GROUP_SIZE).reindex(minority_counts.index)
    ]
    minority_counts = minority_counts[
        minority_counts >= min(MIN_CLASS_COUNT_FOR_SLOPE, max(1, minority_counts.max()))
    ]
    rank_in_species = minority_counts.groupby("species").cumcount().sort_values(kind="stable")
    return {
        format_pair_name(*pair): grouped.get_group(pair)
        for pair in rank_in_species.index[:MAX_CURVES]
    }


def build_curve_section(results: pd.DataFrame) -> Section:
    curves_by_pair = {
        name: _compute_curve(pair_results)
        for name, pair_results in select_top_pairs(results).items()
    }
    if not curves_by_pair:
        return Section("", [])
    colours = assign_colours(curves_by_pair)

    def draw_panel(axes: Axes, columns: tuple[str, str]) -> None:
        for name, curve in curves_by_pair.items():
            style = "default" if "precision" not in columns else "steps-pre"
            axes.plot(
                *curve[[*columns]].T.to_numpy(),
                color=colours[name],
                ds=style,
                label=name.strip(" +"),
            )
        if "precision" not in columns:
            axes.plot([0, 1], [0, 1], ":", color=GREY)
        axes.set(xlabel=columns[0], ylabel=columns[1], xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))

    panels = {
        "ROC": ("1 - specificity", "sensitivity"),
        "Precision-recall": ("sensitivity", "precision"),
    }
    caption = "The pairs with most labels of their rarer class, from each species in turn."
    data = pd.concat(curves_by_pair, names=["pair"]).reset_index(0)
    figure = create_chart(
        caption if len(curves_by_pair) > 1 else "", panels, draw_panel, None, height=3.6, data=data
    )
    return Section("ROC and precision-recall curves", [figure])


def build_calibration_section(results: pd.DataFrame, event: str, note: str) -> Section:
    """`event` names the predicted outcome, such as "resistance"."""
    probability = results["probability"]
    outcomes = results["resistant"].astype(float)
    bin_indices = np.minimum(probability * CALIBRATION_BIN_COUNT // 1, CALIBRATION_BIN_COUNT - 1)
    bins = results.groupby(merge_small_bins(bin_indices, results["unit"])).agg(
        predicted=("probability", "mean"), observed=("resistant", "mean"), labels=("unit", "size")
    )

    def draw_panel(axes: Axes, _: None) -> None:
        axes.plot([0, 1], [0, 1], ":", color=GREY)
        axes.plot(bins["predicted"], bins["observed"], "o-", color=BLUE)
        for x, y, size in bins.to_numpy():
            axes.annotate(f"{size:,.0f}", (x, y), (4, -11), textcoords="offset points", fontsize=7)

    subsets = select_top_pairs(results)
    subsets = {"all pairs, pooled": results} | subsets if len(subsets) > 1 else {"all": results}
    rows = [
        (
            name,
            *(
                create_estimate_cell(*interval)
                for interval in estimate_slope_and_intercept(*columns)
            ),
        )
        for name, subset in subsets.items()
        if min(subset["resistant"].sum(), (~subset["resistant"]).sum()) >= MIN_CLASS_COUNT_FOR_SLOPE
        for columns in [[subset[column].to_numpy() for column in ("logit", "resistant", "unit")]]
    ]
    brier, baseline_brier = (
        ((predicted - outcomes) ** 2).mean() for predicted in (probability, results["baseline"])
    )
    text = (
        f"The Brier score is {brier:.4f}, and the baseline's {baseline_brier:.4f}; lower is "
        "better. A slope below 1 means that predictions are too extreme, and an intercept above 0 "
        f"that they are too low. {note}"
    )
    caption = (
        "Labels in bins of a tenth, with their number. A bin with fewer than "
        f"{MIN_GROUP_SIZE} patients is merged with its neighbour."
    )
    axis_labels = f"predicted probability of {event}", "observed share"
    figure = create_chart(caption, {"": None}, draw_panel, axis_labels, data=bins)
    table = [Table(["", "calibration slope", "calibration intercept"], rows)] if rows else []
    return Section("Calibration", [text, *table, figure])


def build_decision_curve_section(results: pd.DataFrame, event: str, note: str) -> Section:
    """Plot net benefit against the threshold probability (Vickers and Elkin 2006)."""
    is_positive = results["resistant"].to_numpy()

    def compute_net_benefit(probability: np.ndarray) -> np.ndarray:
        true_positives, false_positives = (
            len(class_probabilities) - np.searchsorted(np.sort(class_probabilities), THRESHOLDS)
            for class_probabilities in (probability[is_positive], probability[~is_positive])
        )
        return (true_positives - false_positives * THRESHOLDS / (1 - THRESHOLDS)) / len(is_positive)

    scores = {"model": results["probability"], "baseline": results["baseline"]}
    scores |= {
        f"assume {event} always": np.ones(len(is_positive)),
        "never": np.zeros(len(is_positive)),
    }
    table = pd.DataFrame(
        {name: compute_net_benefit(np.asarray(values)) for name, values in scores.items()}
    )

    def draw_panel(axes: Axes, _: None) -> None:
        for name, colour in zip(table, (BLUE, ORANGE, GREY, "k"), strict=True):
            axes.plot(THRESHOLDS, table[name], color=colour, label=name)
        max_benefit = max(is_positive.mean(), 0.01)
        axes.set_ylim(-0.1 * max_benefit, 1.05 * max_benefit)

    caption = (
        f"Net benefit is the cases of {event} that are found, minus false alarms weighted by the "
        f"threshold's odds, for each label. Higher is better. {note}"
    )
    axis_labels = "probability above which one would act", "net benefit"
    data = table.assign(threshold=THRESHOLDS)
    return Section(
        "Decision curve", [create_chart(caption, {"": None}, draw_panel, axis_labels, data=data)]
    )


def build_subgroup_table(
    results: pd.DataFrame, column: str, titles: Mapping[str, str] = {}
) -> Table:
    """Return a row per value of `column`, with the within-pair ROC-AUC and pooled rates."""
    groups = merge_small_groups(results[column], results["unit"])
    results = results.assign(part=groups.astype(object))
    table = compute_rates(results, ["part"])
    rows = []
    aucs = [compute_within_pair_auc(subgroup) for _, subgroup in results.groupby("part")]
    table[["roc_auc", "roc_auc_low", "roc_auc_high"]] = np.array(aucs)
    table = table.loc[list(groups.cat.categories)]
    for name, row in table.to_dict("index").items():
        auc = create_estimate_cell(row["roc_auc"], row["roc_auc_low"], row["roc_auc_high"])
        errors = create_call_cells(row) if "call" in results else []
        rows.append(
            (
                name,
                create_count_cell(row["tested"]),
                create_count_cell(row["resistant"]),
                auc,
                *errors,
            )
        )
    name = column.removeprefix(SUBGROUP_PREFIX)
    columns = [name, "tested", "resistant", "ROC-AUC within pairs", *CALL_COLUMNS][: len(rows[0])]
    data = table.reset_index(names="value")
    return Table([titles.get(title, title) for title in columns], rows, data=data)


def build_subgroup_sections(
    results: pd.DataFrame, text: str, titles: Mapping[str, str] = {}
) -> list[Section]:
    columns = [
        column
        for column in results
        if column.startswith(SUBGROUP_PREFIX) and results[column].nunique() > 1
    ]
    return [
        Section(
            column[0].upper() + column[1:],
            [text, build_subgroup_table(results, column, titles)],
            True,
        )
        for column in columns
    ]


def build_cohort_section(counts: Cohort, note: str = "") -> Section:
    table = pd.DataFrame(counts)
    rows = [(name, *(f"{value:,}" for value in row)) for name, *row in table.itertuples()]
    text = note or f"Rows with a colon count {next(iter(table.index), '')}."
    blocks: list[Block] = [text, Table(["", *table], rows, data=table.reset_index(names="count"))]
    return Section("Cohort", blocks if rows else [], is_folded=True)


def _compute_curve(results: pd.DataFrame) -> pd.DataFrame:
    """Return curve points at up to `MAX_CURVE_POINTS` thresholds, in descending order."""
    cumulative = results.groupby("probability")["resistant"].agg(["sum", "size"])[::-1].cumsum()
    cumulative = cumulative.iloc[
        np.unique(np.linspace(0, len(cumulative) - 1, MAX_CURVE_POINTS).round().astype(int))
    ]
    true_positives, predicted_positives = (np.r_[0, cumulative[name]] for name in ("sum", "size"))
    return pd.DataFrame(
        {
            "threshold": np.r_[1, cumulative.index],
            "sensitivity": true_positives / true_positives[-1],
            "1 - specificity": (predicted_positives - true_positives)
            / (predicted_positives[-1] - true_positives[-1]),
            "precision": np.r_[
                true_positives[1] / predicted_positives[1],
                true_positives[1:] / predicted_positives[1:],
            ],
        }
    )
