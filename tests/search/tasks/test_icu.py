import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import search
from amr_models import IcuModel
from amr_models.icu.trainer import IcuTrainer
from data_prep import IcuDataset, InputError, prepare_icu, simulate_icu
from tests.helpers import SMALL_ICU_SPEC, read_leaderboard, read_test_predictions, run_in_process

PARTITION_OVERRIDES = (
    "partitions=3",
    "best_per=loss",
    "space.dropout=[0.2,0.5]",
    "space.max_epochs=3",
)


def compute_auc_and_error(run, column):
    """The test ROC-AUC, and its standard error from a bootstrap over patients."""
    predictions = read_test_predictions(run)
    scores = predictions.filter(like=column).mean(axis=1)
    unit_indices = pd.factorize(predictions["unit"])[0]
    weights = np.random.default_rng(0).poisson(1, (40, unit_indices.max() + 1))[:, unit_indices]
    bootstrap_aucs = [roc_auc_score(predictions["mdr"], scores, sample_weight=w) for w in weights]
    return roc_auc_score(predictions["mdr"], scores), np.std(bootstrap_aucs)


def test_auc_is_at_chance_without_signal(tmp_path):
    prepare_icu(simulate_icu(tmp_path / "events", n=20_000, signal=False), tmp_path / "data")
    overrides = "space.loss=bce", "space.batch_size=256", "space.max_epochs=15", "folds=2"
    run_in_process(SMALL_ICU_SPEC, tmp_path / "data", tmp_path / "run", *overrides)
    for column in ("logit", "baseline"):
        auc, error = compute_auc_and_error(tmp_path / "run", column)
        assert abs(auc - 0.5) < 3 * error < 0.04


def test_best_model_beats_mask_baseline_with_signal(icu_data, tmp_path):
    run_in_process(SMALL_ICU_SPEC, icu_data, tmp_path / "run")
    (model_auc, error), (baseline_auc, baseline_error) = (
        compute_auc_and_error(tmp_path / "run", c) for c in ("logit", "base")
    )
    assert model_auc - baseline_auc > 3 * np.hypot(error, baseline_error)

    best = search.export(tmp_path / "run", tmp_path / "export").iloc[0]
    assert (best["anchor"], best["data"], best["metric"]) == (
        "risk-set",
        "simulated",
        "average_precision",
    )
    assert min(best[["test_f1", "bce_f1", "logistic_f1", "knn_f1"]]) > best["baseline_f1"]
    model = IcuModel.load(tmp_path / "export/models/all")
    windows = IcuDataset(icu_data).windows
    stored_logits = read_test_predictions(tmp_path / "run").filter(like="logit")
    np.testing.assert_array_equal(model.logits(windows[windows.test]).T, stored_logits)
    run_in_process(tmp_path / "export/best.yaml", icu_data, tmp_path / "rerun")
    assert read_leaderboard(tmp_path / "rerun")["val_mean"].item() == best["val_mean"]


def test_partitions_are_stacked_selected_independently_and_aggregated(
    icu_data, tmp_path, monkeypatch
):
    epoch_calls = []
    run_epoch = IcuTrainer.run_epoch
    monkeypatch.setattr(
        IcuTrainer, "run_epoch", lambda *args: (epoch_calls.append(1), run_epoch(*args))
    )
    run_in_process(
        SMALL_ICU_SPEC,
        icu_data,
        tmp_path / "run",
        *PARTITION_OVERRIDES,
        "pruning=none",
        "space.threshold=half",
    )
    table = read_leaderboard(tmp_path / "run")
    assert len(table) == 12 and len(epoch_calls) < 12 * 3 / 1.4
    assert (table.groupby(["loss", "partition"])["best"].sum() == 1).all()

    best = search.export(tmp_path / "run", tmp_path / "export").set_index("loss")
    partition_scores = pd.read_csv(tmp_path / "export/partitions.csv").groupby("loss")[
        "test_roc_auc"
    ]
    assert best["test_roc_auc"].to_dict() == pytest.approx(partition_scores.mean().to_dict())
    assert best["test_roc_auc_sd"].to_dict() == pytest.approx(partition_scores.std().to_dict())
    assert not {"models", "best.yaml"} & {path.name for path in (tmp_path / "export").iterdir()}

    run_in_process(
        SMALL_ICU_SPEC,
        icu_data,
        tmp_path / "unstacked",
        *PARTITION_OVERRIDES,
        "space.threshold=half",
    )
    stacked_scores, unstacked_scores = (
        read_leaderboard(tmp_path / n).set_index("trial")["val_mean"] for n in ("run", "unstacked")
    )
    assert stacked_scores.to_dict() == pytest.approx(unstacked_scores.to_dict(), abs=1e-3)


def test_wrong_dataset_kind_is_rejected(small_dataset_path, tmp_path):
    with pytest.raises(InputError, match="expected an amr-search ICU dataset"):
        run_in_process(SMALL_ICU_SPEC, small_dataset_path, tmp_path)
