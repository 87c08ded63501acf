from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn import metrics
from sklearn.neighbors import KNeighborsClassifier

from amr_models import IcuModel
from amr_models.icu.baselines import predict_nearest_neighbours
from amr_models.icu.data import IcuData, get_test_mask
from amr_models.icu.lstm import build_inputs, compute_logits, initialize_weights, unpack_weights
from amr_models.icu.metrics import IcuScorer
from amr_models.icu.params import IcuParams
from amr_models.icu.trainer import IcuTrainer
from amr_models.metrics.thresholds import find_best_f1_threshold
from data_prep import IcuDataset


@pytest.fixture(scope="module")
def problem(icu_data):
    return IcuData.load(IcuDataset(icu_data), folds=3)


def test_stack_matches_torch_lstm_started_at_admission(problem):
    rng = np.random.default_rng(0)
    windows = problem.windows[np.arange(0, 240, 20)]
    assert len(set(windows.present.sum(1))) > 2
    weights = torch.tensor(
        np.stack([initialize_weights(rng, 17, 7) for _ in range(3)])
    ).requires_grad_()
    x = torch.from_numpy(build_inputs(windows, "all")).view(14, 3, 4, 17)
    reference_lstm = torch.nn.LSTM(16, 7)
    expected_logits = []
    for fit, (input_weights, recurrent_weights, output_weights, bias) in enumerate(
        zip(*unpack_weights(weights, 17, 7), strict=True)
    ):
        parameters = {"weight_ih_l0": input_weights[:, :-1], "bias_ih_l0": input_weights[:, -1]}
        parameters |= {"weight_hh_l0": recurrent_weights, "bias_hh_l0": torch.zeros(28)}
        for sequence in x[:, fit].unbind(1):
            states, _ = torch.func.functional_call(
                reference_lstm, parameters, sequence[sequence[:, -1] > 0, :-1]
            )
            expected_logits.append(states[-1] @ output_weights + bias)
    outputs = compute_logits(weights, x, 7), torch.cat(expected_logits).view(3, 4)
    torch.testing.assert_close(*outputs)
    gradients = (
        torch.autograd.grad(output, weights, torch.arange(12.0).view(3, 4)) for output in outputs
    )
    torch.testing.assert_close(*gradients, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("loss", ["undersample", "focal"])
def test_fit_is_identical_with_and_without_stacking(problem, loss):
    params = IcuParams(loss=loss, batch_size=128)
    unstacked = IcuTrainer(problem, "roc_auc").create_replicates(params, [1])
    unstacked.stopping.checks_without_improvement[1:] = params.patience
    trainer = IcuTrainer(problem, "roc_auc")
    other = trainer.create_replicates(IcuParams(loss="bce", batch_size=128), [5])
    stacked = trainer.create_replicates(params, [0, 1])
    for _ in range(2):
        for replicates in (unstacked, other, stacked):
            replicates.train_and_validate()
    np.testing.assert_allclose(
        unstacked.arrays["weights"][0], stacked.arrays["weights"][3], atol=1e-5
    )
    assert unstacked.arrays["epochs"].tolist() == [2, 0, 0]


def test_masked_slot_values_are_ignored(problem):
    windows = problem.windows
    filled = replace(
        problem, windows=replace(windows, exposure=windows.exposure | ~windows.present[..., None])
    )
    assert filled.windows.exposure.sum() > 2 * windows.exposure.sum()
    first, second = (
        IcuTrainer(training_data, "roc_auc")
        .create_replicates(IcuParams(), [0])
        .train_and_validate()
        for training_data in (problem, filled)
    )
    assert first == second


def test_folds_and_partitions_do_not_split_patients(icu_data):
    training_data = IcuData.load(IcuDataset(icu_data), 5, partitioned=True)
    windows = training_data.windows
    test_masks = []
    for partition in (None, 1, 2):
        test_masks.append(test_mask := get_test_mask(windows, partition))
        for _, train, val in training_data.iter_splits(partition, [0, 1]):
            patient_sets = [set(windows.unit[rows]) for rows in (train, val, test_mask)]
            assert sum(map(len, patient_sets)) == len(set(windows.unit))
            assert windows.mdr[val].mean() == pytest.approx(1 / 6, abs=0.01)
    assert len({test_mask.tobytes() for test_mask in test_masks}) == 3


def test_restore_and_save_preserve_best_weights_and_threshold(problem, tmp_path):
    params = IcuParams(loss="bce", patience=2, batch_size=128, lr=0.02)
    replicates, restored = (
        IcuTrainer(problem, "average_precision").create_replicates(params, [0]) for _ in range(2)
    )
    replicates.train_and_validate()
    restored.load_state({name: array.copy() for name, array in replicates.get_state().items()})
    while not (result := replicates.train_and_validate()).finished:
        assert restored.train_and_validate() == result
    replicates.save(tmp_path)
    model = IcuModel.load(tmp_path)
    logits = model.logits(problem.windows)
    mdr = problem.windows.mdr
    scores = [
        metrics.average_precision_score(mdr[val_rows], logits[fit_index, val_rows])
        for fit_index, val_rows in enumerate(replicates.val)
    ]
    assert scores == pytest.approx(result.best, abs=1e-3)
    assert model.threshold < 0


def test_no_early_stopping_while_f1_is_zero(problem):
    replicates = IcuTrainer(problem, "f1").create_replicates(
        IcuParams(alpha=0.01, patience=1, max_epochs=4, lr=0.05), [0]
    )
    results = [replicates.train_and_validate() for _ in range(4)]
    assert results[-1].best == [0, 0, 0] and [result.finished for result in results] == [
        False
    ] * 3 + [True]


def test_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    mdr = rng.random(200) < 0.3
    logits = (rng.normal(size=200) + mdr).round(1).astype(np.float32)
    expected = {
        "roc_auc": metrics.roc_auc_score(mdr, logits),
        "average_precision": metrics.average_precision_score(mdr, logits),
        "f1": metrics.f1_score(mdr, logits > 0),
        "accuracy": metrics.accuracy_score(mdr, logits > 0),
        "sensitivity": metrics.recall_score(mdr, logits > 0),
        "specificity": metrics.recall_score(~mdr, logits <= 0),
    }
    assert {name: IcuScorer(name, mdr)(logits).item() for name in expected} == pytest.approx(
        expected
    )
    best_f1 = max(metrics.f1_score(mdr, logits >= threshold) for threshold in logits)
    assert metrics.f1_score(mdr, logits > find_best_f1_threshold(logits, mdr)) == best_f1


def test_nearest_neighbours_match_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.random((60, 3000)) < 0.4
    query_x = rng.random((9, 3000)) < 0.4
    mdr = rng.random(60) < 0.5
    expected = KNeighborsClassifier(5, metric="jaccard").fit(x, mdr).predict_proba(query_x)[:, 1]
    assert expit(predict_nearest_neighbours(x * 1.0, mdr, query_x * 1.0)[2]) == pytest.approx(
        expected, abs=0.011
    )
