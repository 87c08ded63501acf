"""A search finds signal only in real labels, and test labels never affect its choices."""

import numpy as np
import pandas as pd
import pytest

from amr_models.metrics.registry import SPECTRA_METRICS
from amr_models.metrics.scorer import Scorer
from tests.helpers import (
    SMALL_SPEC,
    prepare_table_dataset,
    read_leaderboard,
    read_test_predictions,
    run_in_process,
)

SPEC = SMALL_SPEC | {"space": SMALL_SPEC["space"] | {"lr": [1e-3, 5e-3], "max_epochs": 50}}
METADATA_COLUMNS = ["code", "species", "patient", "split", "simulated"]


def compute_gain_z_score(run):
    """Return the winner's ROC-AUC gain over the species-by-drug baseline, in standard errors.

    The gains are paired, and averaged by patient.
    """
    predictions = read_test_predictions(run)
    scorer = Scorer(
        SPECTRA_METRICS["spectrum_auc"],
        predictions["row"].to_numpy(),
        predictions["resistant"].to_numpy(),
    )
    model_scores = np.mean(
        [scorer.score_groups(logits) for logits in predictions.filter(like="logit_").to_numpy().T],
        0,
    )
    gains = pd.Series(
        model_scores - scorer.score_groups(predictions["baseline"].to_numpy()), scorer.groups.names
    )
    patient_gains = gains.groupby(predictions.groupby("row")["unit"].first()).mean()
    return patient_gains.mean() / patient_gains.sem()


@pytest.mark.parametrize("shuffled", [False, True])
def test_winner_beats_baseline_only_with_real_labels(tables, tmp_path, shuffled):
    features, labels = tables
    labels = labels.copy()
    rng = np.random.default_rng(0)
    for drug in labels.columns.drop(METADATA_COLUMNS) if shuffled else ():
        labels[drug] = labels.groupby("species")[drug].transform(rng.permutation)
    run_in_process(SPEC, prepare_table_dataset(features, labels, tmp_path), tmp_path / "run")
    assert (compute_gain_z_score(tmp_path / "run") > 3) != shuffled


def test_test_labels_do_not_affect_selection(tables, tmp_path):
    features, labels = (table[:200] for table in tables)
    flipped = labels.copy()
    test_mask = labels["split"] == "test"
    flipped[test_mask] = labels[test_mask].replace({"R": "S", "S": "R", "-": "R"})
    flipped["Bacitracin A"] = np.where(test_mask, "R", "-")
    for name, table in (("a", labels), ("b", flipped)):
        data = prepare_table_dataset(features, table, tmp_path / name)
        overrides = "space.embedder=[onehot,lingo]", "pruning.first_rung=2"
        run_in_process(SMALL_SPEC, data, tmp_path / name / "run", *overrides)
    run_a, run_b = (tmp_path / name / "run" for name in "ab")
    pd.testing.assert_frame_equal(
        read_leaderboard(run_a), read_leaderboard(run_b), check_exact=True
    )
    assert (
        next(run_a.glob("tests/*.json")).read_text() != next(run_b.glob("tests/*.json")).read_text()
    )
