"""Generation of a paper's methods paragraph from a run."""

from collections import Counter

from amr_models.metrics.calls import ErrorLimits
from search.results.run_results import RunResults
from search.trial import KIND_PARAMETERS

SAMPLER_DESCRIPTIONS = {
    "grid": "from a grid",
    "random": "at random",
    "tpe": "by a tree-structured Parzen estimator",
}


def describe_search_methods(results: RunResults) -> str:
    spec = results.spec
    space = results.space
    records = results.records
    sampling_text = SAMPLER_DESCRIPTIONS[spec.sampler] + (
        " after a fixed list" if spec.portfolio else ""
    )
    model_kinds = [
        f"{name.replace('_', ' ')}: {', '.join(values)}"
        for name in KIND_PARAMETERS
        if name in space.names
        if (
            values := sorted({str(trial.params[name]) for trial in records if name in trial.params})
        )
    ]
    replicate_text = f"{spec.seeds} random {'seed' if spec.seeds == 1 else 'seeds'}"
    validation_text = "the validation split"
    if spec.folds:
        replicate_text = f"{replicate_text} and {spec.folds}-fold cross-validation"
        validation_text = "the held-out folds"
    sentences = [
        f"With amr-search {results.manifest.versions.get('amr-search', '')}, {len(records):,} "
        f"configurations of the task {spec.task} were drawn {sampling_text}"
        + (f" ({'; '.join(model_kinds)})" if model_kinds else "")
        + (f" within {spec.time_budget}." if spec.time_budget else "."),
        f"Each was trained with {replicate_text}, and scored by its mean {spec.metric} on "
        f"{validation_text}, which also stopped the training of networks.",
    ]
    if pruned_count := Counter(record.state for record in records)["pruned"]:
        sentences.append(f"Asynchronous successive halving stopped {pruned_count:,} of them early.")
    if spec.ensemble:
        sentences.append(
            "Their predictions were combined by greedy ensemble selection on the same labels."
        )
    if space.is_repeated:
        sentences.append(
            f"The whole search was repeated on {len(space.partitions)} partitions, each with a new "
            "test third in place of that split."
        )
    if "pair" in space.names:
        sentences.append(
            "A species-drug pair was included only if its training, validation and test labels "
            "each had both classes."
        )
    elif {"species", "site"}.intersection(space.names):
        sentences.append("A species or site was included only if it had test spectra.")
    test_count = max(results.usage.tests.values(), default=0)
    if test_count > 1:
        sentences.append(
            f"The search was continued, so the test data were scored {test_count} times."
        )
    elif test_count:
        sentences.append("The test data took no part in choosing or fitting a model.")
    return " ".join(sentences)


def describe_analysis_methods(error_limits: ErrorLimits | None, units: str) -> str:
    """`error_limits` is None for a model that makes no calls."""
    interval_text = (
        f"The 95% intervals of scores come from resampling {units}, by bootstrap and jackknife. "
        "Those of rates are Wilson's, at Kish's effective sample size."
    )
    if error_limits is None:
        return interval_text
    if error_limits.major < 1:
        threshold_text = (
            "Two thresholds for each species-drug pair were fitted there by split conformal "
            f"prediction, for at most {100 * error_limits.very_major:g}% very major and "
            f"{100 * error_limits.major:g}% major errors."
        )
    else:
        threshold_text = (
            "The threshold for an alert was fitted there by split conformal prediction, for a "
            f"sensitivity of at least {100 - 100 * error_limits.very_major:g}%."
        )
    return (
        "Probabilities were calibrated by Platt scaling on validation data. "
        f"{threshold_text} {interval_text}"
    )
