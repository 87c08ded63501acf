"""`export`: a run's winners, as tables, models and specs."""

from pathlib import Path

import pandas as pd

from amr_models.metrics.calls import ErrorLimits, validate_fraction
from amr_models.serialization import StoredModel
from data_prep.errors import InputError
from data_prep.io.csv_output import write_csv
from data_prep.io.manifest import write_manifest
from data_prep.io.staging import stage_directory
from search.api.export_models import format_trial_spec, write_models
from search.reports.disclosure import redact_skipped_groups
from search.results.leaderboard import build_leaderboard, move_parameters_first
from search.results.run_results import RunResults
from search.results.status import Leader
from search.spec.registry import ICU
from search.trial import find_best_trial

KIND = "export"
FORMAT_VERSION = 3


def export(
    run: str | Path,
    out: str | Path,
    *,
    fallback: str | Path | None = None,
    max_very_major: float | None = None,
    max_major: float | None = None,
    sensitivity: float | None = None,
    report: bool = True,
    trust_code: bool = False,
) -> pd.DataFrame:
    """Write each group's winner to `out`, and return the contents of `best.csv`.

    An unfinished run exports its best trials so far, marked `partial`, with no test scores for
    undecided groups. The winners for single species or pairs become one model that routes by
    species. `attrs["privacy_warnings"]` reports whether a model can reveal training values.

    Args:
        run: the run directory, as a path or an `s3://` URI.
        out: the output directory.
        fallback: an exported general model, to which the routing model passes all other species.
        max_very_major: the maximum fraction of resistant results called S; by default 0.03.
        max_major: the maximum fraction of susceptible results called R; by default 0.03.
        sensitivity: for ICU models, the fraction of cases that must raise an alert; by default 0.9.
        report: also write the report, with its figures and tables as files.
        trust_code: allow a plugin metric to run, so that the report has its confidence interval.
    """
    results = RunResults(run)
    results.error_limits = _parse_error_limits(results, max_very_major, max_major, sensitivity)
    manifest = results.manifest
    space = results.space
    partial = results.get_status().state != "finished" or bool(results.failed_records)
    if not results.winners:
        raise InputError(f"No trial in '{run}' is complete yet, so there is nothing to export.")
    if fallback and (space.is_repeated or not space.get_data_axes("is_routed")):
        raise InputError(f"'{run}' has no model for each species, so it needs no fallback.")
    with stage_directory(out, KIND) as staging_directory:
        best_table = _build_winner_table(results, results.get_leaders())
        default_model_path = None
        if space.is_repeated:
            write_csv(
                staging_directory / "partitions.csv",
                _build_winner_table(results, results.get_group_leaders()),
            )
        else:
            model_paths = write_models(results, staging_directory, fallback, partial)
            best_table["model"] = list(model_paths.values())
            if results.spec.ensemble:
                single_model_paths = write_models(
                    results, staging_directory, fallback, partial, single_trial=True
                )
                best_table["single_model"] = list(single_model_paths.values())
                write_csv(staging_directory / "ensemble.csv", _build_member_table(results))
            overall_winner = find_best_trial(results.winners.values())
            if overall_winner and space.has_one_test_set:
                (staging_directory / "best.yaml").write_text(
                    format_trial_spec(results, overall_winner, partial), "utf-8"
                )
                default_model_path = (
                    None if space.get_data_axes("is_routed") else model_paths[overall_winner.key]
                )
        write_csv(staging_directory / "best.csv", best_table)
        if manifest.skipped:
            write_csv(staging_directory / "skipped.csv", redact_skipped_groups(manifest))
        write_csv(
            staging_directory / "leaderboard.csv", build_leaderboard(manifest, results.all_records)
        )
        if report and results.spec.entry.data.report:
            from search.reports.files import write_page  # matplotlib is slow to import.
            from search.reports.run_report import build_run_report

            write_page(staging_directory, build_run_report(results, trust_code), manifest.tags)
        fields = {"partial": partial, "caveats": results.format_caveats(), "tags": manifest.tags}
        fields |= {
            "data_hash": manifest.data_hash,
            "versions": manifest.versions,
            "model": default_model_path,
        }
        best_table.attrs["privacy_warnings"] = _collect_privacy_warnings(staging_directory)
        write_manifest(staging_directory, KIND, FORMAT_VERSION, fields)
    return best_table


def _collect_privacy_warnings(export_directory: Path) -> list[str]:
    models = (StoredModel.open(path.parent) for path in export_directory.glob("*/**/manifest.json"))
    return sorted({warning for model in models for warning in model.get_privacy_warnings()})


def _parse_error_limits(
    results: RunResults,
    max_very_major: float | None,
    max_major: float | None,
    sensitivity: float | None,
) -> ErrorLimits | None:
    if results.spec.entry.data is ICU:
        if max_very_major is not None or max_major is not None:
            raise InputError(
                "An ICU model takes --sensitivity, not --max-very-major or --max-major."
            )
        if sensitivity is None:
            return None
        return ErrorLimits(round(1 - validate_fraction("--sensitivity", sensitivity), 12), major=1)
    if sensitivity is not None:
        raise InputError("--sensitivity is for ICU models. Give --max-very-major.")
    limits = {"very_major": max_very_major, "major": max_major}
    return ErrorLimits(
        **{
            name: validate_fraction(f"--max-{name.replace('_', '-')}", value)
            for name, value in limits.items()
            if value is not None
        }
    )


def _build_winner_table(results: RunResults, best_trials: list[Leader]) -> pd.DataFrame:
    failure_columns = (
        {"failed_trials": len(results.failed_records)} if results.failed_records else {}
    )
    rows = [
        row.params
        | {"metric": results.spec.metric, "val_mean": row.val_mean, "val_sd": row.val_sd}
        | (row.test or {})
        | {"partial": row.test is None or bool(failure_columns)}
        | failure_columns
        | results.manifest.tags
        for row in best_trials
    ]
    return move_parameters_first(pd.DataFrame(rows), results.spec)


def _build_member_table(results: RunResults) -> pd.DataFrame:
    rows = [
        {"group": group, "trial": record.name, "weight": weight, "val_mean": record.val_mean}
        for group, winner in results.winners.items()
        for record, weight in results.get_ensemble_members(winner)
    ]
    return pd.DataFrame(rows, columns=["group", "trial", "weight", "val_mean"])
