"""A score is shown under the name of the model and the metric that it belongs to."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import search
from amr_models import predict
from amr_models.metrics.calls import UNKNOWN_SPOT_COUNT_WARNING
from data_prep import Dataset, prepare_table
from tests.helpers import read_test_predictions, run_and_export

STORED = Path(__file__).parents[2] / "stored/0.3.0"
LOGISTIC = {"task": "families", "space": {"classifier": "logistic", "power": 1}, "seeds": 1}
ACCURACY_SOURCE = """
class Accuracy:
    higher_is_better = True

    def __call__(self, labels, probabilities, threshold=0.5):
        return ((probabilities > threshold) == labels).mean()
"""


@pytest.fixture(scope="module")
def ensemble_export(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ensemble")
    search.export(STORED / "best-run", directory, report=False)
    return directory


def evaluate_stored_data(model, output_directory):
    return search.evaluate(model, STORED / "data", output_directory)


def test_evaluate_headline_is_the_search_metric(ensemble_export, tmp_path):
    expected = pd.read_csv(STORED / "best-export/best.csv")["ensemble_weighted_pair_auc"].item()
    detached_model = shutil.copytree(ensemble_export / "models/all", tmp_path / "model")
    for model in (detached_model, STORED / "best-export"):
        headline = evaluate_stored_data(model, tmp_path / "out").iloc[0]
        assert headline["metric"] == "weighted_pair_auc"
        assert headline["value"] == pytest.approx(expected, abs=1e-5)
        page = (tmp_path / "out/report.html").read_text()
        assert f"held-out weighted_pair_auc {expected:.4f}" in page
    assert search.compare([STORED / "best-run"])["metric"].iloc[0] == "weighted_pair_auc"


def test_evaluate_reports_unknown_search_metric(tmp_path):
    model = shutil.copytree(STORED / "best-export/models/all", tmp_path / "model")
    notes = evaluate_stored_data(model, tmp_path / "out").attrs["notes"]
    assert any("does not record its selection metric" in note for note in notes)


def test_test_columns_describe_the_trial_whose_parameters_are_shown(ensemble_export, tmp_path):
    best = pd.read_csv(ensemble_export / "best.csv").iloc[0]
    single_scores = evaluate_stored_data(ensemble_export / best["single_model"], tmp_path)
    assert best["test_weighted_pair_auc"] == pytest.approx(single_scores["value"][0], abs=1e-5)
    released = pd.read_csv(STORED / "best-export/best.csv").iloc[0]
    assert best["ensemble_replicate_weighted_pair_auc"] == released["test_weighted_pair_auc"]
    assert set(released.index) <= set(best.index)


def test_older_model_states_no_error_rate_until_exported_again(ensemble_export, tmp_path):
    for model, is_guaranteed in ((STORED / "best-export", False), (ensemble_export, True)):
        for result in (
            predict(model, STORED / "data", split="test"),
            evaluate_stored_data(model, tmp_path),
        ):
            notes = " ".join(result.attrs["notes"])
            assert (UNKNOWN_SPOT_COUNT_WARNING not in notes) == is_guaranteed
            assert ("at most 3%" in notes or "within 3%" in notes) == is_guaranteed


def test_plugin_metric_gets_the_fitted_threshold(small_dataset_path, tmp_path):
    (tmp_path / "accuracy.py").write_text(ACCURACY_SOURCE)
    spec = LOGISTIC | {"metric": f"{tmp_path / 'accuracy.py'}:Accuracy"}
    export = run_and_export(spec, small_dataset_path, tmp_path)
    best = pd.read_csv(export / "best.csv").iloc[0]
    stored = read_test_predictions(tmp_path / "run")
    mean_logit = logit(expit(stored.filter(like="logit_")).mean(axis=1))
    probability = expit(stored["slope"] * mean_logit + stored["intercept"])
    expected = ((probability > best["threshold_probability"]) == stored["resistant"]).mean()
    assert expected != ((probability > 0.5) == stored["resistant"]).mean()
    assert best[f"ensemble_{best['metric']}"] == pytest.approx(expected)
    notes = search.evaluate(export, small_dataset_path, tmp_path / "out", trust_code=True).attrs[
        "notes"
    ]
    assert any("which evaluate does not compute" in note for note in notes)


def test_predict_meets_error_limits_with_fewer_spots_than_training(tmp_path):
    rng = np.random.default_rng(0)
    drugs = ["Amikacin", "Ampicillin", "Cefepime", "Ceftazidime", "Ceftriaxone", "Ciprofloxacin"]
    drugs += ["Colistin", "Ertapenem", "Gentamicin", "Imipenem", "Meropenem", "Tobramycin"]
    isolate_count = 4000
    isolate = np.arange(isolate_count).repeat(3)
    resistant = rng.random((isolate_count, len(drugs))) < 0.5
    signal = rng.standard_normal(resistant.shape) + 2.5 * resistant
    features = pd.DataFrame(signal[isolate] + rng.standard_normal((len(isolate), len(drugs))))
    spot_ids = pd.Index([f"s{row}" for row in range(len(isolate))], name="id")
    features = features.add_prefix("peak").set_axis(spot_ids)
    labels = pd.DataFrame(np.where(resistant, "R", "S")[isolate], columns=drugs).assign(
        id=spot_ids,
        isolate=[f"i{index}" for index in isolate],
        species="Escherichia coli",
        split=np.array(["train", "val", "val", "test", "test"])[isolate % 5],
    )
    prepare_table(features, labels, tmp_path / "data")
    assert Dataset(tmp_path / "data").spectra["isolate"].nunique() == isolate_count
    export = run_and_export(LOGISTIC, tmp_path / "data", tmp_path)

    test_rows = labels.index[labels["split"] == "test"]
    single_spots = features.iloc[test_rows]
    calls = predict(export, single_spots, species="Escherichia coli")
    calls = calls.pivot(index="spectrum_id", columns="drug", values="call")
    calls = calls.loc[single_spots.index, drugs].to_numpy()
    is_resistant = resistant[isolate[test_rows]]
    assert 0.02 < (calls[is_resistant] == "S").mean() < 0.036
    assert 0.02 < (calls[~is_resistant] == "R").mean() < 0.036

    three_spots = predict(export, tmp_path / "data", split="test")
    search.evaluate(export, tmp_path / "data", tmp_path / "out")
    evaluated = pd.read_csv(tmp_path / "out/predictions.csv")
    assert set(evaluated["spot_count"]) == {3}
    expected_counts = (3 * three_spots["call"].value_counts()).to_dict()
    assert evaluated["call"].value_counts().to_dict() == expected_counts
