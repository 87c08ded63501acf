"""A model card: description, training data, test scores and limitations."""

import textwrap

from amr_models.metrics.calls import NO_CALLS_WARNING, CallRules, compute_min_calibration_size
from amr_models.metrics.scores import BASELINE, Scores
from amr_models.serialization import StoredModel
from search.reports.disclosure import redact_methods
from search.reports.html import SIMULATED_WARNING
from search.reports.methods import describe_search_methods
from search.reports.terminal import format_score
from search.results.run_results import RunResults

INTENDED_USE = (
    "For research, not for treatment decisions. It has been scored only on held-out data from the "
    "same dataset. Other sites, instruments and years can differ: run `amr-search evaluate` on "
    "your own labelled data first."
)


def format_model_card(
    results: RunResults,
    name: str,
    model: StoredModel,
    rules: CallRules,
    scores: Scores | None,
    score_key: str,
) -> str:
    """`score_key` is the model's key in `scores.models`."""
    manifest = results.manifest
    test_text = "Its group is still open, so it has not been tested."
    if scores and score_key in scores.models:
        metric_texts = (
            f"{metric} {format_score(metric_score.mean)} "
            f"({format_score(scores.get_score(BASELINE, metric).mean)})"
            for metric, metric_score in scores.models[score_key].items()
        )
        test_text = (
            f"With the baseline's in brackets: {'; '.join(metric_texts)}. These pool all that the "
            "model predicts. The run's report has details and intervals."
        )
    drugs = model.fields.get("data", {}).get("trained_drugs")
    target = (
        f"resistance to {', '.join(drugs)}" if drugs else "a multidrug-resistant culture in the ICU"
    )
    sections = {
        "Model": f"{name}. It predicts {target}.",
        "Intended use": _format_intended_use(results),
        "Data": f"{redact_methods(manifest)} The data hash is {manifest.data_hash[:12]}.".strip(),
        "Training": " ".join([describe_search_methods(results), *results.format_caveats()]),
        "Test scores": test_text,
        "Calls": _describe_calls(rules),
    }
    if warnings := model.get_privacy_warnings():
        sections["Privacy"] = " ".join(warnings)
    return _format_sections(sections)


def format_router_card(results: RunResults, axes: str) -> str:
    model = f"A model for each {axes}, which routes by species. Each member's folder has its card."
    return _format_sections({"Model": model, "Intended use": _format_intended_use(results)})


def _format_intended_use(results: RunResults) -> str:
    return f"{SIMULATED_WARNING} {INTENDED_USE}" if results.manifest.simulated else INTENDED_USE


def _format_sections(sections: dict[str, str]) -> str:
    return "\n".join(f"{title}\n{textwrap.fill(text, 100)}\n" for title, text in sections.items())


def _describe_calls(rules: CallRules) -> str:
    if not rules.pairs:
        return NO_CALLS_WARNING
    error_limits = rules.error_limits
    callable_pair_count = sum(pair["s_below"] > 0 for pair in rules.pairs)
    guarantee = (
        f"Alerts are set for a sensitivity of at least {100 - 100 * error_limits.very_major:g}%."
    )
    if error_limits.major < 1:
        guarantee = (
            f"Calls are set for at most {100 * error_limits.very_major:g}% very major and "
            f"{100 * error_limits.major:g}% major errors in each pair. {callable_pair_count:,} of "
            f"{len(rules.pairs):,} pairs have the "
            f"{compute_min_calibration_size(error_limits.very_major)} "
            "resistant validation patients that calling S needs."
        )
    return (
        f"Probabilities are calibrated on validation data. {guarantee} That holds on average, for "
        "patients like those of the validation data. The thresholds are in manifest.json."
    )
