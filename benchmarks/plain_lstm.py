"""The baseline for one ICU fit: a `torch.nn.LSTM` in a Tune trial."""

import time

import numpy as np
import torch
from sklearn.metrics import average_precision_score, f1_score

from amr_models.icu.data import IcuData
from amr_models.icu.lstm import build_inputs
from amr_models.icu.params import IcuParams
from amr_models.training.losses import make_loss


def fit_baseline_lstm(config: dict, training_data: IcuData, metric: str) -> None:
    from ray import tune

    torch.set_num_threads(1)
    params = IcuParams(hidden=config["hidden"], alpha=config["alpha"], dropout=config["dropout"])
    _, train, val = list(training_data.iter_splits(None, [0]))[config["fold"]]
    x = torch.from_numpy(build_inputs(training_data.windows, "all"))
    mdr = torch.tensor(training_data.windows.mdr)
    # As in the project's LSTM, the presence mask supplies the bias, so packing is unnecessary.
    lstm = torch.nn.LSTM(x.shape[-1], params.hidden, bias=False)
    head = torch.nn.Linear(params.hidden, 1)
    optimizer = torch.optim.Adam([*lstm.parameters(), *head.parameters()], params.lr, fused=True)
    loss_function = make_loss(params.loss, params)
    best_score = 0.0
    checks_without_improvement = 0
    start = time.time()
    for _ in range(params.max_epochs):
        for rows in torch.tensor(np.random.permutation(train)).split(params.batch_size):
            dropout_mask = torch.nn.functional.dropout(
                torch.ones(len(rows), x.shape[-1]), params.dropout
            )
            dropout_mask[:, -1] = 1
            optimizer.zero_grad()
            logits = head(lstm(x[:, rows] * dropout_mask)[0][-1])[:, 0]
            loss_function(logits, mdr[rows].float()).mean().backward()
            optimizer.step()
        with torch.no_grad():
            logits = head(lstm(x[:, val])[0][-1])[:, 0]
        is_f1 = metric == "f1"
        score = (
            f1_score(mdr[val], logits > 0) if is_f1 else average_precision_score(mdr[val], logits)
        )
        checks_without_improvement = (
            0 if score > best_score or not best_score else checks_without_improvement + 1
        )
        best_score = max(best_score, score)
        tune.report({"score": best_score, "start": start, "end": time.time()})
        if checks_without_improvement == params.patience:
            return
