"""The baseline for a preset's fits: sequential, unpruned, and with no shared computation.

It uses the project's networks, batches and dropout, so that both implementations train the same
models. The optimiser, the metric and the process settings are the libraries' defaults.
"""

import warnings
from collections.abc import Iterator

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn import functional as F

from amr_models.recommender.fit import Fit
from amr_models.spectra.splits import TrainVal
from data_prep.spectra.dataset import LabelledSpectra


def score_classifier(params, split: TrainVal) -> float:
    from xgboost import XGBClassifier

    if params.classifier == "xgboost":
        model = XGBClassifier(n_estimators=params.trees, learning_rate=params.lr, n_jobs=1)
    else:
        scalers = [StandardScaler()] if params.scaling == "standard" else []
        model = make_pipeline(*scalers, LogisticRegression(C=params.C, max_iter=500))
    train, val = (labels.intensities[labels.spectrum] for labels in (split.train, split.val))
    with warnings.catch_warnings(action="ignore"):
        model.fit(train, split.train.resistant)
    # Score margins, because saturated probabilities cause ties.
    is_xgboost = params.classifier == "xgboost"
    margins = model.predict(val, output_margin=True) if is_xgboost else model.decision_function(val)
    return roc_auc_score(split.val.resistant, margins)


def score_network(fit: Fit) -> tuple[float, int]:
    """Train `fit`, and return the best validation score and the step count."""
    schedule = fit.schedule
    best_score = -np.inf
    checks_without_improvement = 0
    for step in run_training_steps(fit):
        if step % schedule.validation_interval == 0 or step == schedule.total_steps:
            score = compute_val_score(fit)
            checks_without_improvement = (
                0
                if score > best_score
                else checks_without_improvement + (step > schedule.warm_up_steps)
            )
            if score > best_score:
                best_score = score
                fit.best_weights = {
                    name: weights.clone() for name, weights in fit.network.state_dict().items()
                }
            if checks_without_improvement == fit.params.patience:
                break
    return best_score, step


def run_training_steps(fit: Fit) -> Iterator[int]:
    params = fit.params
    schedule = fit.schedule
    examples = fit.device_split.examples
    optimizer = torch.optim.AdamW(fit.network.parameters(), weight_decay=params.weight_decay)
    for step in range(1, schedule.total_steps + 1):
        rows = torch.from_numpy(schedule.get_batches(fit.seed, step - 1, step)[0])
        optimizer.param_groups[0]["lr"] = params.lr * min(1, step / schedule.warm_up_steps)
        optimizer.zero_grad()
        x = fit.device_split.spectra[examples.spectrum[rows]]
        weights = examples.weights[rows]
        logits = fit.network(x, examples.drugs[rows], fit.rng)
        loss = F.binary_cross_entropy_with_logits(
            logits, examples.targets[rows], weights, reduction="sum"
        )
        (loss / weights.sum()).backward()
        optimizer.step()
        yield step


def compute_val_score(fit: Fit) -> float:
    device_split = fit.device_split
    logits = device_split.compute_val_logits(fit.network)[device_split.val_labels]
    if fit.params.pair:
        return roc_auc_score(device_split.split.val.resistant, logits)
    return compute_spectrum_auc(device_split.split.val, logits)


def compute_spectrum_auc(val: LabelledSpectra, logits: np.ndarray) -> float:
    starts = np.flatnonzero(np.diff(val.spectrum)) + 1
    per_spectrum = zip(np.split(val.resistant, starts), np.split(logits, starts), strict=True)
    return float(np.mean([roc_auc_score(y, x) for y, x in per_spectrum if 0 < y.sum() < len(y)]))
