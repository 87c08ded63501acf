"""A run's report: a self-contained HTML page."""

from datetime import date
from importlib import import_module
from pathlib import PurePosixPath

from search.reports import disclosure, history, summary, tripod
from search.reports.details import build_prediction_details
from search.reports.glossary import build_glossary
from search.reports.html import SIMULATED_WARNING, Page, Section
from search.reports.methods import describe_analysis_methods, describe_search_methods
from search.reports.terminal import format_headline
from search.results.run_results import RunResults


def build_run_report(results: RunResults, trust_code: bool) -> Page:
    manifest = results.manifest
    main_winner = summary.select_main_winner(results)
    summary_section, score_section = summary.build_summary_sections(
        results, main_winner, trust_code
    )
    warnings = [SIMULATED_WARNING] if manifest.simulated else []
    if not results.is_finished:
        warnings.append(format_headline(results.get_status()))
    sections = [summary_section, score_section]
    methods = [disclosure.redact_methods(manifest), describe_search_methods(results)]
    if main_winner:
        reported_winner = main_winner.select_first_partition()
        details = build_prediction_details(reported_winner.predictions_with_calls)
        if results.space.is_repeated:
            summary_section.blocks.append(
                "The calls, and the model's details below, are of one partition."
            )
        summary_section.blocks.append(details.call_summary)
        sections = [
            summary_section,
            details.primary_section,
            score_section,
            *details.other_sections,
        ]
        warnings += details.warnings
        methods.append(
            describe_analysis_methods(
                reported_winner.error_limits, reported_winner.predictions.units
            )
        )
    task_sections = [
        *import_module(results.spec.entry.data.report or "").build_search_sections(
            results, main_winner
        )
    ]
    sections[2:2] = [section for section in task_sections if not section.is_folded]
    cohort_note = "" if disclosure.has_merged_groups(manifest) else disclosure.TOTALS_ONLY_NOTE
    sections += [
        tripod.build_cohort_section(disclosure.redact_cohort(manifest), cohort_note),
        Section("Methods", [" ".join(filter(None, methods))], is_folded=True),
        *(section for section in task_sections if section.is_folded),
        *history.build_history_sections(results),
        build_glossary(results.spec.get_reported_metrics(), include_search_terms=True),
        history.build_provenance_section(results),
    ]
    return Page(_format_title(results), warnings + results.format_caveats(), sections)


def _format_title(results: RunResults) -> str:
    manifest = results.manifest
    dataset_name = PurePosixPath(manifest.data).name if manifest.data else manifest.data_hash[:12]
    title = (
        f"{results.run_directory.root.name}: "
        f"{results.spec.task} search on the dataset {dataset_name}"
    )
    if "anchor" in manifest.tags:
        title += f" (anchor: {manifest.tags['anchor']})"
    last_start_time = max((record.started for record in results.records), default=0)
    return f"{title}, {date.fromtimestamp(last_start_time)}" if last_start_time else title
