"""Fitting and evaluating the calibration of probabilities."""

from typing import Any, NamedTuple

import numpy as np

from amr_models.metrics.bootstrap import Z_95, Interval
from amr_models.metrics.thresholds import compute_ensemble_logits, logit, sigmoid

PRIOR_PRECISION = 0.5
"""The precision of the prior that shrinks a fit towards the identity. Matters with few labels."""
MIN_SLOPE = 0.02
"""The slope of an uninformative model. It is positive, so that the ranking is never reversed."""
MIN_PAIR_MINORITY_COUNT = 25
MIN_PAIR_EVIDENCE = 3
"""A per-pair calibration needs the minority-class count above, and this `_compute_evidence`."""


class Calibration(NamedTuple):
    """Platt scaling: an affine map of the logits, which preserves their order."""

    slope: Any = 1.0
    intercept: Any = 0.0
    """Scalars, or arrays with an entry for each prediction."""

    @classmethod
    def fit(cls, logits: np.ndarray, positive: np.ndarray, units: np.ndarray) -> "Calibration":
        """Fit Platt scaling, shrunk towards the identity when the likelihood gain is small.

        Without shrinkage, a fit on few patients overfits and degrades a calibrated model.
        """
        estimate = cls._fit_penalized(logits, positive)
        shrinkage_factor = 1 - 1 / max(
            1, _compute_evidence(estimate(logits), logits, positive, units)
        )
        return cls(
            1 + shrinkage_factor * (estimate.slope - 1), shrinkage_factor * estimate.intercept
        )

    def refine_for_pair(
        self, logits: np.ndarray, positive: np.ndarray, units: np.ndarray
    ) -> "Calibration":
        """Return a calibration fitted on one pair if it is significantly better, else `self`."""
        centre = float(logits.mean())
        scale = float(logits.std())
        if min(positive.sum(), (~positive).sum()) < MIN_PAIR_MINORITY_COUNT or scale < 1e-6:
            return self
        slope, intercept = self._fit_penalized((logits - centre) / scale, positive)
        pair_calibration = Calibration(slope / scale, intercept - slope * centre / scale)
        return (
            pair_calibration
            if _compute_evidence(pair_calibration(logits), self(logits), positive, units)
            > MIN_PAIR_EVIDENCE
            else self
        )

    @classmethod
    def _fit_penalized(cls, logits: np.ndarray, positive: np.ndarray) -> "Calibration":
        ones = np.ones((len(logits), 1))
        slope_offset, intercept = _fit_logistic_regression(
            np.c_[logits, ones], positive, logits, PRIOR_PRECISION
        )
        if (slope := 1 + slope_offset) < MIN_SLOPE:
            slope = MIN_SLOPE
            (intercept,) = _fit_logistic_regression(ones, positive, slope * logits, PRIOR_PRECISION)
        return cls(float(slope), float(intercept))

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return self.slope * logits.astype(float) + self.intercept

    def calibrate_probability(self, probability: float) -> float:
        return float(sigmoid(self(logit(np.array(probability)))))

    def compute_probability(self, replicate_logits: np.ndarray) -> np.ndarray:
        """Compute the calibrated ensemble probability. Replicates are on the first axis."""
        return sigmoid(self(compute_ensemble_logits(replicate_logits)))

    def compute_spread(self, replicate_logits: np.ndarray) -> np.ndarray:
        """Compute the standard deviation of the replicates' calibrated probabilities."""
        if len(replicate_logits) < 2:
            return np.full(replicate_logits.shape[1:], np.nan)
        return sigmoid(self(replicate_logits)).std(0, ddof=1)


def estimate_slope_and_intercept(
    logits: np.ndarray, positive: np.ndarray, units: np.ndarray
) -> tuple[Interval, Interval]:
    """Ideally 1 and 0. The intercept is fitted with a slope of 1: calibration in the large."""
    ones = np.ones((len(logits), 1))

    def estimate_first_weight(x: np.ndarray, offset: float) -> Interval:
        weights = _fit_logistic_regression(x, positive, logits, penalty=1e-6)
        scores, inverse = _compute_sandwich_terms(x, logits + x @ weights, positive, units)
        value = offset + weights[0]
        margin = Z_95 * np.linalg.norm(scores @ inverse[0])
        return Interval(value, value - margin, value + margin)

    return estimate_first_weight(np.c_[logits, ones], 1), estimate_first_weight(ones, 0)


def _compute_evidence(
    fitted_logits: np.ndarray, reference_logits: np.ndarray, positive: np.ndarray, units: np.ndarray
) -> float:
    """Compute a calibration's log-likelihood gain, divided by the expected gain under the null.

    The divisor is 1 for independent labels, and larger if a patient's errors are correlated.
    """
    scores, inverse = _compute_sandwich_terms(
        np.c_[fitted_logits, np.ones(len(fitted_logits))], fitted_logits, positive, units
    )
    expected_null_gain = max(1, float((scores @ inverse * scores).sum()) / 2)
    return (
        _compute_total_log_loss(reference_logits, positive)
        - _compute_total_log_loss(fitted_logits, positive)
    ) / expected_null_gain


def _compute_sandwich_terms(
    x: np.ndarray, fitted_logits: np.ndarray, positive: np.ndarray, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each patient's gradient and the inverse information, for a robust variance."""
    probabilities = sigmoid(fitted_logits)
    unit_indices = np.unique(units, return_inverse=True)[1]
    scores = np.stack(
        [np.bincount(unit_indices, column * (positive - probabilities)) for column in x.T], 1
    )
    return scores, np.linalg.pinv(x.T * (probabilities * (1 - probabilities)) @ x)


def _compute_total_log_loss(logits: np.ndarray, positive: np.ndarray) -> float:
    return float((np.logaddexp(0, logits) - logits * positive).sum())


def _fit_logistic_regression(
    x: np.ndarray, positive: np.ndarray, offset: np.ndarray, penalty: float
) -> np.ndarray:
    """Logistic regression with an offset, which scikit-learn's lacks."""
    from scipy.optimize import minimize

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = offset + x @ weights
        total = _compute_total_log_loss(logits, positive) + penalty / 2 * weights @ weights
        return total / len(logits), (x.T @ (sigmoid(logits) - positive) + penalty * weights) / len(
            logits
        )

    return minimize(compute_loss_and_gradient, np.zeros(x.shape[1]), jac=True, tol=1e-8).x
