"""The baselines for the LSTM. Each returns logits for the test windows."""

from collections.abc import Callable

import numpy as np

from amr_models.icu.data import IcuData, get_test_mask, undersample_rows
from amr_models.icu.lstm import build_inputs
from amr_models.icu.metrics import IcuScorer
from amr_models.metrics.registry import Metric
from amr_models.metrics.thresholds import logit
from data_prep.icu.dataset import Windows

PENALTIES = (0.001, 0.005, 0.01, 0.05, 0.1, 0.5)
NEIGHBOUR_COUNTS = np.arange(1, 52, 2)
MIN_VOTE_FRACTION = 0.01
"""Keeps the logit of a unanimous vote finite."""
CHUNK_ROW_COUNT = 1024

CandidateScorer = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Maps training features, training labels and query features to logits for each setting."""


def fit_mask_baseline(training_data: IcuData, partition: int | None) -> list[float]:
    """Fit a logistic regression to the presence mask alone. Return its weights and bias."""
    from sklearn.linear_model import LogisticRegression

    windows = training_data.windows[~get_test_mask(training_data.windows, partition)]
    regression = LogisticRegression(class_weight="balanced", solver="newton-cholesky", tol=1e-12)
    regression.fit(windows.present.astype(float), windows.mdr)
    return [*regression.coef_[0].tolist(), float(regression.intercept_[0])]


def compute_mask_logits(baseline: list[float], windows: Windows) -> np.ndarray:
    return windows.present @ np.array(baseline[:-1]) + baseline[-1]


def predict_logistic_path(x: np.ndarray, mdr: np.ndarray, query_x: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import (
        LogisticRegression,
    )  # Slow to import, and prediction needs none.

    model = LogisticRegression(max_iter=500, warm_start=True)
    return np.array(
        [model.set_params(alpha=1 / c).fit(x, mdr).decision_function(query_x) for c in PENALTIES]
    )


def predict_nearest_neighbours(x: np.ndarray, mdr: np.ndarray, query_x: np.ndarray) -> np.ndarray:
    """Return the logit of the fraction of neighbours with MDR, by Jaccard distance."""
    neighbour_counts = NEIGHBOUR_COUNTS.clip(max=len(x))
    votes = []
    for start in range(0, len(query_x), CHUNK_ROW_COUNT):
        rows = query_x[start : start + CHUNK_ROW_COUNT]
        intersection = rows @ x.T
        union = rows.sum(1)[:, None] + x.sum(1) - intersection
        neighbour_indices = np.argsort((union - intersection) / np.maximum(union, 1), kind="stable")
        votes.append(
            mdr[neighbour_indices[:, : neighbour_counts[-1]]].cumsum(1)[:, neighbour_counts - 1]
            / neighbour_counts
        )
    return logit(np.concatenate(votes).T.clip(MIN_VOTE_FRACTION, 1 - MIN_VOTE_FRACTION))


def compute_baseline_logits(
    training_data: IcuData,
    partition: int | None,
    features: str,
    test: Windows,
    metric: Metric,
    seed: int,
) -> dict[str, np.ndarray]:
    """Logits of the mask baseline and of the paper's two, undersampled and tuned on the folds."""
    mdr = training_data.windows.mdr
    rng = np.random.default_rng([seed, 3])
    x, test_x = (
        build_inputs(windows, features).swapaxes(0, 1).reshape(len(windows), -1)
        for windows in (training_data.windows, test)
    )
    splits = [(train, val) for _, train, val in training_data.iter_splits(partition, [seed])]
    all_rows = np.concatenate(splits[0])
    # Shuffled, so that ties in distance favour neither class.
    *fold_rows, final_rows = (
        rng.permutation(undersample_rows(rows, mdr, rng))
        for rows in (*(train for train, _ in splits), all_rows)
    )

    def tune_and_predict(score_candidates: CandidateScorer) -> np.ndarray:
        total_scores = sum(
            np.array(
                [
                    IcuScorer(metric, mdr[val])(logits)
                    for logits in score_candidates(x[rows], mdr[rows], x[val])
                ]
            )
            for rows, (_, val) in zip(fold_rows, splits, strict=True)
        )
        return score_candidates(x[final_rows], mdr[final_rows], test_x)[
            np.argmax(metric.sign * total_scores)
        ]

    return {
        "baseline": compute_mask_logits(fit_mask_baseline(training_data, partition), test),
        "logistic": tune_and_predict(predict_logistic_path),
        "knn": tune_and_predict(predict_nearest_neighbours),
    }
