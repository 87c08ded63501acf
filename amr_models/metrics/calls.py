"""Calls with bounded error rates: S, R or uncertain, by split conformal prediction for each class.

With n validation patients of one class, a new one falls below the k-th lowest of their scores with
probability at most k / (n + 1). A patient with several isolates has a total weight of 1.

The mean of several spots varies less than one spot, so a threshold is valid only for the number of
spots that it was fitted on. Each pair has thresholds for one spot and for the mean of `spot_count`.
"""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from amr_models.metrics.calibration import Calibration
from amr_models.metrics.spots import SpotLogits
from amr_models.metrics.thresholds import sigmoid
from data_prep.errors import InputError

SUSCEPTIBLE, UNCERTAIN, RESISTANT = CALLS = "S", "uncertain", "R"
THRESHOLD_MARGIN = 1e-4
"""In raw logits. A score that ties with a threshold must not pass it through rounding."""
NO_THRESHOLDS = {
    "s_below": 0.0,
    "r_above": 1.0,
    "spot_count": 1,
    "mean_s_below": 0.0,
    "mean_r_above": 1.0,
}
"""Probabilities: two for a single spot, and two for the mean of `spot_count` spots."""
NO_RULE = NO_THRESHOLDS | {"val_resistant": 0, "val_susceptible": 0}
"""The counts are of validation patients."""
UNKNOWN_SPOT_COUNT = 0
"""Model format 3 fitted its thresholds on the mean of all spots, and did not store their number."""
SPOT_COUNT_QUANTILE = 0.2
"""At most this fraction of a pair's validation isolates has fewer spots than its `spot_count`."""
UNKNOWN_SPOT_COUNT_WARNING = (
    "Release 0.3 fitted this model's thresholds for the validation isolates' number of spots, "
    "which it did not store. Its error rates are not guaranteed. Export the run again."
)
PAIR_COLUMNS = ["species", "drug"]
NO_CALLS_WARNING = (
    "The model is not calibrated and makes no calls. "
    "Either it was exported before its search had selected a winner, or release 0.2 trained it. "
    "Export it after the winner is selected, or run its best.yaml."
)


class ErrorLimits(NamedTuple):
    """Upper limits on the error rates of calls."""

    very_major: float = 0.03
    """The fraction of resistant results that may be called S."""
    major: float = 0.03
    """The fraction of susceptible results that may be called R. At 1, nothing is uncertain."""


def validate_fraction(option: str, value: float) -> float:
    if not 0 < value < 1:
        raise InputError(f"{option} must be between 0 and 1, such as 0.05; got {value:g}.")
    return value


def compute_min_calibration_size(error_rate: Any) -> Any:
    """Compute the minimum validation patient count of a class that guarantees `error_rate`."""
    return np.ceil(1 / error_rate - 1 - 1e-9).astype(int)


@dataclass(frozen=True)
class CallRules:
    """How a model's logits become probabilities and calls. By default every call is uncertain."""

    calibration: Calibration = Calibration()  # noqa: RUF009
    """For pairs that are not listed."""
    error_limits: ErrorLimits = ErrorLimits()  # noqa: RUF009
    pairs: list[dict[str, Any]] = field(default_factory=list)
    """Each has `PAIR_COLUMNS`, its calibration, and the keys of `NO_RULE`."""

    @classmethod
    def fit(
        cls,
        results: pd.DataFrame,
        error_limits: ErrorLimits,
        refine: bool = False,
        spots: SpotLogits | None = None,
    ) -> "CallRules":
        """Fit on validation results with `PAIR_COLUMNS`, `unit`, `resistant` and the raw `logit`.

        With `refine`, a pair may get a separate calibration. `spots` has the raw logits that were
        averaged into `logit`; by default each result has one spot.
        """
        logits = results["logit"].to_numpy(float)
        resistant = results["resistant"].to_numpy(bool)
        units = results["unit"].to_numpy()
        pairs = []
        shared_calibration = Calibration.fit(logits, resistant, units)
        spots = spots or SpotLogits(logits, np.arange(len(results)))
        average_first = cache(spots.average_first)
        spot_rows_by_pair = (
            results[PAIR_COLUMNS].iloc[spots.result_indices].groupby(PAIR_COLUMNS).indices
        )
        for (species, drug), rows in results.groupby(PAIR_COLUMNS).indices.items():
            pair_calibration = (
                shared_calibration.refine_for_pair(logits[rows], resistant[rows], units[rows])
                if refine
                else shared_calibration
            )
            spot_rows = spot_rows_by_pair[species, drug]
            result_indices = spots.result_indices[spot_rows]
            single_thresholds = _fit_thresholds(
                spots.logits[spot_rows],
                resistant[result_indices],
                units[result_indices],
                error_limits,
            )
            spot_count = int(np.quantile(spots.counts[rows], SPOT_COUNT_QUANTILE, method="lower"))
            complete_rows = rows[spots.counts[rows] >= spot_count]
            mean_thresholds = _fit_thresholds(
                average_first(spot_count)[complete_rows],
                resistant[complete_rows],
                units[complete_rows],
                error_limits,
            )
            # Without the isolates that have fewer spots, too few patients may remain for a call.
            if spot_count == 1 or (np.isinf(mean_thresholds) != np.isinf(single_thresholds)).any():
                spot_count = 1
                mean_thresholds = single_thresholds
            s_below, r_above, mean_s_below, mean_r_above = sigmoid(
                pair_calibration(np.r_[single_thresholds, mean_thresholds])
            ).tolist()
            rule = {
                "species": species,
                "drug": drug,
                "s_below": s_below,
                "r_above": r_above,
                "spot_count": spot_count,
                "mean_s_below": mean_s_below,
                "mean_r_above": mean_r_above,
                "val_resistant": len({*units[rows[resistant[rows]]]}),
                "val_susceptible": len({*units[rows[~resistant[rows]]]}),
            }
            pairs.append(rule | pair_calibration._asdict())
        return cls(shared_calibration, error_limits, pairs)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "CallRules":
        """Read the rules from a model's manifest fields. Only an export stores them."""
        if not (stored := fields.get("calls")):
            return cls()
        pairs = [
            {
                "spot_count": UNKNOWN_SPOT_COUNT,
                "mean_s_below": pair["s_below"],
                "mean_r_above": pair["r_above"],
            }
            | pair
            for pair in stored["pairs"]
        ]
        return cls(Calibration(**stored["calibration"]), ErrorLimits(**stored["risk"]), pairs)

    def to_dict(self) -> dict[str, Any]:
        shared_fields = {
            "calibration": self.calibration._asdict(),
            "risk": self.error_limits._asdict(),
        }
        return {"calls": shared_fields | {"pairs": self.pairs}} if self.pairs else {}

    def get_columns(self, species: Any, drugs: Any) -> dict[str, Any]:
        """Return the thresholds, calibration and error limits of each label, as table columns."""
        defaults = NO_RULE | self.calibration._asdict()
        table = pd.DataFrame(self.pairs, columns=[*PAIR_COLUMNS, *defaults]).set_index(PAIR_COLUMNS)
        pair_indices = table.index.get_indexer(pd.MultiIndex.from_arrays([species, drugs]))
        columns = {
            name: np.array([*table[name], value])[pair_indices] for name, value in defaults.items()
        }
        return columns | {
            f"max_{name}": np.full(len(pair_indices), limit)
            for name, limit in self.error_limits._asdict().items()
        }


DEFAULT_COLUMNS = {name: column[0] for name, column in CallRules().get_columns([""], [""]).items()}


def get_calibration(rules: Any) -> Calibration:
    """Return the per-label calibration in `rules`, a result of `CallRules.get_columns`."""
    return Calibration(*(np.asarray(rules[name]) for name in Calibration._fields))


def compute_calls(probability: Any, rules: Any, is_unusual: Any = False) -> np.ndarray:
    """Call each label. `rules` is a result of `CallRules.get_columns`.

    The error limits hold only for input like the validation data, so unusual input is uncertain.
    """
    call_indices = (
        1 - np.asarray(probability < rules["s_below"], int) + (probability > rules["r_above"])
    )
    return np.array(CALLS, object)[np.where(is_unusual, 1, call_indices)]


def call_isolates(spots: SpotLogits, rules: Any, is_unusual: Any = False) -> np.ndarray:
    """Call each result from its spots' calibrated logits. `rules` has a row for each result.

    With more spots than a threshold was fitted on, every subset of that size must pass it. An error
    is then no more likely than for one such subset, whatever the distribution of the spots' noise.
    """
    spot_count = np.asarray(rules["spot_count"], int)
    spot_count = np.where(spot_count == UNKNOWN_SPOT_COUNT, spots.counts, spot_count)
    uses_mean = spots.counts >= spot_count
    lowest, highest = spots.average_extremes(np.where(uses_mean, spot_count, 1))
    is_susceptible = sigmoid(highest) < np.where(uses_mean, rules["mean_s_below"], rules["s_below"])
    is_resistant = sigmoid(lowest) > np.where(uses_mean, rules["mean_r_above"], rules["r_above"])
    return np.array(CALLS, object)[np.where(is_unusual, 1, 1 - is_susceptible + is_resistant)]


def _fit_thresholds(
    logits: np.ndarray, resistant: np.ndarray, units: np.ndarray, error_limits: ErrorLimits
) -> np.ndarray:
    """The raw logits below which to call S and above which to call R. Infinite means never."""
    low = _compute_conformal_threshold(logits[resistant], units[resistant], error_limits.very_major)
    high = low
    if error_limits.major < 1:
        high = -_compute_conformal_threshold(
            -logits[~resistant], units[~resistant], error_limits.major
        )
    if high < low:  # Their midpoint satisfies both limits.
        low = high = (low + high) / 2
    return np.array([low, high])


def _compute_conformal_threshold(scores: np.ndarray, units: np.ndarray, error_rate: float) -> float:
    """Return a threshold that a new score falls below with probability at most `error_rate`."""
    _, unit_indices, unit_sizes = np.unique(units, return_inverse=True, return_counts=True)
    if (max_weight := error_rate * (len(unit_sizes) + 1) - 1 + 1e-9) < 0:
        return -math.inf
    order = np.argsort(scores)
    cumulative_weights = (1 / unit_sizes[unit_indices[order]]).cumsum()
    return (
        float(scores[order[np.searchsorted(cumulative_weights[:-1], max_weight, "right")]])
        - THRESHOLD_MARGIN
    )
