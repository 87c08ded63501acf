"""`compare`: several runs' winners, on the test labels that all of them cover."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from amr_models.metrics.comparison import Comparison, align_on_shared_labels
from amr_models.metrics.predictions import Predictions
from amr_models.metrics.registry import select_reported_metrics
from amr_models.metrics.scores import BASELINE
from data_prep.errors import InputError
from data_prep.io.csv_output import write_csv
from data_prep.io.manifest import write_manifest
from data_prep.io.staging import stage_directory
from data_prep.tables.reader import TABLE_SUFFIXES
from search.reports.comparison import build_comparison_page, build_pair_comparison, pivot_roc_aucs
from search.reports.pairs import format_preview
from search.results.datasets import open_run_dataset
from search.results.run_results import RunResults
from search.results.winners import get_tested_winners
from search.spec.registry import SPECTRA

KIND = "comparison"
FORMAT_VERSION = 2

type PredictionSource = str | Path | pd.DataFrame


def compare(
    runs: PredictionSource | Sequence[PredictionSource],
    out: str | Path | None = None,
    *,
    each_group: bool = False,
    data: str | Path | Sequence[str | Path] = (),
) -> pd.DataFrame:
    """Score each winner by each metric, with 95% intervals and paired differences from the first.

    The winners for single species, pairs or sites are pooled. The last model is the first run's
    baseline. `attrs["notes"]` lists the caveats of the comparison.

    Args:
        runs: finished run directories, and tables of external predictions with the columns `id`,
            `drug` and `probability`.
        out: the output directory for `report.html`, `scores.csv` and, for spectra, the per-pair
            tables. By default no file is written.
        each_group: compare the winner of every group, instead of only each run's best.
        data: the runs' datasets, if they have moved. They are needed to compare tables, or runs on
            different datasets.
    """
    entries = _name_entries([runs] if isinstance(runs, str | Path | pd.DataFrame) else runs)
    results = {
        name: _read_finished_run(name) for name, entry in entries.items() if not _is_table(entry)
    }
    if not results:
        raise InputError("runs must contain at least one run directory.")
    first_run = next(iter(results.values()))
    if len({run_results.spec.entry.data.name for run_results in results.values()}) > 1:
        raise InputError("Runs on spectra and runs on ICU stays cannot be compared.")
    datasets = [data] if isinstance(data, str | Path) else data
    models = _load_predictions(entries, results, each_group, datasets)
    shared_predictions = align_on_shared_labels(models)
    if not len(labels := next(iter(shared_predictions.values()))):
        raise InputError("The compared runs and tables have no test label in common.")

    simulated = any(run_results.manifest.simulated for run_results in results.values())
    tags = {"data": "simulated" if simulated else ""}
    if anchors := {run_results.manifest.tags.get("anchor") for run_results in results.values()} - {
        None
    }:
        tags["anchor"] = ", ".join(sorted(map(str, anchors)))
    metrics = {
        name: metric for name, metric in labels.METRICS.items() if name == first_run.spec.metric
    }
    metrics |= select_reported_metrics(labels.METRICS)
    scores = Comparison.from_predictions(shared_predictions, metrics).to_table().assign(**tags)
    notes = [
        f"{name}: {caveat}"
        for name, run_results in results.items()
        for caveat in run_results.format_caveats()
    ]
    notes += [
        f"{name} covers {len(model):,} test labels, of which {len(labels):,} are compared."
        for name, model in models.items()
        if len(model) > len(labels)
    ]
    pair_scores = (
        build_pair_comparison(shared_predictions) if first_run.spec.entry.data is SPECTRA else None
    )
    if out is not None:
        with stage_directory(out, KIND) as staging_directory:
            write_csv(staging_directory / "scores.csv", scores)
            (staging_directory / "report.html").write_text(
                build_comparison_page(scores, pair_scores, notes).render_html(), "utf-8"
            )
            if pair_scores is not None:
                write_csv(staging_directory / "pairs-by-model.csv", pair_scores.assign(**tags))
                baseline = build_pair_comparison(
                    {BASELINE: labels.with_reference_logits(labels.baseline_logits[None])}
                )
                auc_table = pivot_roc_aucs(pd.concat([pair_scores, baseline]))
                write_csv(staging_directory / "pairs.csv", auc_table.assign(**tags))
            fields = {"data_hash": first_run.manifest.data_hash, "notes": notes}
            write_manifest(staging_directory, KIND, FORMAT_VERSION, fields)
    scores.attrs["notes"] = notes
    scores.attrs["pairs"] = [] if pair_scores is None else format_preview(pair_scores)
    return scores


def _name_entries(entries: Sequence[PredictionSource]) -> dict[str, PredictionSource]:
    return {
        f"table {index}" if isinstance(entry, pd.DataFrame) else str(entry): entry
        for index, entry in enumerate(entries, 1)
    }


def _is_table(entry: PredictionSource) -> bool:
    if isinstance(entry, pd.DataFrame):
        return True
    return str(entry).lower().endswith(TABLE_SUFFIXES) and not Path(entry).is_dir()


def _read_finished_run(run: str) -> RunResults:
    results = RunResults(run)
    if results.space.is_repeated:
        raise InputError(f"'{run}' has partitions, and so no single set of test labels.")
    if not results.is_finished:
        raise InputError(f"'{run}' has not finished, so its winners are not known.")
    return results


def _load_predictions(
    entries: dict[str, PredictionSource],
    results_by_run: dict[str, RunResults],
    each_group: bool,
    datasets: Sequence[str | Path],
) -> dict[str, Predictions]:
    """Return predictions in the order of `entries`.

    Rows are matched by index if all entries share one dataset, and otherwise by id.
    """
    data_hashes = {run_results.manifest.data_hash for run_results in results_by_run.values()}
    match_by_id = len(data_hashes) > 1 or len(results_by_run) < len(entries)
    winners: dict[str, dict[str, Predictions]] = {}
    for run, run_results in results_by_run.items():
        run_winners = get_tested_winners(run_results, "has_own_test_labels", each_group)
        winners[run] = {
            f"{run}: {winner.name}": winner.predictions_with_calls for winner in run_winners
        }
        if match_by_id:
            with open_run_dataset(run_results, datasets) as dataset_path:
                winners[run] = {
                    name: predictions.with_ids(dataset_path)
                    for name, predictions in winners[run].items()
                }
    template = next(iter(next(iter(winners.values())).values()))
    models: dict[str, Predictions] = {}
    for name, entry in entries.items():
        models |= (
            winners[name]
            if name in winners
            else {name: template.read_external_predictions(entry, name)}
        )
    return models
