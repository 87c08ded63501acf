"""Per-pair ensemble weights, shrunk towards the overall weights when a pair has few labels."""

from typing import NamedTuple

import numpy as np

from amr_models.families.pair_models import PairCounts
from amr_models.metrics.registry import Metric
from amr_models.metrics.selection import (
    compute_greedy_weights,
    create_signed_score_function,
    outperforms_best_candidate,
    select_ensemble_weights,
)
from amr_models.spectra.metrics import SpectraScorer
from data_prep.spectra.dataset import LabelledSpectra

MIN_PAIR_MINORITY_COUNT = 25
SHRINKAGE_LABEL_COUNT = 100
"""Per-pair weights count n / (n + this), where n is the minority-class validation count."""


class Selection(NamedTuple):
    members: np.ndarray
    """Indices into the candidates."""
    weights: np.ndarray
    """Species × drugs × members. The last row, for other species, has the overall weights."""


def select_ensemble(
    probabilities: np.ndarray,
    labels: LabelledSpectra,
    units: np.ndarray,
    species: np.ndarray,
    drug_count: int,
    metric: Metric,
) -> Selection:
    """Select members and weights. `probabilities` is candidates × labels, best first.

    `units` and `species` have an index per spectrum. On `labels`, the result never scores worse
    than the best candidate alone.
    """

    def create_scorer(label_mask: np.ndarray) -> SpectraScorer:
        return SpectraScorer(metric, labels.filter_labels(label_mask))

    members, global_weights = select_ensemble_weights(
        probabilities, units[labels.spectrum], create_scorer
    )
    member_probabilities = probabilities[members]
    counts = PairCounts.from_labels(labels, species, drug_count)
    weights = np.tile(global_weights, (*counts.tested.shape, 1))
    label_pairs = (species[labels.spectrum], labels.drug)
    minority_counts = counts.minority_counts
    if len(members) > 1 and (counts.tested > 0).sum() > 1:
        for pair in zip(*np.nonzero(minority_counts >= MIN_PAIR_MINORITY_COUNT), strict=True):
            pair_mask = (label_pairs[0] == pair[0]) & (label_pairs[1] == pair[1])
            pair_weights = compute_greedy_weights(
                member_probabilities[:, pair_mask],
                create_signed_score_function(create_scorer(pair_mask)),
            )
            if pair_weights.any():
                pair_fraction = minority_counts[pair] / (
                    minority_counts[pair] + SHRINKAGE_LABEL_COUNT
                )
                weights[pair] += pair_fraction * (pair_weights - weights[pair])
    ensemble_probabilities = (weights[label_pairs] * member_probabilities.T).sum(1)
    if outperforms_best_candidate(
        SpectraScorer(metric, labels), ensemble_probabilities, probabilities
    ):
        return Selection(members, weights.astype(np.float32))
    return Selection(np.zeros(1, int), np.ones((*counts.tested.shape, 1), np.float32))
