"""Calibration and the error limits of calls, by simulation."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from amr_models.metrics.breakdown import build_pair_table
from amr_models.metrics.calibration import Calibration, estimate_slope_and_intercept
from amr_models.metrics.calls import (
    DEFAULT_COLUMNS,
    CallRules,
    ErrorLimits,
    compute_calls,
    compute_min_calibration_size,
)
from amr_models.metrics.thresholds import sigmoid


def simulate_results(rng, patient_count, pair_count=1, separation=1.5, max_isolate_count=1):
    """A patient's isolates share their result and most of their score."""
    unit = np.repeat(
        np.arange(patient_count), rng.integers(1, max_isolate_count + 1, patient_count)
    )
    resistant = (rng.random((pair_count, patient_count)) < 0.3)[:, unit]
    logit = rng.normal(size=(pair_count, patient_count))[:, unit] + 0.2 * rng.normal(
        size=resistant.shape
    )
    columns = {"species": "", "drug": np.arange(pair_count).astype(str).repeat(len(unit))}
    columns |= {"unit": np.tile(unit, pair_count), "resistant": resistant.ravel()}
    return pd.DataFrame(columns | {"logit": (logit + separation * resistant).ravel()})


def apply_rules(rules, table):
    table = table.assign(**rules.get_columns(table["species"], table["drug"]))
    return table.assign(
        call=compute_calls(sigmoid(rules.calibration(table["logit"].to_numpy())), table)
    )


@pytest.mark.parametrize(("patients", "isolates"), [(150, 1), (600, 1), (300, 6)])
@pytest.mark.parametrize("risk", [ErrorLimits(), ErrorLimits(0.1, 0.05)])
def test_error_limits_hold_and_are_tight_on_new_patients(patients, isolates, risk):
    rng = np.random.default_rng(0)
    rules = CallRules.fit(simulate_results(rng, patients, 400, max_isolate_count=isolates), risk)
    test_results = apply_rules(rules, simulate_results(rng, 300, 400, max_isolate_count=isolates))
    very_major = (test_results["call"] == "S")[test_results["resistant"]].mean()
    major = (test_results["call"] == "R")[~test_results["resistant"]].mean()
    assert 0.5 * risk.very_major < very_major < risk.very_major + 0.003
    assert 0.5 * risk.major < major < risk.major + 0.003


@pytest.mark.parametrize(("count", "call"), [(32, "uncertain"), (33, "S")])
def test_susceptible_call_requires_min_resistant_patient_count(count, call):
    assert compute_min_calibration_size(0.03) == 33 and compute_min_calibration_size(0.05) == 19
    unit = np.r_[np.arange(count).repeat(3), 1000 + np.arange(500)]
    table = pd.DataFrame({"species": "", "drug": "d", "unit": unit, "resistant": unit < 1000})
    table["logit"] = np.where(table["resistant"], 5.0, -5.0)
    test_results = apply_rules(CallRules.fit(table, ErrorLimits()), table)
    assert set(test_results["call"][~test_results["resistant"]]) == {call}
    assert set(test_results["call"][test_results["resistant"]]) == {"R"}
    assert build_pair_table(test_results)["more_resistant_needed"].item() == 33 - count


def test_tied_scores_unknown_pairs_and_unusual_input_are_uncertain():
    table = simulate_results(np.random.default_rng(0), 500).assign(logit=-1.0)
    rules = CallRules.fit(table, ErrorLimits())
    for rounding in (-1e-6, 1e-6):
        assert set(apply_rules(rules, table.assign(logit=rounding - 1))["call"]) == {"uncertain"}
    assert set(apply_rules(rules, table.assign(drug="other", logit=-30.0))["call"]) == {"uncertain"}
    columns = rules.get_columns(["", ""], ["0", "0"])
    assert compute_calls(np.zeros(2), columns, [False, True]).tolist() == ["S", "uncertain"]


def test_distribution_shift_is_detected_with_few_false_positives():
    rng = np.random.default_rng(0)
    false_positives = []
    for _ in range(20):
        rules = CallRules.fit(simulate_results(rng, 300, 5), ErrorLimits())
        table = build_pair_table(apply_rules(rules, simulate_results(rng, 1500, 5)))
        false_positives.append(table[["very_major_exceeded", "major_exceeded"]].any(axis=None))
    assert sum(false_positives) <= 3
    shifted = build_pair_table(apply_rules(rules, simulate_results(rng, 1500, 5, separation=0.2)))
    assert shifted["very_major_exceeded"].sum() >= 3 and not shifted["major_exceeded"].any()


@pytest.mark.parametrize("patients", [25, 200])
def test_pair_intervals_cover_true_values(patients):
    rng = np.random.default_rng(0)
    thresholds = {"s_below": 0.6, "r_above": 0.8}

    def simulate_pair_table(*size):
        simulated = simulate_results(rng, *size, max_isolate_count=3).assign(
            **DEFAULT_COLUMNS | thresholds
        )
        simulated = simulated.assign(val_resistant=50, val_susceptible=50)
        return build_pair_table(
            simulated.assign(call=compute_calls(sigmoid(simulated["logit"]), simulated))
        )

    true_values = simulate_pair_table(20_000, 1).iloc[0]
    small_sample_table = simulate_pair_table(patients, 300)
    for name in ("roc_auc", "average_precision", "very_major", "major", "uncertain", "ppv", "npv"):
        defined_rows = small_sample_table.dropna(subset=name)
        covered = (defined_rows[f"{name}_low"] <= true_values[name]) & (
            true_values[name] <= defined_rows[f"{name}_high"]
        )
        assert covered.mean() >= 0.9, name


def test_calibration_inverts_affine_distortion():
    rng = np.random.default_rng(0)
    true_logits = rng.normal(-1, 1.5, 20_000)
    positive = rng.random(len(true_logits)) < sigmoid(true_logits)
    distorted = 3 * true_logits + 2
    units = np.arange(len(true_logits))
    calibration = Calibration.fit(distorted, positive, units)
    assert calibration == pytest.approx((1 / 3, -2 / 3), abs=0.04)
    slope, _ = estimate_slope_and_intercept(distorted, positive, units)
    assert slope.low < 1 / 3 < slope.high < 0.4
    slope, intercept = estimate_slope_and_intercept(true_logits + 0.5, positive, units)
    assert intercept.low < -0.5 < intercept.high < -0.4
    assert Calibration.fit(-true_logits, positive, units).slope > 0


def simulate_correlated_labels(rng, patient_count, drug_count=12):
    """Simulate calibrated logits. Half of a patient's labels share one uniform draw."""
    logits = rng.normal(-1, 1.5, (patient_count, 1)) + rng.normal(size=(patient_count, drug_count))
    uniform_draws = rng.random((patient_count, drug_count))
    uniform_draws[:, : drug_count // 2] = uniform_draws[:, :1]
    return (
        logits.ravel(),
        (uniform_draws < sigmoid(logits)).ravel(),
        np.arange(patient_count).repeat(drug_count),
    )


@pytest.mark.parametrize(("distortion", "max_excess_loss"), [(1, 0.003), (3, 0.01)])
def test_small_sample_calibration_has_low_excess_loss(distortion, max_excess_loss):
    rng = np.random.default_rng(0)
    true_logits, test_labels, _ = simulate_correlated_labels(rng, 2000)
    losses = []
    for _ in range(300):
        logits, positive, units = simulate_correlated_labels(rng, 30)
        calibration = Calibration.fit(distortion * logits, positive, units)
        losses.append(log_loss(test_labels, sigmoid(calibration(distortion * true_logits))))
    assert np.mean(losses) - log_loss(test_labels, sigmoid(true_logits)) < max_excess_loss


def test_repeated_isolates_do_not_trigger_per_pair_calibration():
    rng = np.random.default_rng(0)
    shared = Calibration()
    pairs = [
        [array.repeat(5) for array in simulate_correlated_labels(rng, 100, 1)] for _ in range(99)
    ]
    assert sum(shared.refine_for_pair(*pair) != shared for pair in pairs) <= 10
