"""Converting logits to probabilities, and choosing the threshold for a positive call."""

from collections.abc import Callable

import numpy as np
import scipy  # Its submodules load on first use, which keeps them off the start-up path.


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return scipy.special.expit(logits, dtype=np.float64)


def logit(probability: np.ndarray) -> np.ndarray:
    return scipy.special.logit(probability, dtype=np.float64)


def compute_ensemble_logits(logits: np.ndarray) -> np.ndarray:
    """The logit of the replicates' mean probability. Replicates are on the first axis."""
    if len(logits) == 1:
        return logits[0]
    return compute_log_odds(sigmoid(logits).sum(0), sigmoid(-logits).sum(0))


def compute_log_odds(positive_sum: np.ndarray, negative_sum: np.ndarray) -> np.ndarray:
    """The logit of a mean probability, from the summed probabilities of each class.

    Unlike `logit(mean)`, this preserves the order of probabilities that round to one.
    """
    tiny = np.finfo(float).tiny
    return np.log(positive_sum + tiny) - np.log(negative_sum + tiny)


def find_best_f1_threshold(scores: np.ndarray, positive: np.ndarray) -> float:
    return _find_best_threshold(
        scores,
        positive,
        lambda true_positives, predicted_positives: (
            true_positives / (predicted_positives + positive.sum())
        ),
    )


def find_youden_threshold(scores: np.ndarray, positive: np.ndarray) -> float:
    """The threshold with the lowest sum of the two error rates."""
    positives = positive.sum()
    negatives = (~positive).sum()
    return _find_best_threshold(
        scores,
        positive,
        lambda true_positives, predicted_positives: (
            true_positives * negatives - (predicted_positives - true_positives) * positives
        ),
    )


def _find_best_threshold(
    scores: np.ndarray,
    positive: np.ndarray,
    objective: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> float:
    """Return the midpoint of the optimal lowest positive score and the next lower score."""
    values, rank = np.unique(scores.astype(np.float64), return_inverse=True)
    true_positives, predicted_positives = (
        np.bincount(rank, weights)[::-1].cumsum()[::-1] for weights in (positive, None)
    )
    best_index = int(np.argmax(objective(true_positives, predicted_positives)))
    return float((values[best_index - 1] + values[best_index]) / 2 if best_index else values[0] - 1)
