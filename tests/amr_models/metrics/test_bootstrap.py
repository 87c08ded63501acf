"""Every registered metric: its resampling against explicit row repetition, and its coverage."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn.metrics import roc_curve

from amr_models.icu.predictions import IcuPredictions
from amr_models.metrics.bootstrap import Draws
from amr_models.metrics.comparison import Comparison
from amr_models.metrics.measure import Measure
from amr_models.metrics.registry import Metric
from amr_models.metrics.thresholds import compute_ensemble_logits, find_youden_threshold
from amr_models.spectra.predictions import SpectraPredictions

PREDICTION_CLASSES = SpectraPredictions, IcuPredictions
METRIC_CASES = [
    pytest.param(kind, name, id=f"{kind.LABEL_COLUMN}-{name}")
    for kind in PREDICTION_CLASSES
    for name in kind.METRICS
]


def simulate_cohort(prediction_class, seed, patient_count=300):
    """Simulate 12 species and 8 drugs. Half of the pairs have at most two resistant labels.

    Another `patient_count // 2` spectra repeat a patient, and share that patient's errors.
    """
    population_rng = np.random.default_rng(77)
    rng = np.random.default_rng(seed)
    shape = (12, 8) if prediction_class is SpectraPredictions else (2, 1)
    rate = np.exp(population_rng.uniform(np.log(0.01 if shape[1] > 1 else 0.1), np.log(0.5), shape))
    separation = population_rng.uniform(0.5, 2.5, shape)
    frequency = 1 / np.arange(1, shape[0] + 1)
    species = rng.choice(shape[0], patient_count, p=frequency / frequency.sum())
    liability, error = 0.6 * rng.normal(size=(2, patient_count, 1)) + 0.8 * rng.normal(
        size=(2, patient_count, shape[1])
    )
    units = np.r_[np.arange(patient_count), rng.integers(patient_count, size=patient_count // 2)]
    row, drug = np.nonzero(rng.random((len(units), shape[1])) < 0.8)
    unit = units[row]
    pair = species[unit], drug
    positive = liability[unit, drug] > norm.isf(rate[pair])
    logits = logit(rate[pair]) + separation[pair] * positive + 0.8 * error[unit, drug]
    logits = logits + 0.5 * rng.normal(size=(2, len(row)))
    baseline = rate[pair] if prediction_class is SpectraPredictions else logit(rate[pair]) + 1.5
    labels = {"row": row, "unit": unit, "isolate": row, "species": pair[0], "drug": drug}
    labels |= {prediction_class.LABEL_COLUMN: positive, "baseline": baseline}
    return prediction_class(pd.DataFrame(labels), logits, np.full(len(row), 0.3))


@pytest.mark.parametrize(("kind", "name"), METRIC_CASES)
def test_resampling_equals_repeating_each_drawn_patients_rows(kind, name):
    predictions = simulate_cohort(kind, 0, 80)
    metric = kind.METRICS[name]
    draws = Draws.from_units(predictions.labels["unit"].to_numpy(), 20)
    scores = predictions.create_scorer(metric).resample_mean(
        predictions.ensemble.round(1), -1, draws
    )
    for draw in (0, 19, -1):
        rows = np.arange(len(predictions)).repeat(
            draws.counts[draw][draws.unit_indices].astype(int)
        )
        copies = predictions.select_rows(rows)
        copies.labels["isolate"] = (
            copies.labels["isolate"] * 100 + pd.Series(rows).groupby(rows).cumcount()
        )
        expected = copies.create_scorer(metric).compute_mean(copies.ensemble.round(1), -1)
        assert scores[draw] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("kind", "name"), METRIC_CASES)
def test_metric_sign_favours_correct_predictions(kind, name):
    predictions = simulate_cohort(kind, 0)
    metric = kind.METRICS[name]
    scorer = predictions.create_scorer(metric)
    correct_logits = np.where(predictions.labels[kind.LABEL_COLUMN], 3.0, -3.0)
    assert metric.sign * scorer.compute_mean(correct_logits) > metric.sign * scorer.compute_mean(
        -correct_logits
    )


@pytest.mark.parametrize("kind", PREDICTION_CLASSES)
def test_intervals_have_nominal_coverage_and_are_centred(kind):
    """The true value is a metric's mean over many simulated test sets."""
    comparisons = [
        Comparison.from_predictions(
            {"model": simulate_cohort(kind, seed, 200)}, kind.METRICS, draw_count=64
        ).estimates
        for seed in range(300)
    ]
    for name in kind.METRICS:
        for model, part in (("model", "score"), ("baseline", "difference")):
            value, low, high = np.array(
                [getattr(comparison[name][model], part) for comparison in comparisons]
            ).T
            coverage = np.mean((low <= value.mean()) & (value.mean() <= high))
            assert 0.90 <= coverage <= 0.98, (name, part, coverage)
            assert (low <= value).all() and (value <= high).all()
            # These two are close to 1, so their intervals extend further downwards.
            relative_position = np.median((value - low) / (high - low))
            assert 0.35 < relative_position < 0.65 or name in ("prec_at_1", "sensitivity"), (
                name,
                part,
                relative_position,
            )


def test_perfect_score_on_few_patients_has_wide_interval():
    predictions = simulate_cohort(IcuPredictions, 3, 14)
    perfect = IcuPredictions(
        predictions.labels, predictions.labels["mdr"].to_numpy(float)[None], predictions.threshold
    )
    estimates = Comparison.from_predictions({"model": perfect}, IcuPredictions.METRICS).estimates[
        "roc_auc"
    ]
    assert estimates["model"].score.value == 1 and estimates["model"].score.low < 0.8


def test_differences_are_paired():
    first = simulate_cohort(SpectraPredictions, 0)
    shifted = SpectraPredictions(first.labels, first.ensemble[None] + 1, first.threshold)
    metric = {"m": SpectraPredictions.METRICS["drug_auc"]}
    second = Comparison.from_predictions({"a": first, "b": shifted}, metric).estimates["m"]["b"]
    assert second.score.high - second.score.low > 0.04
    assert second.difference == pytest.approx((0, 0, 0), abs=1e-5)


def test_measure_subclass_needs_only_score_method():
    class PlainLogLoss(Measure):
        def score(self, positive, logits, threshold):
            return -np.log(np.where(positive, expit(logits), expit(-logits))).mean()

    predictions = simulate_cohort(SpectraPredictions, 0, 60)
    built_in = SpectraPredictions.METRICS["log_loss"]
    metrics = {"plain": Metric(PlainLogLoss, is_proportion=False), "fast": built_in}
    plain, fast = Comparison.from_predictions(
        {"model": predictions}, metrics, draw_count=30
    ).estimates.values()
    assert plain["model"].score == pytest.approx(fast["model"].score)


def test_ensemble_averages_probabilities_and_preserves_order_of_large_logits():
    logits = np.array([[-2.0, 50, 60], [1, 55, 70]])
    assert expit(compute_ensemble_logits(logits)[0]) == pytest.approx(expit(logits[:, 0]).mean())
    assert compute_ensemble_logits(logits)[1] < compute_ensemble_logits(logits)[2] < np.inf


def test_youden_threshold_maximizes_youden_index():
    predictions = simulate_cohort(IcuPredictions, 0)
    scores = predictions.ensemble
    mdr = predictions.labels["mdr"].to_numpy()
    is_called_positive = scores > find_youden_threshold(scores, mdr)
    false_positive_rates, true_positive_rates, _ = roc_curve(mdr, scores)
    assert is_called_positive[mdr].mean() - is_called_positive[~mdr].mean() == pytest.approx(
        max(true_positive_rates - false_positive_rates)
    )
