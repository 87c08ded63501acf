"""Everything that release 0.3.0 stored still opens. That release wrote `tests/stored/0.3.0`."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import search
from amr_models import predict
from data_prep import simulate_icu
from tests.helpers import run_in_process

STORED = Path(__file__).parents[2] / "stored/0.3.0"
RELEASED_CURVES = json.loads((STORED / "unfinished/trials.json").read_text())
"""For each task, the validation curve of every trial of the completed search, by trial key."""


def assert_matches_stored_table(actual, file_name):
    expected = pd.read_parquet(STORED / file_name)
    pd.testing.assert_frame_equal(actual[expected.columns], expected, check_dtype=False, atol=1e-6)


def test_calibrated_ensemble_reproduces_probabilities_and_calls():
    predictions = predict(STORED / "best-export", STORED / "data", split="test")
    assert_matches_stored_table(predictions, "predictions.parquet")
    assert set(predictions["call"].dropna()) == {"S", "R", "uncertain"}


def test_icu_ensemble_reproduces_risks(tmp_path):
    risks = predict(STORED / "icu-best-export", simulate_icu(tmp_path, n=420), hours=200)
    assert_matches_stored_table(risks, "risks.parquet")


@pytest.mark.parametrize(("export", "data"), [("best", "data"), ("icu-best", "icu-data")])
def test_evaluation_reproduces_exported_scores(export, data, tmp_path):
    best = pd.read_csv(STORED / f"{export}-export/best.csv")
    scores = search.evaluate(STORED / f"{export}-export", STORED / data, tmp_path)
    model_scores = scores.query("model == 'model'").set_index("metric")["value"]
    expected = {metric: best[f"ensemble_{metric}"].item() for metric in model_scores.index}
    assert expected and model_scores.to_dict() == pytest.approx(expected, abs=1e-5)


def test_finished_run_exports_the_same_ensemble(tmp_path):
    run = shutil.copytree(STORED / "best-run", tmp_path / "run")
    assert search.status(run).state == "finished"
    search.export(run, tmp_path / "export", max_very_major=0.15, max_major=0.15)
    predictions = predict(tmp_path / "export", STORED / "data", split="test")
    assert_matches_stored_table(predictions, "predictions.parquet")


@pytest.mark.parametrize("task", RELEASED_CURVES)
def test_unfinished_run_resumes_with_the_same_trial_keys(task, tmp_path):
    run = shutil.copytree(STORED / "unfinished" / task, tmp_path / "run")
    stored_records = {path: path.read_bytes() for path in (run / "trials").iterdir()}
    data = STORED / ("icu-data" if task.startswith("icu") else "data")

    new_trials = run_in_process(run / "spec.yaml", data, run)

    expected_curves = RELEASED_CURVES[task]
    assert len(new_trials) == len(expected_curves) - len(stored_records) > 0
    assert all(path.read_bytes() == content for path, content in stored_records.items())
    records = {path.stem: json.loads(path.read_text()) for path in (run / "trials").iterdir()}
    assert records.keys() == expected_curves.keys()
    for key, curve in expected_curves.items():
        # Release 0.3 fitted trees to exact values, and not to microaggregated ones.
        tolerance = 0.05 if "trees" in records[key]["params"] else 1e-3
        assert records[key]["values"] == pytest.approx(curve, abs=tolerance)
    assert search.status(run).state == "finished"
