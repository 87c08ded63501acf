"""The effect of candidate features on a model's logits, and their association with the labels.

Two real rows swap a random half of their features, and the change in the model's logit is regressed
on the change in each feature. Swapping decorrelates the features, so a feature has an effect only
if the model responds to it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import norm, rankdata

from amr_models.metrics.thresholds import compute_ensemble_logits

SWAP_COUNT = 1000
MAX_CANDIDATE_COUNT = 250
TOP_FEATURE_COUNT = 20
MIN_AGREEMENT = 0.6
SIGNIFICANCE_LEVEL = 0.05

PredictFunction = Callable[[np.ndarray], np.ndarray]
"""From rows to logits: replicates × rows × outputs."""


class Effects(NamedTuple):
    """The change in the logit for one standard deviation of a candidate."""

    model: np.ndarray
    """Candidates × outputs."""
    replicates: np.ndarray
    """Replicates × candidates × outputs."""


def measure_effects(
    x: np.ndarray, candidate_indices: np.ndarray, values: np.ndarray, predict: PredictFunction
) -> Effects:
    """Estimate the effect of each candidate.

    `candidate_indices` has the candidate of each column of `x`, or -1. `values` is rows ×
    candidates.
    """
    rng = np.random.default_rng(0)
    first, second = rng.integers(len(x), size=(2, SWAP_COUNT))
    is_swapped = rng.random((SWAP_COUNT, values.shape[1])) < 0.5
    # Both hybrids keep the first row's other columns, which therefore cancel.
    takes_second = is_swapped[:, candidate_indices], ~is_swapped[:, candidate_indices]
    hybrid_logits, complement_logits = (
        predict(np.where(mask & (candidate_indices >= 0), x[second], x[first]))
        for mask in takes_second
    )
    standardized = values / np.where(values.std(0) > 0, values.std(0), 1)
    change = (standardized[second] - standardized[first]) * np.where(is_swapped, 1, -1)
    solver = np.linalg.solve(change.T @ change + np.eye(change.shape[1]), change.T)
    return Effects(
        solver
        @ (compute_ensemble_logits(hybrid_logits) - compute_ensemble_logits(complement_logits)),
        solver @ (hybrid_logits - complement_logits),
    )


def compute_max_correlations(x: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Compute each column's maximum absolute correlation with any output, to select candidates."""
    x = x - x.mean(0)
    logits = logits - logits.mean(0)
    norms = np.outer(np.linalg.norm(x, axis=0), np.linalg.norm(logits, axis=0))
    return (np.abs(x.T @ logits) / np.where(norms > 0, norms, 1)).max(1)


def rank_top_features(
    effects: Effects,
    output_index: int,
    values: np.ndarray,
    positive: np.ndarray,
    units: np.ndarray,
    test_count: int,
) -> pd.DataFrame:
    """Return the candidates with the largest effects on one output, by candidate index.

    Args:
        values, positive, units: of the rows that have a result for this output.
        test_count: features × outputs, for the Bonferroni correction.
    """
    effect = effects.model[:, output_index]
    replicate_effects = effects.replicates[..., output_index]
    top_indices = np.argsort(-abs(effect), kind="stable")[:TOP_FEATURE_COUNT]
    top_indices = top_indices[effect[top_indices] != 0]
    agreement = np.full(len(top_indices), np.nan)
    if len(replicate_effects) > 1:
        is_high = rankdata(-abs(replicate_effects), "min", axis=1) <= 2 * TOP_FEATURE_COUNT
        agreement = (is_high & (np.sign(replicate_effects) == np.sign(effect)))[
            :, top_indices
        ].mean(0)
    z_scores = np.sign(effect[top_indices]) * _compute_association_z_scores(
        values[:, top_indices], positive, units
    )
    p_values = np.minimum(1, 2 * test_count * norm.sf(z_scores))
    columns = {
        "importance": abs(effect[top_indices]),
        "direction": np.where(effect[top_indices] > 0, "resistant", "susceptible"),
        "rank": np.arange(len(top_indices)) + 1,
        "agreement": agreement,
        "p_value": p_values,
        "stable": (p_values < SIGNIFICANCE_LEVEL) & ~(agreement < MIN_AGREEMENT),
    }
    return pd.DataFrame(columns, top_indices)


def _compute_association_z_scores(
    values: np.ndarray, positive: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """Compute each column's z-score against the labels, with the variance clustered by patient."""
    centred = values - values.mean(0)
    centred_labels = positive - positive.mean()
    terms = centred * centred_labels[:, None]
    by_patient = pd.DataFrame(terms).groupby(units).sum().to_numpy()
    # Each estimate of the variance is too small for some rare features, but never both.
    variance = np.maximum((by_patient**2).sum(0), (centred**2).sum(0) * centred_labels.var())
    return terms.sum(0) / np.sqrt(np.where(variance > 0, variance, 1))
