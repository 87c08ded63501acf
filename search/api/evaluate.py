"""`evaluate`: scoring an exported model on labelled data that it was not trained on."""

from dataclasses import replace
from datetime import date
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd

from amr_models.inference.evaluation import Evaluation
from amr_models.inference.predict import INTENDED_USE
from amr_models.metrics.comparison import Comparison
from amr_models.metrics.registry import select_reported_metrics
from amr_models.model_kinds import MODEL_KINDS
from amr_models.serialization import StoredModel, find_model
from amr_models.spectra.predictions import SpectraPredictions
from data_prep.errors import require_choice
from data_prep.io.csv_output import write_csv
from data_prep.io.manifest import write_manifest
from data_prep.io.staging import require_replaceable, stage_directory
from data_prep.options import SPLITS, Split
from search.reports.details import Details, build_prediction_details
from search.reports.glossary import build_glossary
from search.reports.html import SIMULATED_WARNING, Page, Section
from search.reports.pairs import format_preview
from search.reports.summary import (
    MODEL,
    SCORES_TITLE,
    SUMMARY_TITLE,
    build_score_blocks,
    describe_metric_and_baseline,
)
from search.reports.tripod import build_cohort_section

KIND = "evaluation"
FORMAT_VERSION = 2


def evaluate(
    model: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    split: Split | None = None,
    trust_code: bool = False,
    assume_new: bool = False,
) -> pd.DataFrame:
    """Write `report.html`, `scores.csv`, `pairs.csv` and `predictions.csv`. Return the scores.

    Patients that the model was trained or validated on are excluded. If `data` shares any row with
    the dataset of the model's search, the result is labelled held-out instead of external.
    `attrs["notes"]` lists the exclusions.

    Args:
        model: an export, or a directory in its `models/`.
        data: a prepared dataset.
        out: the output directory.
        split: the split to score; by default the whole dataset.
        trust_code: allow the Python code that is stored in the model to run.
        assume_new: declare that the model was trained on none of the rows, if it cannot check that.
    """
    require_choice("split", split or "test", SPLITS)
    require_replaceable(Path(out).expanduser(), KIND)
    model_directory = find_model(model)
    stored_model = StoredModel.open(model_directory)
    evaluate_model = resolve_name(MODEL_KINDS[stored_model.kind].application.evaluate)
    evaluation: Evaluation = evaluate_model(model_directory, data, split, trust_code, assume_new)
    evaluation = _select_headline_metric(evaluation, _read_search_metric(stored_model))
    built_in_metrics = evaluation.predictions.METRICS
    metrics = {evaluation.metric: built_in_metrics[evaluation.metric]} | select_reported_metrics(
        built_in_metrics
    )
    comparison = Comparison.from_predictions({MODEL: evaluation.predictions}, metrics)
    tags = {
        "validation": evaluation.kind,
        "data": "simulated" if evaluation.simulated else "",
    } | evaluation.tags
    scores = comparison.to_table().assign(**tags)
    details = build_prediction_details(evaluation.predictions)
    subject = f"{Path(model).resolve().name} on the dataset {Path(data).resolve().name}"
    has_pairs = isinstance(evaluation.predictions, SpectraPredictions)
    with stage_directory(out, KIND) as staging_directory:
        (staging_directory / "report.html").write_text(
            _build_page(evaluation, comparison, details, subject).render_html(), "utf-8"
        )
        write_csv(staging_directory / "scores.csv", scores)
        if has_pairs:
            write_csv(staging_directory / "pairs.csv", details.pair_table.assign(**tags))
        write_csv(
            staging_directory / "predictions.csv", evaluation.table.assign(**tags, use=INTENDED_USE)
        )
        write_manifest(staging_directory, KIND, FORMAT_VERSION, tags | {"notes": evaluation.notes})
    scores.attrs["notes"] = [*evaluation.notes, details.call_summary, *details.warnings]
    scores.attrs["pairs"] = format_preview(details.pair_table) if has_pairs else []
    return scores


def _read_search_metric(model: StoredModel) -> str | None:
    """Return the metric that selected `model`. Before model format 4, only the export stored it."""
    if "metric" in model.fields:
        return model.fields["metric"]
    # A model is in EXPORT/models/GROUP, and a router's member one level below.
    for directory in model.directory.resolve().parents[1:3]:
        if (directory / "best.csv").is_file() and (directory / "models").is_dir():
            return pd.read_csv(directory / "best.csv")["metric"].iloc[0]
    return None


def _select_headline_metric(evaluation: Evaluation, search_metric: str | None) -> Evaluation:
    if search_metric in evaluation.predictions.METRICS:
        return replace(evaluation, metric=search_metric)
    reason = "The model does not record its selection metric"
    if search_metric:
        reason = f"The model was selected by {search_metric}, which evaluate does not compute"
    note = f"{reason}, so the primary metric is {evaluation.metric}."
    return replace(evaluation, notes=[*evaluation.notes, note])


def _build_page(
    evaluation: Evaluation, comparison: Comparison, details: Details, subject: str
) -> Page:
    predictions = evaluation.predictions
    metric = evaluation.predictions.METRICS[evaluation.metric]
    verdict, scores = build_score_blocks(
        comparison, predictions, evaluation.metric, metric, evaluation.kind
    )
    warnings = [SIMULATED_WARNING] if evaluation.simulated else []
    if evaluation.kind != "external":
        warnings.append(evaluation.notes[0])
    summary_blocks = [
        verdict,
        describe_metric_and_baseline(evaluation.metric, predictions),
        details.call_summary,
        *evaluation.notes,
    ]
    sections = [
        Section(SUMMARY_TITLE, [*summary_blocks]),
        details.primary_section,
        Section(SCORES_TITLE, scores),
        *details.other_sections,
    ]
    sections += [
        build_cohort_section(evaluation.cohort),
        build_glossary(comparison.estimates, include_search_terms=False),
    ]
    title = f"{evaluation.kind.capitalize()} validation of {subject}, {date.today()}"
    return Page(title, warnings + details.warnings, sections)
