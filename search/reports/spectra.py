"""Report sections for searches on spectra: embedders, transfer, and the winner's embeddings."""

from collections.abc import Iterator

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from amr_models.metrics.scores import BASELINE, ENSEMBLE, REPLICATES
from amr_models.metrics.small_groups import find_large_groups
from amr_models.recommender.params import SIZES
from search.reports.breakdown import build_details
from search.reports.curves import MAX_PANELS
from search.reports.html import Block, Section, Table
from search.reports.plots import BLUE, GREY, ORANGE, create_chart, set_log_axis
from search.reports.terminal import format_score
from search.reports.umap import compute_umap
from search.results.run_results import RunResults
from search.results.winners import Winner

__all__ = ["build_details", "build_search_sections"]

MIN_UMAP_POINTS = 20
MAX_UMAP_SPECIES = 19
MAX_UMAP_DRUGS = 6


def build_search_sections(results: RunResults, main_winner: Winner | None) -> Iterator[Section]:
    yield Section("Transfer", _build_transfer_blocks(results))
    yield Section("Embedder and size", _plot_embedder_scores(results), is_folded=True)
    if main_winner:
        yield Section(
            "Embeddings", _plot_embeddings(main_winner.select_first_partition()), is_folded=True
        )


def _plot_embedder_scores(results: RunResults) -> list[Block]:
    space = results.space
    metric = results.spec.metric
    varying = set(space.varying)
    has_embedders = results.spec.task == "recommender"
    if not (has_embedders and space.has_one_test_set) or varying.isdisjoint(("embedder", "size")):
        return []
    best_trials = {}
    scored_records = (record for record in results.records if record.has_score)
    for record in sorted(
        scored_records, key=lambda trial: (trial.state == "complete", trial.signed_score)
    ):
        best_trials[record.params["embedder"], record.params["size"]] = record
    panels = {
        "validation": {cell: (trial.val_mean, trial.val_sd) for cell, trial in best_trials.items()}
    }
    test_scores = {
        cell: trial_scores
        for cell, trial in best_trials.items()
        if (trial_scores := results.scores.get(trial.key))
    }
    if len(test_scores) > 1:
        panels["test"] = {
            cell: (metric_score.mean, metric_score.sd or 0)
            for cell, scores in test_scores.items()
            for metric_score in [scores.get_score(scores.trial_model, metric)]
        }
    embedders = space.get_values("embedder")
    sizes = [size_name for size_name in SIZES if size_name in space.get_values("size")]

    def draw_panel(axes: Axes, cells: dict[tuple[str, str], tuple[float, float]]) -> None:
        for size_index, size in enumerate(sizes):
            mean, sd = np.transpose([cells.get((name, size), [np.nan] * 2) for name in embedders])
            x_positions = np.arange(len(embedders)) + 0.7 * (size_index + 0.5) / len(sizes) - 0.35
            axes.errorbar(x_positions, mean, sd, fmt="o", ms=6, label=f"size {size}")
            is_pruned = [
                (embedder, size) in cells and best_trials[embedder, size].state == "pruned"
                for embedder in embedders
            ]
            axes.plot(x_positions[is_pruned], mean[is_pruned], "o", color="w", ms=4, zorder=3)
        axes.set_xticks(range(len(embedders)), embedders, rotation=30 if len(embedders) > 4 else 0)
        axes.set_xlim(-0.5, len(embedders) - 0.5)

    caption = (
        "The best trial of each embedder and size, and its deviation over replicates. A point is "
        "hollow if all those trials were pruned, and missing if none has a score."
    )
    return [create_chart(caption, panels, draw_panel, ("", metric))] if len(best_trials) > 1 else []


def _build_transfer_blocks(results: RunResults) -> list[Block]:
    metric = results.spec.metric
    if "train_spectra" not in results.space.names or results.space.is_repeated:
        return []
    table = pd.DataFrame(
        {"site": "", "start": ""}
        | leader.params
        | scores.facts
        | {model: scores.get_score(model, metric).mean for model in scores.models}
        | {"sd": scores.get_score(REPLICATES, metric).sd}
        for leader in results.get_leaders()
        if (scores := leader.scores)
    )
    if table.empty:
        return []
    table["where"] = table.filter(["site", "species"]).agg(" ".join, axis=1).str.strip()
    start_labels = {"source": "fine-tuned", "scratch": "from scratch"}

    def draw_panel(axes: Axes, rows: pd.DataFrame) -> None:
        rows = rows.sort_values("train_spectra")
        for start, start_rows in rows.groupby("start"):
            x, mean, sd = start_rows[["train_spectra", REPLICATES, "sd"]].to_numpy(float).T
            colour = ORANGE if start == "source" else BLUE
            axes.errorbar(x, mean, sd, fmt="o-", ms=4, color=colour, label=start_labels.get(start))
        axes.plot(rows["train_spectra"], rows[BASELINE], ":", color="k", label="baseline")
        if "untuned" in rows:
            axes.axhline(rows["untuned"].iloc[0], ls="--", color=GREY, label="untuned: no spectra")
        set_log_axis(axes, sorted(set(rows["train_spectra"])))

    rows = [
        (
            f"{row['where']} {start_labels.get(row['start'], '')}",
            *(f"{row[count_column]:,}" for count_column in ("spectra_train", "spectra_val")),
            format_score(row[ENSEMBLE]),
            format_score(row[REPLICATES], row["sd"]),
            *(format_score(row.get(model)) for model in ("untuned", BASELINE)),
        )
        for row in table.sort_values(["where", "train_spectra"]).to_dict("records")
    ]
    panels = dict(list(table.groupby("where"))[:MAX_PANELS])
    caption = (
        "The mean and deviation of single replicates. Each set of spectra is part of the next."
    )
    columns = ["", "training spectra", "validation spectra", f"test {metric}"]
    columns += ["single replicates", "untuned replicates", BASELINE]
    return [
        create_chart(caption, panels, draw_panel, ("spectra", f"test {metric}"), 3),
        Table(columns, rows),
    ]


def _plot_embeddings(main_winner: Winner) -> list[Block]:
    record = main_winner.records[0]
    vectors = main_winner.results.run_directory.read_test_embeddings(record.key)
    if vectors is None or len(vectors) < MIN_UMAP_POINTS:
        return []
    rows = vectors.pop("row")
    points = compute_umap(vectors.to_numpy())
    labels = main_winner.predictions.labels
    test_labels = labels[labels["row"].isin(rows)]
    species = test_labels.groupby("row")["species"].first().reindex(rows).to_numpy()
    resistance = test_labels.groupby(["row", "drug"])["resistant"].mean().unstack().reindex(rows)
    resistance = resistance[
        find_large_groups(test_labels["drug"], test_labels["unit"]).sort_values()
    ]
    minority_counts = np.minimum(resistance.sum(), (1 - resistance).sum()).nlargest(MAX_UMAP_DRUGS)

    def draw_panel(axes: Axes, classes: list) -> None:
        for name, point_mask, colour in classes:
            if point_mask.any():
                style = {"color": colour, "ms": 3, "mew": 0, "rasterized": True}
                axes.plot(*points[point_mask].T, "o", label=name, **style)
        axes.set_axis_off()

    common_species = find_large_groups(test_labels["species"], test_labels["unit"])[
        :MAX_UMAP_SPECIES
    ]
    palette = matplotlib.colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])
    by_species: list = [
        ("other, or not given", ~pd.Series(species).isin(common_species).to_numpy(), "#ddd")
    ]
    # A leading space, because matplotlib hides a label that begins with an underscore.
    by_species += [
        (f" {species_name}", species == species_name, species_colour)
        for species_name, species_colour in zip(common_species, palette, strict=False)
    ]
    by_drug = {
        drug: [
            ("not tested", resistance[drug].isna().to_numpy(), "#ddd"),
            ("susceptible", (resistance[drug] == 0).to_numpy(), BLUE),
            ("resistant", (resistance[drug] > 0).to_numpy(), ORANGE),
        ]
        for drug in minority_counts.index
    }
    caption = (
        f"UMAP of {len(rows):,} test spectra, as the first replicate of {record.name} embeds them."
    )
    charts: list[Block] = [
        create_chart(caption, {"": by_species}, draw_panel, ("", ""), height=4.4)
    ]
    if by_drug:
        charts.append(
            create_chart("The same map, by result.", by_drug, draw_panel, ("", ""), 3, 2.6)
        )
    return charts
