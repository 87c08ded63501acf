"""Choosing an ensemble's weights from its candidates' validation predictions.

This is Caruana's greedy selection (ICML 2004). To limit overfitting, it is repeated on
random halves of the patients and averaged, and few members are kept.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from amr_models.metrics.scorer import Scorer
from amr_models.metrics.thresholds import compute_log_odds, logit, sigmoid
from amr_models.serialization import StoredModel

ROUND_COUNT = 8
HALF_SPLIT_COUNT = 3
MAX_MEMBER_COUNT = 8
MIN_PROBABILITY = 1e-9

SignedScoreFunction = Callable[[np.ndarray], float]
"""Scores a probability for each label. Higher is better."""


class Candidates(NamedTuple):
    """The trials from which an ensemble's members are selected."""

    val_logits: Mapping[str, np.ndarray]
    """The concatenated logits of all replicates, by trial key. The best trial is first."""
    open_model: Callable[[str], AbstractContextManager[Path]]
    """Opens the model directory of a trial, given the trial key."""

    def compute_logits(self, label_indices: np.ndarray) -> np.ndarray:
        """Average each trial's replicates, and return candidates × labels."""
        trial_logits = self.val_logits.values()
        return np.stack([compute_mean_logits(logits, label_indices) for logits in trial_logits])

    @contextmanager
    def open_members(self, members: np.ndarray) -> Iterator[dict[str, StoredModel]]:
        """Open the models of the candidates with the indices `members`, by trial key."""
        keys = np.array(list(self.val_logits))[members].tolist()
        with ExitStack() as stack:
            yield {key: StoredModel.open(stack.enter_context(self.open_model(key))) for key in keys}


def create_signed_score_function(scorer: Scorer) -> SignedScoreFunction:
    limits = MIN_PROBABILITY, 1 - MIN_PROBABILITY
    return lambda probabilities: (
        scorer.sign * scorer.compute_mean(logit(probabilities.clip(*limits)))
    )


def outperforms_best_candidate(
    scorer: Scorer, ensemble_probabilities: np.ndarray, candidates: np.ndarray
) -> bool:
    """Return whether `ensemble_probabilities` score better than the first row of `candidates`."""
    compute_signed_score = create_signed_score_function(scorer)
    return compute_signed_score(ensemble_probabilities) > compute_signed_score(candidates[0])


def compute_mean_logits(val_logits: np.ndarray, label_indices: np.ndarray) -> np.ndarray:
    """Compute each label's logit of the mean probability, from concatenated replicate logits."""
    return compute_log_odds(
        *(np.bincount(label_indices, sigmoid(sign * val_logits)) for sign in (1, -1))
    )


def select_ensemble_weights(
    probabilities: np.ndarray, units: np.ndarray, create_scorer: Callable[[np.ndarray], Scorer]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the members' indices among the candidates, and their weights.

    Args:
        probabilities: candidates × labels, the best candidate first.
        units: each label's patient.
        create_scorer: creates a scorer for the labels that a mask selects.
    """
    unique_units, unit_indices = np.unique(units, return_inverse=True)
    rng = np.random.default_rng(0)
    masks = [np.ones(len(unit_indices), bool)]
    for _ in range(HALF_SPLIT_COUNT):
        half = rng.permutation(len(unique_units))[unit_indices] % 2 == 0
        masks += [half, ~half]
    weight_sums = np.sum(
        [
            compute_greedy_weights(
                probabilities[:, mask], create_signed_score_function(create_scorer(mask))
            )
            for mask in masks
        ],
        0,
    )
    weight_sums[0] += not weight_sums.any()
    members = np.sort(np.argsort(-weight_sums, kind="stable")[:MAX_MEMBER_COUNT])
    members = members[weight_sums[members] > 0]
    return members, weight_sums[members] / weight_sums[members].sum()


def compute_greedy_weights(
    probabilities: np.ndarray, compute_signed_score: SignedScoreFunction
) -> np.ndarray:
    """Select greedily with replacement. The weights are all zero if no score is defined."""
    probability_sum = np.zeros(probabilities.shape[1])
    selection_counts = np.zeros(len(probabilities))
    best_score = -np.inf
    weights = selection_counts.copy()
    for round_number in range(1, ROUND_COUNT + 1):
        signed_scores = [
            compute_signed_score((probability_sum + candidate) / round_number)
            for candidate in probabilities
        ]
        selected_index = int(np.argmax(signed_scores))
        probability_sum += probabilities[selected_index]
        selection_counts[selected_index] += 1
        if signed_scores[selected_index] > best_score:
            best_score = signed_scores[selected_index]
            weights = selection_counts / round_number
    return weights


def compute_weighted_logits(
    logits: Iterable[np.ndarray], weights: Iterable[np.ndarray]
) -> np.ndarray:
    """The logit of a weighted mean of the members' probabilities."""
    positive_sum = negative_sum = np.array(0.0)
    for member_logits, weight in zip(logits, weights, strict=True):
        positive_sum = positive_sum + weight * sigmoid(member_logits)
        negative_sum = negative_sum + weight * sigmoid(-member_logits)
    return compute_log_odds(positive_sum, negative_sum).astype(np.float32)
