"""Calibrated probabilities and calls, from a search to `predict` and `evaluate`."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.metrics import log_loss

import search
from amr_models import Model, predict
from amr_models.base_model import load_model
from amr_models.metrics.calibration import estimate_slope_and_intercept
from amr_models.metrics.registry import SPECTRA_METRICS
from data_prep import Dataset, InputError, prepare_table
from search.results import winners
from search.results.run_results import RunResults
from tests.helpers import run_cli, run_in_process

SPECIES = "Escherichia coli", "Klebsiella pneumoniae"
RESISTANCE_RATES = {"Ciprofloxacin": 0.3, "Ceftriaxone": 0.5, "Gentamicin": 0.2, "Colistin": 0.015}
SPEC = {
    "task": "families",
    "space": {"classifier": "logistic", "C": [1e-3, 2e-3], "power": 1},
    "seeds": 1,
    "folds": 3,
    "ensemble": True,
}
"""Regularization is strong enough that the probabilities need calibration."""


def prepare_cohort(output_directory, row_count, seed, signal=1.0):
    """A lower `signal` makes features less predictive, without changing their distribution."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((row_count, 40))
    liability = signal * x[:, :4] + 0.6 * rng.standard_normal((row_count, 4))
    resistant = pd.DataFrame(liability, columns=[*RESISTANCE_RATES]).rank(pct=True) > [
        1 - rate for rate in RESISTANCE_RATES.values()
    ]
    labels = resistant.replace({True: "R", False: "S"}).assign(
        species=rng.choice(SPECIES, row_count),
        split=rng.choice(["train", "val", "test"], row_count, p=[0.3, 0.1, 0.6]),
        date=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(90, size=row_count), "D"),
        ward=[*rng.choice(["ICU", "surgery"], row_count - 3), *["room of Mr Secret"] * 3],
        age=rng.integers(18, 95, row_count),
    )
    prepare_table(
        pd.DataFrame(x).add_prefix("peak"), labels, output_directory, keep=["ward", "age"]
    )
    return output_directory


@pytest.fixture(scope="module")
def finished_search(tmp_path_factory):
    directory = tmp_path_factory.mktemp("calls")
    run_in_process(SPEC, prepare_cohort(directory / "data", 6000, 0), directory / "run")
    search.export(directory / "run", directory / "export")
    return directory


def join_labels(predictions, data):
    return predictions.merge(Dataset(data).labels, on=["spectrum_id", "drug"])


def test_predict_meets_error_limits_and_matches_report(finished_search):
    predictions = join_labels(
        predict(finished_search / "export", finished_search / "data", split="test"),
        finished_search / "data",
    )
    pairs = pd.read_csv(finished_search / "export/tables/species-drug-pairs.csv").set_index(
        ["species", "drug"]
    )
    resistant = predictions["resistant"]
    pair = [predictions["species"], predictions["drug"]]
    very_major = predictions["call"].eq("S").where(resistant).astype(float).groupby(pair).mean()
    major = predictions["call"].eq("R").where(~resistant).astype(float).groupby(pair).mean()
    assert pairs["very_major"].xs("Colistin", level="drug").isna().all()
    assert very_major.drop("Colistin", level=1).to_dict() == pytest.approx(
        pairs["very_major"].dropna().to_dict()
    )
    assert "never S" in (finished_search / "export/report.html").read_text()
    assert major.to_dict() == pytest.approx(pairs["major"].to_dict())
    assert (
        0.015 < very_major.drop("Colistin", level=1).mean() < 0.04 and 0.015 < major.mean() < 0.04
    )
    assert not pairs[["very_major_exceeded", "major_exceeded"]].any(axis=None)

    assert "S" not in set(predictions.query("drug == 'Colistin'")["call"])
    rare_drug_pairs = pairs.xs("Colistin", level="drug")
    assert (rare_drug_pairs["more_resistant_needed"] == 33 - rare_drug_pairs["val_resistant"]).all()


def test_higher_error_limits_reduce_uncertain_calls(finished_search, tmp_path):
    search.export(
        finished_search / "run", tmp_path, max_very_major=0.1, max_major=0.2, report=False
    )
    predictions = join_labels(
        predict(tmp_path, finished_search / "data", split="test"), finished_search / "data"
    )
    common_drug_rows = predictions.query("drug != 'Colistin'")
    assert 0.06 < common_drug_rows.query("resistant")["call"].eq("S").mean() < 0.12
    assert common_drug_rows["call"].eq("uncertain").mean() < 0.1
    assert "at most 10% very major and 20% major" in " ".join(
        (tmp_path / "models/all/model-card.txt").read_text().split()
    )


def test_probabilities_are_calibrated_in_every_interface(finished_search):
    predictions = join_labels(
        predict(finished_search / "export", finished_search / "data", split="test"),
        finished_search / "data",
    )
    for _, pair_rows in predictions.query("drug != 'Colistin'").groupby(["species", "drug"]):
        columns = logit(pair_rows["probability"]), pair_rows["resistant"], pair_rows["spectrum_id"]
        slope, intercept = estimate_slope_and_intercept(*(column.to_numpy() for column in columns))
        assert slope.value == pytest.approx(1, abs=0.4) and abs(intercept.value) < 0.3
    model_probabilities = load_model(finished_search / "export/models/all").predict(
        Dataset(finished_search / "data")
    )
    expected = predictions.pivot(index="spectrum_id", columns="drug", values="probability")
    assert model_probabilities.to_numpy() == pytest.approx(
        expected.loc[model_probabilities.index, model_probabilities.columns].to_numpy()
    )
    loss = log_loss(predictions["resistant"], predictions["probability"])
    (winner,) = winners.get_tested_winners(RunResults(finished_search / "run"), "is_routed")
    scorer = winner.predictions.create_scorer(SPECTRA_METRICS["log_loss"])
    assert scorer.compute_mean(winner.predictions.ensemble) == pytest.approx(loss)


def test_fine_tuned_model_is_recalibrated(general_export, hospital_datasets, tmp_path):
    overrides = (
        "space.train_spectra=100",
        "space.start=source",
        "space.lr=1e-3",
        "space.max_epochs=2",
    )
    run_in_process(
        "transfer",
        hospital_datasets[1],
        tmp_path / "run",
        f"source={general_export}",
        "seeds=1",
        *overrides,
    )
    (model_path,) = search.export(tmp_path / "run", tmp_path / "export", report=False)["model"]
    source = Model.load(general_export / "models/all")
    tuned = Model.load(tmp_path / "export" / model_path)
    assert tuned.profile.rules.calibration not in (source.profile.rules.calibration, (1, 0))
    assert "Ciprofloxacin" in {pair["drug"] for pair in tuned.profile.rules.pairs}


@pytest.mark.parametrize(("signal", "exceeds_limit"), [(1.0, False), (0.4, True)])
def test_evaluate_warns_when_another_site_exceeds_error_limits(
    finished_search, tmp_path, signal, exceeds_limit
):
    scores = search.evaluate(
        finished_search / "export",
        prepare_cohort(tmp_path / "data", 2000, 1, signal),
        tmp_path / "out",
        assume_new=True,
    )
    pairs = pd.read_csv(tmp_path / "out/pairs.csv")
    warning = "Very major errors are significantly above their limit"
    assert (pairs["very_major_exceeded"].sum() >= 3) == exceeds_limit
    assert (warning in " ".join(scores.attrs["notes"])) == exceeds_limit
    assert (warning in (tmp_path / "out/report.html").read_text()) == exceeds_limit
    calls = pd.read_csv(tmp_path / "out/predictions.csv").query("resistant")["call"]
    assert calls.eq("S").sum() == round((pairs["very_major"] * pairs["resistant"]).sum())


def test_export_has_figures_and_tables_and_no_rare_subgroup(finished_search):
    export = finished_search / "export"
    figures = {path.name for path in (export / "figures").iterdir()}
    for name in ("roc-and-precision-recall-curves", "calibration", "decision-curve"):
        assert {f"{name}.svg", f"{name}.png"} <= figures
    assert len(figures) == 2 * (export / "report.html").read_text().count("<figure>")
    tables = {path.stem: pd.read_csv(path) for path in (export / "tables").iterdir()}
    assert list(tables["by-month"]["value"]) == ["2020-01", "2020-02", "2020-03"]
    assert {name.removesuffix(" and other") for name in tables["by-ward"]["value"]} == {
        "ICU",
        "surgery",
    }
    assert len(tables["by-age"]) == 4
    test_counts = Dataset(finished_search / "data").manifest.splits["test"]
    assert tables["by-age"]["tested"].sum() == test_counts["labels"]
    assert tables["cohort"].set_index("count").loc["spectra", "test"] == test_counts["spectra"]
    curve = tables["decision-curve"].set_index("threshold").loc[0.2]
    predictions = join_labels(
        predict(export, finished_search / "data", split="test"), finished_search / "data"
    )
    flagged_labels = predictions.query("probability >= 0.2")["resistant"]
    assert curve["model"] == pytest.approx(
        (flagged_labels.sum() - (~flagged_labels).sum() / 4) / len(predictions), abs=1e-4
    )
    for path in (*export.rglob("*"), *(finished_search / "run").rglob("*")):
        assert path.is_dir() or b"Secret" not in path.read_bytes()


def test_predict_prints_summary_and_writes_json(finished_search, tmp_path):
    row = pd.DataFrame([[3.0, -3.0, 0.8] + [0.0] * 37], pd.Index(["A17"], name="id"))
    row.add_prefix("peak").to_csv(tmp_path / "new.csv")
    arguments = finished_search / "export", tmp_path / "new.csv", "--species", "E. coli"
    lines = run_cli("predict", *arguments, "--out", tmp_path / "out.json").stdout.splitlines()
    assert lines[0].startswith("A17 (Escherichia coli)")
    assert [line.split()[:2] for line in (lines[1], lines[3])] == [
        ["S", "Ceftriaxone"],
        ["R", "Ciprofloxacin"],
    ]
    stored = json.loads((tmp_path / "out.json").read_text())
    calls = {row["drug"]: row["call"] for row in stored["predictions"]}
    assert calls["Ciprofloxacin"] == "R" and calls["Colistin"] == "uncertain"
    assert "at most 3% of the resistant are called S" in stored["notes"][0]


def test_unknown_species_or_outlier_gets_no_call(finished_search):
    row = pd.DataFrame([[3.0, -3.0] + [0.0] * 38]).add_prefix("peak")
    for table, species in ((row, "Proteus mirabilis"), (row + 50, "E. coli")):
        assert set(predict(finished_search / "export", table, species=species)["call"]) == {
            "uncertain"
        }


@pytest.mark.parametrize("sensitivity", [None, 0.6])
def test_icu_alerts_reach_requested_sensitivity(icu_export, icu_data, tmp_path, sensitivity):
    search.export(
        icu_export.parent / "run", tmp_path / "export", sensitivity=sensitivity, report=False
    )
    search.evaluate(tmp_path / "export", icu_data, tmp_path / "out")
    predictions = pd.read_csv(tmp_path / "out/predictions.csv")
    assert predictions.query("mdr")["call"].eq("alert").mean() == pytest.approx(
        sensitivity or 0.9, abs=0.1
    )
    assert predictions["risk"].mean() == pytest.approx(predictions["mdr"].mean(), abs=0.02)
    stays = predict(tmp_path / "export", icu_data.parent / "events", hours=96)
    assert (
        stays.query("call == 'alert'")["risk"].min()
        > stays.query("call == 'no alert'")["risk"].max()
    )


def test_invalid_error_limits_are_rejected(finished_search, icu_export, tmp_path):
    for run, options, message in (
        (finished_search / "run", {"max_very_major": 3}, "--max-very-major must be .*; got 3"),
        (finished_search / "run", {"max_major": float("nan")}, "--max-major must be .*; got nan"),
        (finished_search / "run", {"sensitivity": 0.9}, "is for ICU models"),
        (icu_export.parent / "run", {"max_major": 0.1}, "takes --sensitivity"),
    ):
        with pytest.raises(InputError, match=message):
            search.export(run, tmp_path, **options)
