"""The preset `icu-best`, and ensembles of ICU trials."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import search
from amr_models import load_model
from amr_models.icu_families.classifiers import build_features
from amr_models.icu_families.params import IcuFamilyParams
from data_prep import InputError
from data_prep.icu.dataset import IcuDataset, Windows
from tests.helpers import SMALL_ICU_SPEC, read_leaderboard, run_and_export

FOUR_TRIAL_OVERRIDES = "trials=4", "time_budget=none", "folds=2", "space.max_epochs=5"


@pytest.fixture(scope="module")
def export(icu_data, tmp_path_factory):
    return run_and_export(
        "icu-best", icu_data, tmp_path_factory.mktemp("icu-best"), *FOUR_TRIAL_OVERRIDES
    )


def test_preset_searches_four_families_and_beats_mask_baseline(export):
    families = set(read_leaderboard(export.parent / "run")["classifier"])
    assert families == {"logistic", "lstm", "lightgbm", "extra_trees"}
    (best,) = pd.read_csv(export / "best.csv").to_dict("records")
    assert best["ensemble_roc_auc"] > best["baseline_roc_auc"] + 0.1
    assert pd.read_csv(export / "ensemble.csv")["weight"].sum() == pytest.approx(1)


@pytest.mark.parametrize(("subdirectory", "prefix"), [("models", "ensemble"), ("single", "single")])
def test_exported_models_reproduce_search_scores(export, icu_data, tmp_path, subdirectory, prefix):
    (best,) = pd.read_csv(export / "best.csv").to_dict("records")
    scores = search.evaluate(export / subdirectory / "all", icu_data, tmp_path)
    scores = scores.query("model == 'model'").set_index("metric")["value"]
    metrics = ["average_precision", "roc_auc"]
    if prefix == "ensemble":
        metrics.append("f1")
    for metric in metrics:
        assert scores[metric] == pytest.approx(best[f"{prefix}_{metric}"], abs=1e-4)


def test_lstm_search_supports_ensemble(icu_data, tmp_path):
    export = run_and_export(
        SMALL_ICU_SPEC, icu_data, tmp_path, "ensemble=true", "space.max_epochs=2"
    )
    (best,) = pd.read_csv(export / "best.csv").to_dict("records")
    windows = IcuDataset(icu_data).windows
    test_windows = windows[windows.test]
    ensemble, single = (load_model(export / name / "all") for name in ("models", "single"))
    weights = pd.read_csv(export / "ensemble.csv")["weight"]
    assert sorted(ensemble.shares) == pytest.approx(sorted(weights))
    member_risks = [expit(member.logits(test_windows)).mean(0) for member in ensemble.parts]
    risks = {
        "ensemble": ensemble.shares @ member_risks,
        "single": expit(single.logits(test_windows)).mean(0),
    }
    for name, risk in risks.items():
        assert best[f"{name}_roc_auc"] == pytest.approx(
            roc_auc_score(test_windows.mdr, risk), abs=1e-4
        )
    assert 0 < best["bce_roc_auc"] < 1


def test_pickled_classifier_requires_trust(icu_data, tmp_path):
    plugin_override = (
        "space.classifier={sklearn.neighbors:KNeighborsClassifier: {algorithm: kd_tree}}"
    )
    export = run_and_export(
        "icu-best", icu_data, tmp_path, "trials=1", *FOUR_TRIAL_OVERRIDES[1:3], plugin_override
    )
    with pytest.raises(InputError, match="--trust-code"):
        search.evaluate(export, icu_data, tmp_path / "out")


def test_totals_count_latest_slots_within_stay():
    exposure = np.zeros((1, 8, 2), bool)
    present = np.arange(8)[None] >= 2
    exposure[0, [0, 3, 7], 0] = True
    windows = Windows(exposure, present, *np.zeros((3, 1), bool))
    totals = build_features(windows, IcuFamilyParams()).reshape(4, 3)
    assert totals.T.tolist() == [[1, 1, 1, 2], [0, 0, 0, 0], [1, 2, 4, 6]]
