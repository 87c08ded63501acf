"""The summary section: the winner, its difference from the baseline, and its uncertainty."""

from collections import defaultdict
from statistics import fmean

import numpy as np
from scipy.special import stdtr

from amr_models.metrics.bootstrap import DRAW_COUNT, Interval
from amr_models.metrics.comparison import Comparison, Estimate
from amr_models.metrics.predictions import Predictions
from amr_models.metrics.registry import Metric
from amr_models.metrics.scores import BASELINE, ENSEMBLE, FOREST, PLAIN_BCE, REPLICATES, SINGLE
from amr_models.plugins import is_plugin
from search.reports.glossary import describe_metric
from search.reports.html import Block, CollapsibleBlock, Section, Table
from search.reports.terminal import format_interval, format_score
from search.results.run_results import RunResults
from search.results.winners import Winner, get_tested_winners
from search.spec.registry import SPECTRA
from search.trial import TrialResult

POOLING_TRAIT = "is_pooled_in_reports"
SIGNIFICANCE_LEVEL = 0.05
MODEL = "model"
SUMMARY_TITLE = "The answer"
SCORES_TITLE = "Pooled scores"
REFERENCE_DESCRIPTIONS = {
    FOREST: "a default random forest for each pair",
    "logistic": "logistic regression",
    "knn": "nearest neighbours",
    PLAIN_BCE: "the same network under plain BCE",
    "untuned": "the source model without fine-tuning",
    SINGLE: "its best single trial",
}
PLUGIN_METRIC_RESAMPLE_COUNT = 200
"""Fewer bootstrap resamples, because a plugin metric is called once per resample."""


def select_main_winner(results: RunResults) -> Winner | None:
    """Return the winner to report in detail: by first site, then most training data, then score."""
    sites = results.space.get_values("site") if "site" in results.space.names else [None]

    def get_sort_key(winner: Winner) -> tuple:
        params = winner.records[0].params
        signed_score = fmean(record.signed_score for record in winner.records)
        return -sites.index(params.get("site")), params.get("train_spectra", 0), signed_score

    return max(get_tested_winners(results, POOLING_TRAIT), key=get_sort_key, default=None)


def build_summary_sections(
    results: RunResults, main_winner: Winner | None, trust_code: bool
) -> tuple[Section, Section]:
    """Return the summary section and the section of pooled scores."""
    spec = results.spec
    score_section = Section(SCORES_TITLE, [])
    if main_winner is None:
        return Section(
            SUMMARY_TITLE, ["No group is decided, so nothing has been tested."]
        ), score_section
    if results.space.is_repeated:
        return Section(SUMMARY_TITLE, _summarize_partitions(results)), score_section
    metrics = spec.get_reported_metrics()
    if is_plugin(spec.metric) and not trust_code:
        del metrics[spec.metric]
    metric = next(iter(metrics))
    resample_count = PLUGIN_METRIC_RESAMPLE_COUNT if is_plugin(metric) else DRAW_COUNT
    comparison = Comparison.from_predictions(
        {MODEL: main_winner.predictions}, metrics, resample_count
    )
    verdict, score_details = build_score_blocks(
        comparison, main_winner.predictions, metric, metrics[metric], "test"
    )
    reference_sentences, reference_table = _compare_with_references(
        main_winner.predictions, metric, metrics[metric], resample_count
    )
    if spec.entry.data is SPECTRA and FOREST not in main_winner.predictions.references:
        reference_sentences.append(
            "A default random forest would have taken too long beside this search."
        )
    result_sentence, selection_blocks = _describe_result(
        results, main_winner, {metric: metrics[metric]}, resample_count
    )
    blocks: list[Block] = [
        result_sentence,
        " ".join([verdict, *reference_sentences]),
        describe_metric_and_baseline(metric, main_winner.predictions),
    ]
    if len(main_winner.records) == 1:
        if metric != spec.metric and (test_scores := results.scores[main_winner.records[0].key]):
            model_score, baseline_score = (
                format_score(test_scores.get_score(model, spec.metric).mean)
                for model in (ENSEMBLE, BASELINE)
            )
            blocks.append(
                f"Its test {spec.metric} is {model_score}, and the baseline's {baseline_score}. "
                "For an interval, write the report with --trust-code."
            )
        selection_blocks += _compare_runners_up(results, main_winner.records[0])
    selection_blocks += results.format_hints()
    title = "How it was chosen" if results.space.has_one_test_set else "The other winners"
    folded_blocks = [CollapsibleBlock(title, selection_blocks)] if selection_blocks else []
    return Section(SUMMARY_TITLE, blocks), Section(
        SCORES_TITLE, [*score_details, *reference_table, *folded_blocks]
    )


def describe_metric_and_baseline(metric: str, predictions: Predictions) -> str:
    return f"{describe_metric(metric)} The baseline {predictions.BASELINE_DESCRIPTION}.".strip()


def _describe_result(
    results: RunResults, main_winner: Winner, metric_by_name: dict[str, Metric], resample_count: int
) -> tuple[str, list[Block]]:
    """Return a sentence that names the result, and a table of its members or of all winners."""
    if len(winners := get_tested_winners(results, POOLING_TRAIT)) > 1:
        (name,) = metric_by_name
        comparisons = (
            Comparison.from_predictions(
                {MODEL: candidate.predictions}, metric_by_name, resample_count
            )
            for candidate in winners
        )
        rows = [
            (winner.name, *_format_estimates(comparison.estimates[name]))
            for winner, comparison in zip(winners, comparisons, strict=True)
        ]
        text = (
            f"There are {len(winners)} winners, on different data. This report is about "
            f"{main_winner.name}."
        )
        return text, [Table(["winner", f"test {name}", BASELINE, "difference"], rows)]
    if len(main_winner.records) > 1:
        return (
            f"The result is {main_winner.name}: {len(main_winner.records)} winners, scored as one.",
            [],
        )
    record = main_winner.records[0]
    role = "winner" if results.is_finished else "best so far"
    best_text = f"{record.name}, with a validation {results.spec.metric} of "
    best_text += f"{format_score(record.val_mean, record.val_sd)}."
    if len(members := results.get_ensemble_members(record)) < 2:
        return f"The {role} is {best_text}", []
    table = Table(
        ["member", "weight"], [(member.name, f"{weight:.2f}") for member, weight in members]
    )
    return f"The result is an ensemble of {len(members)} trials. The best alone is {best_text}", [
        table
    ]


def build_score_blocks(
    comparison: Comparison, predictions: Predictions, name: str, metric: Metric, split_name: str
) -> tuple[str, list[Block]]:
    """Return a sentence that compares one model with the baseline, and a table of its scores."""
    finite_estimates = {
        metric_name: estimates
        for metric_name, estimates in comparison.estimates.items()
        if np.isfinite(estimates[MODEL].score.value)
    }
    verdict = f"The {split_name} labels have too few of each class for {name}."
    if name in finite_estimates:
        model_text, baseline_text, difference = _format_estimates(finite_estimates[name])
        verdict = (
            f"It {_describe_outcome(_compute_advantage(finite_estimates[name]), metric)} "
            f"the baseline: {split_name} "
            f"{name} {model_text} against {baseline_text}, a difference of {difference}."
        )
    rows = [
        (metric_name, *_format_estimates(estimates), format_score(estimates[MODEL].replicate_mean))
        for metric_name, estimates in finite_estimates.items()
    ]
    columns = "metric", split_name, BASELINE, "difference", "mean of single replicates"
    note = " Sensitivity and its like are at the threshold that training chose, not the alerts'."
    return verdict, [
        f"Each of these pools all {comparison.label_count:,} "
        "labels. Scores are those of the exported "
        "model, which averages its replicates' probabilities. The 95% intervals come from "
        f"resampling the {comparison.unit_count:,} {comparison.units}, and differences are paired."
        + (note if "sensitivity" in finite_estimates else ""),
        Table(columns, sorted(rows, key=lambda row: row[0] != name), data=comparison.to_table()),
    ]


def _compare_with_references(
    predictions: Predictions, name: str, metric: Metric, resample_count: int
) -> tuple[list[str], list[Block]]:
    """Compare with the reference models: a sentence per outcome, and the paired differences."""
    logits = predictions.references
    references = {
        reference_name: predictions.with_reference_logits(logits[reference_name])
        for reference_name in REFERENCE_DESCRIPTIONS
        if reference_name in logits
    }
    if not references:
        return [], []
    estimates = Comparison.from_predictions(
        {MODEL: predictions} | references, {name: metric}, resample_count
    ).estimates[name]
    outcomes = defaultdict(list)
    rows = []
    for reference_name in references:
        if np.isfinite((advantage := _compute_advantage(estimates, reference_name)).value) and any(
            advantage
        ):
            reference_score = estimates[reference_name].score
            outcomes[_describe_outcome(advantage, metric)].append(
                f"{REFERENCE_DESCRIPTIONS[reference_name]} ({format_score(reference_score.value)})"
            )
            rows.append(
                (
                    REFERENCE_DESCRIPTIONS[reference_name],
                    format_interval(*reference_score),
                    format_interval(*advantage, "+"),
                )
            )
    sentences = [
        f"It {outcome} {(' and ' if outcome == 'beats' else ' or ').join(names)}."
        for outcome, names in outcomes.items()
    ]
    table = Table(["rival", f"its test {name}", "the model's minus the rival's"], rows)
    return sentences, [table] if rows else []


def _describe_outcome(advantage: Interval, metric: Metric) -> str:
    signed_advantage = [metric.sign * value for value in advantage]
    if signed_advantage[0] <= 0:
        return "does not beat"
    return "beats" if min(signed_advantage) > 0 else "is not significantly better than"


def _compute_advantage(estimates: dict[str, Estimate], reference_name: str = BASELINE) -> Interval:
    """Return the model's score minus that of `reference_name`."""
    value, low, high = estimates[reference_name].difference
    return Interval(-value, -high, -low)


def _format_estimates(estimates: dict[str, Estimate]) -> list[str]:
    scores = (format_interval(*estimates[name].score) for name in (MODEL, BASELINE))
    return [*scores, format_interval(*_compute_advantage(estimates), "+")]


def _summarize_partitions(results: RunResults) -> list[Block]:
    metric = results.spec.metric
    leaders = results.get_leaders()
    models = ENSEMBLE, REPLICATES, BASELINE
    rows = [
        (
            leader.name,
            *(format_score(*leader.scores.get_score(model, metric)[:2]) for model in models),
        )
        for leader in leaders
        if leader.scores
    ]
    losing_count = sum(leader.loses_to_baseline(metric, results.spec.sign) for leader in leaders)
    return [
        f"{len(rows) - losing_count} of {len(rows)} groups score better than the baseline. Each "
        "partition chose its own configuration, so there is no single winner.",
        Table(["group", f"test {metric}", "mean of single replicates", BASELINE], rows),
        "Means and deviations are over partitions. Their test sets overlap, so no interval "
        f"is given. {describe_metric(metric)}",
    ]


def _compare_runners_up(results: RunResults, winner: TrialResult) -> list[Block]:
    axes = results.spec.params.DATA_AXES
    other_records = [
        record
        for record in sorted(results.records, key=lambda record: record.index)
        if record is not winner
        and all(record.params.get(axis) == winner.params.get(axis) for axis in axes)
    ]
    complete_records = sorted(
        (trial for trial in other_records if trial.state == "complete"),
        key=lambda trial: -trial.signed_score,
    )
    pruned_count = sum(record.state == "pruned" for record in other_records)
    note = (
        f" Pruned trials ({pruned_count:,}) did not finish, and are not compared."
        if pruned_count
        else ""
    )
    if not complete_records:
        return [f"No other configuration is complete.{note}"]
    if (replicate_count := len(winner.best)) < 2:
        return ["With only one replicate, the winner cannot be tested against the other trials."]
    p_values = [compute_p_value(winner.best, record.best) for record in complete_records]
    rows = [
        (record.name, format_score(record.val_mean, record.val_sd), f"{p:.2f}")
        for record, p in zip(complete_records, p_values, strict=True)
        if p >= SIGNIFICANCE_LEVEL
    ]
    significance_text = (
        "is not significantly" if p_values[0] >= SIGNIFICANCE_LEVEL else "is significantly"
    )
    text = (
        f"The runner-up {significance_text} worse (p = {p_values[0]:.2g}, {replicate_count} "
        "replicates, paired t-test)."
    )
    if replicate_count < 4:
        text += " So few replicates can show only large differences."
    table = Table(["not significantly worse than the winner", "validation", "p"], rows)
    return [text + note, table] if rows else [text + note]


def compute_p_value(first: list[float], second: list[float]) -> float:
    differences = np.subtract(first, second)
    if np.ptp(differences) < 1e-12:  # The t-test is undefined at zero variance.
        return float(not differences.any())
    # `scipy.stats.ttest_rel` gives the same value, but takes half a second to import.
    standard_error = differences.std(ddof=1) / np.sqrt(len(differences))
    return float(2 * stdtr(len(differences) - 1, -abs(differences.mean()) / standard_error))
