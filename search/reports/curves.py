"""Charts of validation scores, by learning rate and by check."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from search.reports.html import Block
from search.reports.plots import GREY, MAX_COLOURS, assign_colours, create_chart, set_log_axis
from search.spec.space import Space
from search.trial import TrialResult, find_best_trial

MAX_PANELS = 28

Groups = dict[str, list[TrialResult]]


def plot_learning_rates(groups: Groups, space: Space, metric: str) -> list[Block]:
    records_by_panel: Groups = defaultdict(list)
    for group, records in groups.items():
        for record in (record for record in records if "lr" in record.params):
            # Learning rates of boosting and of networks are not comparable.
            family = record.params.get("classifier") if "classifier" not in space.group_by else None
            records_by_panel[
                " ".join(filter(None, [None if group == "all" else group, family]))
            ].append(record)
    panels, omitted_note = select_panels(
        {
            panel_name: panel_records
            for panel_name, panel_records in records_by_panel.items()
            if len({trial.params["lr"] for trial in panel_records}) > 1
        }
    )
    series_names = _label_series(
        (trial for records in panels.values() for trial in records), space, "lr", "classifier"
    )
    colours = assign_colours(series_names.values())

    def draw_panel(axes: Axes, records: list[TrialResult]) -> None:
        lines = defaultdict(list)
        for record in sorted(records, key=lambda record: record.params["lr"]):
            lines[series_names[record.key], str(record.params | {"lr": None})].append(record)
        for name in dict.fromkeys(name for name, _ in lines):
            series_lines = [line for (series, _), line in lines.items() if series == name]
            colour = colours[name]
            points = [
                [(trial.params["lr"], trial.val_mean) for trial in line] for line in series_lines
            ]
            axes.add_collection(LineCollection(points, colors=colour, linewidths=1, label=name))
            fill_colours = [
                colour if trial.state == "complete" else "w"
                for line in series_lines
                for trial in line
            ]
            x, y = np.concatenate(points).T
            axes.scatter(x, y, s=22, c=fill_colours, edgecolors=colour, zorder=3)
        if len(rates := sorted({record.params["lr"] for record in records})) > 6:
            decades = range(math.floor(math.log10(rates[0])), math.ceil(math.log10(rates[-1])) + 1)
            rates = [10.0**decade for decade in decades]
        set_log_axis(axes, rates)

    caption = (
        "Lines join trials that differ only in the rate. A hollow point is a pruned, unfinished "
        f"trial, which might have improved.{omitted_note}"
    )
    axis_labels = "learning rate", f"validation {metric}"
    return [create_chart(caption, panels, draw_panel, axis_labels)] if panels else []


def plot_learning_curves(groups: Groups, space: Space, metric: str) -> list[Block]:
    records_with_curves = {
        group: [trial for trial in records if len(trial.values) > 1]
        for group, records in groups.items()
    }
    panels, omitted_note = select_panels(
        {name: records for name, records in records_with_curves.items() if records}
    )
    series_names = _label_series(
        (record for records in panels.values() for record in records), space
    )
    colours = assign_colours(series_names.values())

    def draw_panel(axes: Axes, records: list[TrialResult]) -> None:
        best_trial = find_best_trial(records)
        records_by_series = defaultdict(list)
        for record in records:
            records_by_series[series_names[record.key]].append(record)
        for name, series_records in records_by_series.items():
            lines = [list(enumerate(record.values, 1)) for record in series_records]
            axes.plot([], [], color=colours[name], label=name)
            widths = [2.5 if record is best_trial else 0.9 for record in series_records]
            axes.add_collection(LineCollection(lines, colors=colours[name], linewidths=widths))
        if decisions := [record.cut for record in records if record.cut]:
            checks = [decision.check for decision in decisions]
            axes.plot(
                checks,
                [decision.value for decision in decisions],
                "x",
                color=GREY,
                label="pruned here",
            )
            axes.plot(
                checks,
                [decision.cutoff for decision in decisions],
                "k_",
                ms=10,
                label="the score it needed",
            )
        axes.autoscale()
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        # Early checks score near chance, and would compress the y-axis.
        final_scores = [record.values[-1] for record in records]
        score_range = max(max(final_scores) - min(final_scores), 0.05)
        bottom_margin, top_margin = (
            (score_range, score_range / 8)
            if records[0].sign > 0
            else (score_range / 8, score_range)
        )
        axes.set_ylim(
            max(axes.get_ylim()[0], min(final_scores) - bottom_margin),
            max(final_scores) + top_margin,
        )

    caption = (
        "Each trial's best score so far, as the mean over its replicates. A check is a pause in "
        "training to score the validation data. The thick line is the best of these "
        f"trials.{omitted_note}"
    )
    return (
        [create_chart(caption, panels, draw_panel, ("check", f"validation {metric}"))]
        if panels
        else []
    )


def select_panels(groups: Groups) -> tuple[Groups, str]:
    """Return the groups that fit in one figure, and a caption note if any are omitted."""
    names = list(groups)[: MAX_PANELS if len(groups) <= 2 * MAX_PANELS else 12]
    panels = {"" if name == "all" else name: groups[name] for name in names}
    if len(names) == len(groups):
        return panels, ""
    return panels, f" These are the first {len(names)} of {len(groups):,} groups."


def _label_series(records: Iterable[TrialResult], space: Space, *without: str) -> dict[str, str]:
    """Return series labels by trial key, using as many parameters as `MAX_COLOURS` allows."""
    records = list(records)
    names = dict[str, str]()
    for parameter in space.varying:
        if parameter in (*space.group_by, *space.ranges, *without):
            continue
        value_labels = {
            trial.key: f"{parameter}={trial.params[parameter]}"
            for trial in records
            if parameter in trial.params
        }
        extended_names = {
            trial.key: f"{names.get(trial.key, '')} {value_labels.get(trial.key, '')}".strip()
            for trial in records
        }
        if len(set(value_labels.values())) > 1 and len(set(extended_names.values())) <= MAX_COLOURS:
            names = extended_names
    return {record.key: names.get(record.key, "") for record in records}
