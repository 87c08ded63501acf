"""Rendering of results on a terminal."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from amr_models.metrics.scores import ENSEMBLE, FOREST, REPLICATES, SINGLE
from data_prep.errors import format_truncated_list

if TYPE_CHECKING:
    import pandas as pd

    from search.results.status import Leader, Status

MODEL_TITLES = {REPLICATES: "test, single replicates", ENSEMBLE: "test, as exported"}
MODEL_TITLES |= {SINGLE: "test, winner alone", FOREST: "default forest"}
ENSEMBLE_TITLES = {REPLICATES: "test, ensemble's replicates", ENSEMBLE: "test, ensemble"}
MAX_SHOWN_PROBLEMS = 3
MAX_SHOWN_LEADERS = 40
MAX_SHOWN_PREDICTIONS = 10
MAX_SHOWN_ISOLATES = 5
MAX_SHOWN_PEAKS = 3


def create_console(quiet: bool = False, stderr: bool = False) -> Console:
    """Create a console that prints user text verbatim, without markup."""
    console = Console(markup=False, emoji=False, highlight=False, quiet=quiet, stderr=stderr)
    if not console.is_terminal:
        console.width = 10_000  # Do not wrap lines in a log.
    return console


def render_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column in columns:
        result.add_column(Text(column), overflow="fold")
    for row in rows:
        result.add_row(*(Text(str(cell)) for cell in row))
    return result


def format_duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"


def format_score(mean: float | None, sd: float | None = None) -> str:
    if mean is None or math.isnan(mean):
        return "–"
    return f"{mean:.4f}" + ("" if sd is None or math.isnan(sd) else f" ± {sd:.4f}")


def format_interval(value: float, low: float, high: float, sign: str = "") -> str:
    return (
        "–" if math.isnan(value) else f"{value:{sign}z.4f} ({low:{sign}z.4f} to {high:{sign}z.4f})"
    )


def format_headline(status: "Status") -> str:
    states = ", ".join(f"{count:,} {state}" for state, count in sorted(status.ended.items()))
    line = (
        f"{status.state.capitalize()}: {sum(status.ended.values()):,} of {status.trials:,} trials"
    )
    line += f" ({states})" if states else ""
    line += f", about {format_duration(status.seconds_left)} left" if status.seconds_left else ""
    line += "." if status.state == "finished" else ". Results are partial."
    return line + "".join(f" {name.capitalize()}: {value}." for name, value in status.tags.items())


def render_status(status: "Status", height: int = 10**6) -> RenderableType:
    parts: list[RenderableType] = [Text(format_headline(status), "bold")]
    max_rows = max(2, (height - 10) // 2)
    if status.running:
        rows = [
            (trial.name, trial.checks, format_score(trial.val_mean))
            for trial in status.running[:max_rows]
        ]
        parts += ["", render_table(["running", "checks", f"best {status.metric}"], rows)]
    if leaders := status.leaders:
        if len(leaders) > max_rows:
            best_first = sorted(
                leaders, key=lambda leader: leader.val_mean, reverse=status.higher_is_better
            )
            leaders = best_first[:max_rows]
        leaders = (
            status.leaders[:MAX_SHOWN_LEADERS] if len(leaders) > MAX_SHOWN_LEADERS else leaders
        )
        title = "winner" if status.state == "finished" else "leader"
        metric = status.metric
        models = dict.fromkeys(
            model for leader in leaders if leader.scores for model in leader.scores.models
        )
        titles = MODEL_TITLES | ENSEMBLE_TITLES if SINGLE in models else MODEL_TITLES
        columns = [title, f"val {metric}", *(titles.get(model, model) for model in models)]
        parts += [
            "",
            render_table(
                columns, (_format_leader_row(leader, models, metric) for leader in leaders)
            ),
        ]
        if hidden_group_count := len(status.leaders) - len(leaders):
            parts.append(Text(f"And {hidden_group_count:,} more groups."))
    sign = 1 if status.higher_is_better else -1
    warnings = status.problems[:MAX_SHOWN_PROBLEMS]
    if (hidden_problem_count := len(status.problems) - MAX_SHOWN_PROBLEMS) > 0:
        warnings.append(f"leaderboard.csv has {hidden_problem_count} more.")
    if losing_names := [
        leader.name for leader in status.leaders if leader.loses_to_baseline(status.metric, sign)
    ]:
        warnings.insert(
            0, f"No better than the baseline on test data: {format_truncated_list(losing_names)}."
        )
    parts += [Text(warning, "yellow") for warning in (*warnings, *status.caveats)]
    return Group(*parts, *map(Text, status.hints))


def _format_leader_row(leader: "Leader", models: Iterable[str], metric: str) -> list[str]:
    test_cells = (
        format_score(*leader.scores.get_score(model, metric)[:2]) if leader.scores else "–"
        for model in models
    )
    return [leader.name, format_score(leader.val_mean, leader.val_sd), *test_cells]


def render_comparison(scores: "pd.DataFrame") -> RenderableType:
    first_row = scores.iloc[0]
    labels = "simulated labels" if first_row["data"] == "simulated" else "labels"
    title = (
        f"Pooled over {first_row['labels']:,} {labels}, with 95% intervals from resampling "
        f"{first_row['units']:,} {first_row['unit']}."
    )
    parts: list[RenderableType] = [*map(Text, scores.attrs["notes"])]
    if pairs := scores.attrs["pairs"]:
        heading = "The best-labelled pairs. The report has all of them, with intervals."
        parts += ["", Text(heading, "bold"), render_table(pairs[0], pairs[1:]), ""]
    parts.append(Text(title, "bold"))
    for metric, rows in scores.dropna(subset="value").groupby("metric", sort=False):
        cells = (
            (
                row.model,
                format_interval(row.value, row.low, row.high),
                format_interval(row.difference, row.difference_low, row.difference_high, "+"),
            )
            for row in rows.itertuples()
        )
        parts += ["", render_table(["", metric, f"difference from {first_row['model']}"], cells)]
    return Group(*parts)


def render_predictions(predictions: "pd.DataFrame") -> RenderableType:
    if "drug" in predictions and predictions["spectrum_id"].nunique() <= MAX_SHOWN_ISOLATES:
        isolates = (
            _render_isolate(isolate_rows)
            for _, isolate_rows in predictions.groupby("spectrum_id", sort=False)
        )
        return Group(*isolates, *map(Text, predictions.attrs["notes"]))
    preview = predictions.head(MAX_SHOWN_PREDICTIONS).drop(
        columns=["use", "model_data"], errors="ignore"
    )
    cells = preview.round(3).astype(object).where(preview.notna(), "")
    return Group(
        render_table(list(preview), cells.to_numpy().tolist()),
        "",
        *map(Text, predictions.attrs["notes"]),
    )


def _render_isolate(rows: "pd.DataFrame") -> RenderableType:
    """Render one isolate's drugs grouped by call, each with its probability of resistance."""
    species = rows["species"].dropna()
    title = rows["spectrum_id"].iloc[0] + (f" ({species.iloc[0]})" if len(species) else "")
    lines = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    ranked = rows[rows["rank"].notna()]
    for call in ("S", "uncertain", "R"):
        if len(call_rows := ranked[ranked["call"] == call]):
            drugs = (f"{row.drug} {row.probability:.0%}" for row in call_rows.itertuples())
            lines.add_row(Text(call), Text(", ".join(drugs)))
    if flags := format_truncated_list(
        (ranked if len(ranked) else rows)["flags"].replace("", None).dropna().unique()
    ):
        lines.add_row(Text("flags"), Text(flags))
    return Group(Text(f"{title}, with the probability of resistance:", "bold"), lines, "")


def render_peaks(importances: "pd.DataFrame") -> RenderableType:
    """Render the top stable peaks of each pair."""
    if "family" in importances:
        pairs = "ICU"
        names = importances["family"] + importances["hours_before"].map(" {:g} h before".format)
    else:
        pairs = (importances["species"] + " + " + importances["drug"]).str.removeprefix(
            "not given + "
        )
        names = (
            importances["feature"]
            if "feature" in importances
            else importances["mz"].map("m/z {:.0f}".format)
        )
    rows = [
        (
            pair,
            pair_rows["stable"].sum(),
            ", ".join(pair_rows["text"][pair_rows["stable"]].head(MAX_SHOWN_PEAKS)),
        )
        for pair, pair_rows in importances.assign(
            pair=pairs, text=names + " (" + importances["direction"] + ")"
        ).groupby("pair", sort=False)
    ]
    notes = ["These are simulated data."] if (importances["data"] == "simulated").any() else []
    columns = ["", "stable", "top stable features (class that higher values indicate)"]
    return Group(render_table(columns, rows), *map(Text, notes + importances.attrs["notes"]))
