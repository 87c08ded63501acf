"""All that release 0.2.0 stored still opens. That release's code wrote `tests/stored/0.2.0`."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import search
from amr_models import predict
from amr_models.metrics.calls import NO_CALLS_WARNING
from data_prep import Dataset, IcuDataset, simulate_icu
from tests.helpers import read_leaderboard, run_in_process

STORED = Path(__file__).parents[2] / "stored/0.2.0"


def assert_predicts_as_released(model, file_stem):
    expected = pd.read_parquet(STORED / f"{file_stem}.parquet")
    actual = predict(model, STORED / "data", split="test")
    pd.testing.assert_frame_equal(actual[expected.columns], expected, check_dtype=False, atol=1e-6)
    assert (
        set(actual["call"].dropna()) == {"uncertain"} and NO_CALLS_WARNING in actual.attrs["notes"]
    )


@pytest.mark.parametrize("name", ["", "icu-"])
def test_run_reports_and_exports_its_released_scores(name, tmp_path):
    run = shutil.copytree(STORED / f"{name}run", tmp_path / "run")
    assert search.status(run).state == "finished" and len(search.compare([run])) == 12
    assert "The winner is" in Path(search.report(run)).read_text()
    search.export(run, tmp_path / "export")
    expected, actual = (
        pd.read_csv(directory / "best.csv")
        for directory in (STORED / f"{name}export", tmp_path / "export")
    )
    pd.testing.assert_frame_equal(actual[expected.columns], expected)
    scores = search.evaluate(STORED / f"{name}export", STORED / f"{name}data", tmp_path / "scores")
    for row in scores.query("model == 'model'").itertuples():
        assert row.value == pytest.approx(actual[f"ensemble_{row.metric}"].item(), abs=1e-5)


def test_run_resumes_with_wider_space(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    assert (
        len(run_in_process(run / "spec.yaml", STORED / "data", run, "space.lr=[1e-3,1e-2,0.1]"))
        == 1
    )
    assert set(read_leaderboard(STORED / "run")["val_mean"]) < set(
        read_leaderboard(run)["val_mean"]
    )
    assert "evaluated 2 times" in search.status(run).caveats[0]


@pytest.mark.parametrize("name", ["", "icu-"])
def test_configurations_keep_their_keys_and_scores(name, tmp_path):
    run_in_process(STORED / f"{name}run/spec.yaml", STORED / f"{name}data", tmp_path)
    for released_path in (STORED / f"{name}run/trials").iterdir():
        expected, actual = (
            json.loads(path.read_text())
            for path in (released_path, tmp_path / "trials" / released_path.name)
        )
        assert actual["values"] == pytest.approx(expected["values"], abs=1e-3)
    get_key = search.load_spec({}).search_space.compute_key
    assert (
        get_key({"embedder": "cnn"})
        == get_key({"embedder": "cnn", "kernel": 5})
        == "76312ad2672800a9"
    )


def test_models_reproduce_released_predictions(tmp_path):
    assert_predicts_as_released(STORED / "export", "predictions")
    xgboost_model = STORED / "pairs-export/models/classifier=xgboost"
    assert_predicts_as_released(xgboost_model, "pairs-predictions")
    actual = predict(STORED / "icu-export", simulate_icu(tmp_path, n=420), hours=200)
    expected = pd.read_parquet(STORED / "risks.parquet")
    pd.testing.assert_frame_equal(actual[expected.columns], expected, check_dtype=False, atol=1e-6)


def test_reexport_drops_projections_and_still_detects_training_rows(tmp_path):
    export = shutil.copytree(STORED / "export", tmp_path / "export")
    os.utime(export / "manifest.json")  # It was written last, which a checkout does not keep.
    sketches = load_file(export / "models/all/experience.safetensors")["sketches"]
    search.export(STORED / "run", export)
    stored = b"".join(path.read_bytes() for path in export.rglob("*") if path.is_file())
    assert not any(row.tobytes() in stored for row in sketches)
    assert_predicts_as_released(export, "predictions")
    note = search.evaluate(export, STORED / "data", tmp_path / "scores").attrs["notes"][0]
    assert f"{len(sketches)} of" in note


def test_datasets_open():
    data = Dataset(STORED / "data")
    test = data.split("test")
    assert test.intensities.shape == (data.manifest.splits["test"]["spectra"], 12)
    assert len(test.drug) == data.manifest.splits["test"]["labels"]
    windows = IcuDataset(STORED / "icu-data")
    assert np.sum(windows.windows.mdr) == windows.manifest.flow["Cases"]
