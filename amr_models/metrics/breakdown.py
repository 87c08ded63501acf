"""Scores and error rates for groups of results, such as species-drug pairs, with intervals.

All functions take a table as `Predictions.results` makes it.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import scipy

from amr_models.metrics.bootstrap import Z_95, Draws, Interval, compute_wilson_interval
from amr_models.metrics.calls import (
    PAIR_COLUMNS,
    RESISTANT,
    SUSCEPTIBLE,
    UNCERTAIN,
    compute_min_calibration_size,
)
from amr_models.metrics.registry import SPECTRA_METRICS
from amr_models.metrics.scorer import Scorer
from amr_models.metrics.small_groups import MIN_GROUP_SIZE, OTHER, count_minority_patients

DRAW_COUNT = 400
SIGNIFICANCE_LEVEL = 0.05
RANKING_METRICS = {"roc_auc": ("pair_auc", 3), "average_precision": ("pair_ap", 2)}
"""By column: the metric, and the maximum effective sample size per minority-class patient."""


def build_pair_table(results: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each species-drug pair, by descending minority-class patient count."""
    table = compute_rates(results, PAIR_COLUMNS)
    group = results.groupby(PAIR_COLUMNS).ngroup().to_numpy()
    resistant = results["resistant"].to_numpy()
    draws = Draws.from_units(results["unit"].to_numpy(), DRAW_COUNT)
    minority_counts = count_minority_patients(results, PAIR_COLUMNS).to_numpy()
    for name, (metric, size_factor) in RANKING_METRICS.items():
        scorer = Scorer(SPECTRA_METRICS[metric], group, resistant)
        logits = results["logit"].to_numpy()
        scored_indices = scorer.groups.names
        per_pair = (
            scorer.score_groups(logits),
            scorer.resample_groups(logits, draws).T,
            size_factor * minority_counts[scored_indices],
        )
        intervals = np.full((len(table), 3), np.nan)
        for row, value, samples, max_sample_size in zip(scored_indices, *per_pair, strict=True):
            intervals[row] = draws.compute_small_sample_interval(value, samples, max_sample_size)
        table[_get_interval_columns(name)] = intervals
    if "call" in results:
        table = table.join(_summarize_rules(results, table))
    leading_columns = [
        "tested",
        "resistant",
        *(column for ranking in RANKING_METRICS for column in _get_interval_columns(ranking)),
    ]
    table = table[[*leading_columns, *table.columns.drop(leading_columns)]]
    return table.iloc[np.argsort(-minority_counts, kind="stable")].reset_index()


def build_public_pair_table(results: pd.DataFrame) -> pd.DataFrame:
    """Like `build_pair_table`, but merge pairs with too few patients into a last row, `OTHER`.

    That row has counts and rates only. It is omitted if it is too small, unless it is the only one.
    """
    table = build_pair_table(results)
    is_small = results.groupby(PAIR_COLUMNS)["unit"].transform("nunique") < MIN_GROUP_SIZE
    table = table.merge(results.loc[~is_small, PAIR_COLUMNS].drop_duplicates())
    if len(table) and results.loc[is_small, "unit"].nunique() < MIN_GROUP_SIZE:
        return table
    remainder = compute_rates(
        results[is_small].assign(species=OTHER, drug=OTHER), PAIR_COLUMNS
    ).reset_index()
    if "call" in results:
        remainder = remainder.assign(very_major_exceeded=False, major_exceeded=False)
    return pd.concat([table, remainder], ignore_index=True)


def compute_roc_auc_differences(models: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Compute each later model's ROC-AUC minus the first's, by pair. All have the same labels."""
    reference = next(iter(models.values()))
    grouped = reference.groupby(PAIR_COLUMNS)
    draws = Draws.from_units(reference["unit"].to_numpy(), DRAW_COUNT)
    labels = grouped.ngroup().to_numpy(), reference["resistant"].to_numpy()
    scorer = Scorer(SPECTRA_METRICS["pair_auc"], *labels)
    tables = {}
    model_logits = [results["logit"].to_numpy() for results in models.values()]
    values = np.array([scorer.score_groups(logits) for logits in model_logits])
    samples = np.array([scorer.resample_groups(logits, draws).T for logits in model_logits])
    pairs = grouped.size().index[scorer.groups.names]
    for name, *differences in list(
        zip(models, values - values[0], samples - samples[0], strict=True)
    )[1:]:
        intervals = [
            draws.compute_interval(*pair_difference)
            for pair_difference in zip(*differences, strict=True)
        ]
        tables[name] = pd.DataFrame(intervals, pairs, _get_interval_columns("difference"), float)
    return pd.concat(tables, names=["model"]).reset_index() if tables else pd.DataFrame()


def compute_rates(results: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Count each group's labels. If there are calls, add error rates and predictive values."""
    grouped = results.groupby(list(by))
    resistant = results["resistant"].to_numpy()
    table = grouped["resistant"].agg(tested="size", resistant="sum")
    if "call" not in results:
        return table
    is_called_s, is_called_r, is_uncertain = (
        (results["call"] == call).to_numpy() for call in (SUSCEPTIBLE, RESISTANT, UNCERTAIN)
    )
    # A call that is never made has no error rate, and must not dilute a pooled one. An ICU model
    # has no uncertain call, so its sensitivity and specificity are always defined.
    is_binary = (results["max_major"] >= 1).to_numpy()
    can_call_s = (results["s_below"] > 0).to_numpy() | is_binary
    can_call_r = (results["r_above"] < 1).to_numpy() | is_binary
    rate_masks = {
        "very_major": (is_called_s, resistant & can_call_s),
        "major": (is_called_r, ~resistant & can_call_r),
        "uncertain": (is_uncertain, np.ones_like(is_called_s)),
        "ppv": (resistant, is_called_r),
        "npv": (~resistant, is_called_s),
    }
    group = grouped.ngroup().to_numpy()
    unit = pd.factorize(results["unit"])[0]
    for name, (numerator_mask, denominator_mask) in rate_masks.items():
        with np.errstate(invalid="ignore", divide="ignore"):
            total = np.bincount(group, denominator_mask)
            rate = np.bincount(group, numerator_mask & denominator_mask) / total
            effective_size = total**2 / _sum_squared_cluster_sizes(
                group[denominator_mask], unit[denominator_mask], len(table)
            )
            table[_get_interval_columns(name)] = np.transpose(
                compute_wilson_interval(rate, Z_95**2 / effective_size)
            )
    return table


def compute_within_pair_auc(results: pd.DataFrame) -> Interval:
    """Compute `weighted_pair_auc`, which for one pair equals the ROC-AUC."""
    labels = results.groupby(PAIR_COLUMNS).ngroup().to_numpy(), results["resistant"].to_numpy()
    scorer = Scorer(SPECTRA_METRICS["weighted_pair_auc"], *labels)
    logits = results["logit"].to_numpy()
    if not scorer.group_count:
        return Interval(np.nan, np.nan, np.nan)
    draws = Draws.from_units(results["unit"].to_numpy(), DRAW_COUNT // 2)
    max_sample_size = (
        RANKING_METRICS["roc_auc"][1] * count_minority_patients(results, PAIR_COLUMNS).sum()
    )
    return draws.compute_small_sample_interval(
        scorer.compute_mean(logits), scorer.resample_mean(logits, 0, draws), max_sample_size
    )


def _summarize_rules(results: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Return each pair's thresholds, missing validation patient counts and exceeded limits."""
    aggregations = {
        "s_below": "min",
        "r_above": "max",
        "spot_count": "max",
        "mean_s_below": "min",
        "mean_r_above": "max",
        "val_resistant": "min",
        "val_susceptible": "min",
    }
    rules = results.groupby(PAIR_COLUMNS).agg(
        aggregations | {"max_very_major": "max", "max_major": "max"}
    )
    p_values = {}
    for error, class_name, is_resistant in (
        ("very_major", "resistant", True),
        ("major", "susceptible", False),
    ):
        val_count = rules[f"val_{class_name}"]
        limit = rules[f"max_{error}"]
        rules[f"more_{class_name}_needed"] = (compute_min_calibration_size(limit) - val_count).clip(
            lower=0
        )
        class_results = results[results["resistant"] == is_resistant]
        patient_counts = (
            class_results.groupby(PAIR_COLUMNS)["unit"].nunique().reindex(rules.index, fill_value=0)
        )
        # A threshold is itself a random variable, so its error count is beta-binomial.
        error_counts = np.floor(table[error] * patient_counts + 1e-9)
        rank = limit * (val_count + 1)
        is_tested = (rank >= 1) & (limit < 1) & (patient_counts > 0)
        p_values[error] = pd.Series(np.nan, rules.index)
        arguments = (
            column[is_tested]
            for column in (error_counts - 1, patient_counts, rank, val_count + 1 - rank)
        )
        p_values[error][is_tested] = [*map(compute_beta_binomial_tail, *arguments)]
    test_count = max(1, sum(error_p_values.count() for error_p_values in p_values.values()))
    return rules.assign(
        **{
            f"{error_name}_exceeded": p_value < SIGNIFICANCE_LEVEL / test_count
            for error_name, p_value in p_values.items()
        }
    )


def compute_beta_binomial_tail(count: float, trial_count: int, alpha: float, beta: float) -> float:
    """P(X > `count`), as `scipy.stats.betabinom.sf`, which takes a second to import."""
    successes = np.arange(count + 1, trial_count + 1)
    failures = trial_count - successes
    log_choices = -np.log(trial_count + 1) - scipy.special.betaln(successes + 1, failures + 1)
    log_masses = (
        log_choices
        + scipy.special.betaln(successes + alpha, failures + beta)
        - scipy.special.betaln(alpha, beta)
    )
    return float(np.exp(log_masses).sum())


def _sum_squared_cluster_sizes(group: np.ndarray, unit: np.ndarray, group_count: int) -> np.ndarray:
    """Return the denominator of Kish's effective sample size, with each patient as a cluster."""
    cells, sizes = np.unique(group.astype(np.int64) << 32 | unit, return_counts=True)
    return np.bincount(cells >> 32, sizes**2, group_count)


def _get_interval_columns(name: str) -> list[str]:
    return [name, f"{name}_low", f"{name}_high"]
