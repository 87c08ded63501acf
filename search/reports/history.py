"""Task-independent sections: groups, learning rates, curves, pruning and importance."""

from collections import defaultdict
from itertools import islice
from statistics import fmean

from matplotlib.axes import Axes

from amr_models.metrics.scores import BASELINE, ENSEMBLE, REPLICATES, Scores
from search.reports.curves import Groups, plot_learning_curves, plot_learning_rates, select_panels
from search.reports.disclosure import redact_notes, redact_skipped_groups
from search.reports.html import Block, Cell, CollapsibleBlock, Listing, Section, Table
from search.reports.plots import BLUE, create_chart
from search.reports.terminal import format_score
from search.results.importance import compute_importances
from search.results.leaderboard import build_leaderboard
from search.results.run_results import RunResults
from search.trial import TrialResult

MAX_ROWS = 500
MAX_BARS = 12


def build_history_sections(results: RunResults) -> list[Section]:
    spec = results.spec
    groups = defaultdict(list)
    for record in sorted(results.records, key=lambda record: record.index):
        if record.has_score:
            groups[results.space.get_group_name(record.params)].append(record)
    ordered_groups = {name: groups[name] for name in results.space.groups if name in groups}
    curve_blocks = plot_learning_curves(ordered_groups, results.space, spec.metric)
    blocks_by_title = {
        "Groups": _build_winner_blocks(results),
        "Leaderboard": _build_leaderboard_blocks(results),
        "Learning rate": plot_learning_rates(ordered_groups, results.space, spec.metric),
        "Learning curves": curve_blocks + _build_pruning_blocks(ordered_groups)
        if curve_blocks
        else [],
        "Parameter importance": _plot_importances(results, ordered_groups),
    }
    return [
        Section(title, section_blocks, is_folded=True)
        for title, section_blocks in blocks_by_title.items()
    ]


def build_provenance_section(results: RunResults) -> Section:
    manifest = results.manifest
    blocks: list[Block] = [*redact_notes(manifest), *results.get_status().problems[:20]]
    if manifest.skipped:
        rows = redact_skipped_groups(manifest).to_numpy().tolist()
        blocks.append(Table(["skipped", "reason"], rows, words=True))
    versions = ", ".join(f"{name} {version}" for name, version in manifest.versions.items())
    blocks.append(f"The data have the hash {manifest.data_hash[:12]}. It ran on {versions}.")
    return Section("Data and spec", [*blocks, Listing("The spec", manifest.spec.to_yaml())], True)


def _build_winner_blocks(results: RunResults) -> list[Block]:
    metric = results.spec.metric
    leaders = results.get_leaders()
    if len(leaders) < 2 or results.space.is_repeated:
        return []
    models = ENSEMBLE, REPLICATES, BASELINE
    rows = [
        (
            leader.name,
            format_score(leader.val_mean, leader.val_sd),
            *(
                format_score(*(leader.scores or Scores({})).get_score(model, metric)[:2])
                for model in models
            ),
        )
        for leader in leaders
    ]
    text = f"Each group's winner, with its {metric}. Deviations are over replicates."
    test_columns = ["test", "test, single replicates"]
    if results.spec.ensemble:
        test_columns = ["test, its group's ensemble", "test, the ensemble's replicates"]
    return [text, Table(["winner", "validation", *test_columns, BASELINE], rows)]


def _build_leaderboard_blocks(results: RunResults) -> list[Block]:
    """Sorted by group, because the scores of different groups may not be comparable."""
    table = build_leaderboard(results.manifest, results.records) if results.records else None
    if table is None:
        return []
    records_by_name = {trial.name: trial for trial in results.records}
    varying = results.space.varying
    is_numbered = any("trial=" in name for name in records_by_name)
    rows = []
    for record in map(records_by_name.__getitem__, table["trial"][:MAX_ROWS]):
        score_cell = Cell(format_score(record.val_mean, record.val_sd), record.val_mean)
        cells = [
            record.name,
            record.state,
            score_cell,
            Cell(f"{record.seconds:.1f}", record.seconds),
        ]
        values = {name: record.params[name] for name in varying if name in record.params}
        settings = (
            f"{parameter}={setting:.3g}" if isinstance(setting, float) else f"{parameter}={setting}"
            for parameter, setting in values.items()
        )
        rows.append([*cells, ", ".join(settings)] if is_numbered else cells)
    columns = ["trial", "state", f"validation {results.spec.metric}", "seconds", "settings"]
    text = "Deviations are over replicates. A pruned trial's score is that of an unfinished fit."
    if len(table) > MAX_ROWS:
        text += f" These are the first {MAX_ROWS} of the {len(table):,} in leaderboard.csv."
    return [text, Table(columns[: len(rows[0])], rows, words=is_numbered, data=table)]


def _build_pruning_blocks(groups: dict[str, list[TrialResult]]) -> list[Block]:
    total_steps = saved_steps = 0.0
    rows = []
    for records in groups.values():
        mean_complete_steps = fmean(
            [record.steps for record in records if record.state == "complete"] or [0]
        )
        for record in records:
            total_steps += record.steps
            if decision := record.cut:
                saved_steps += max(0, mean_complete_steps - record.steps)
                rows.append(
                    (
                        record.name,
                        decision.check,
                        format_score(decision.value),
                        format_score(decision.cutoff),
                    )
                )
    if not rows:
        return (
            [f"The search took {total_steps:,.0f} steps, and pruned nothing."]
            if total_steps
            else []
        )
    text = (
        f"The search took {total_steps:,.0f} steps. ASHA cut {len(rows):,} of the trials for being "
        "behind at a rung, which is a check at which it compares them. That saved about "
        f"{saved_steps:,.0f} steps ({saved_steps / (saved_steps + total_steps):.0%}), if each "
        "would have lasted as long as its group's complete trials."
    )
    if len(rows) > MAX_ROWS:
        text += f" The table has the first {MAX_ROWS}."
    table = Table(["pruned", "at check", "its score", "cut-off"], rows[:MAX_ROWS])
    return [text, CollapsibleBlock("The pruned trials", [table])]


def _plot_importances(results: RunResults, groups: Groups) -> list[Block]:
    def draw_panel(axes: Axes, group_importances: dict[str, float]) -> None:
        axes.bar_label(
            axes.barh(list(group_importances), list(group_importances.values()), color=BLUE),
            fmt="%.2f",
            padding=3,
        )
        axes.invert_yaxis()

    importances_by_group = {
        name: compute_importances(results.manifest, records)
        for name, records in select_panels(groups)[0].items()
    }
    panels = {
        name: dict(islice(group_importances.items(), MAX_BARS))
        for name, group_importances in importances_by_group.items()
        if group_importances
    }
    if not panels:
        return []
    caption = (
        "How much each parameter matters for being in the best tenth of the complete trials, by "
        "Optuna's PED-ANOVA, as optuna-dashboard shows it. With few trials it is only a hint."
    )
    height = 1 + 0.3 * max(map(len, panels.values()))
    return [create_chart(caption, panels, draw_panel, ("importance", ""), height=height)]
