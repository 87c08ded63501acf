"""No table, figure or model card shows a group of fewer than ten patients."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import search
from amr_models.metrics.small_groups import merge_small_bins, merge_small_groups
from data_prep import prepare_table
from tests.helpers import run_in_process

SECRETS = ("Hermitage", "Cedecea", "1987-06", "year: 1987")
SPEC = {"task": "families", "space": {"classifier": "logistic", "power": 1}, "seeds": 1}
STORED = Path(__file__).parents[2] / "stored/0.3.0"


def prepare_cohort(output_directory, seed):
    """One test patient, with 12 isolates, has a site, a month and a species of their own."""
    rng = np.random.default_rng(seed)
    row_count = 900
    features = pd.DataFrame(rng.standard_normal((row_count, 40))).add_prefix("peak")
    liability = features.iloc[:, :2].to_numpy() + rng.standard_normal((row_count, 2))
    labels = pd.DataFrame(np.where(liability > 0, "R", "S"), columns=["Ceftriaxone", "Gentamicin"])
    labels = labels.assign(
        patient=[f"p{index}" for index in range(row_count)],
        species=rng.choice(["Escherichia coli", "Klebsiella pneumoniae"], row_count),
        site=rng.choice(["North", "South"], row_count),
        date=rng.choice(["2020-01-15", "2020-02-15"], row_count),
        split=rng.choice(["train", "val", "test"], row_count),
    )
    columns = ["patient", "species", "site", "date", "split"]
    labels.loc[:11, columns] = ["p0", "Cedecea davisae", "Hermitage", "1987-06-15", "test"]
    prepare_table(features, labels, output_directory)
    return output_directory


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("small_groups")
    run_in_process(SPEC, prepare_cohort(directory / "data", 0), directory / "run")
    return directory / "run"


def assert_no_small_group_is_named(directory):
    for path in directory.rglob("*"):
        is_text = path.suffix in (".csv", ".html", ".svg", ".txt", ".yaml", ".json")
        if is_text and path.name != "predictions.csv":  # It lists samples by design.
            content = path.read_text()
            assert not [name for name in SECRETS if name in content], path


def test_export_merges_a_single_patient(finished_run, tmp_path):
    search.export(finished_run, tmp_path)
    assert_no_small_group_is_named(tmp_path)
    tables = {path.stem: pd.read_csv(path) for path in (tmp_path / "tables").iterdir()}
    result_count = tables["cohort"].set_index("count").loc["results", "test"]
    for name in ("by-site", "by-month", "by-species-pooled"):
        assert len(tables[name]) == 2 and tables[name]["tested"].sum() == result_count
        assert tables[name]["value"].iloc[-1].endswith(" and other")
    assert len(tables["species-drug-pairs"]) == 4
    card = " ".join((tmp_path / "models/all/model-card.txt").read_text().split())
    assert "from North, South and other sites" in card


def test_evaluation_and_comparison_merge_a_single_patient(finished_run, tmp_path):
    search.export(finished_run, tmp_path / "export", report=False)
    data = prepare_cohort(tmp_path / "data", 1)
    search.evaluate(tmp_path / "export", data, tmp_path / "out/evaluation", assume_new=True)
    search.compare([finished_run], tmp_path / "out/comparison")
    search.explain(tmp_path / "export", data, tmp_path / "out/explanation", top=1)
    assert_no_small_group_is_named(tmp_path / "out")


def test_evaluation_of_fewer_patients_than_the_minimum_names_no_group(finished_run, tmp_path):
    search.export(finished_run, tmp_path / "export", report=False)
    features = pd.DataFrame(np.random.default_rng(0).standard_normal((8, 40))).add_prefix("peak")
    labels = pd.DataFrame({"Ceftriaxone": ["R", "S"] * 4, "site": ["Hermitage", "North"] * 4})
    prepare_table(features, labels.assign(species="E. coli", split="test"), tmp_path / "data")
    search.evaluate(tmp_path / "export", tmp_path / "data", tmp_path / "out", assume_new=True)
    assert_no_small_group_is_named(tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/pairs.csv")["species"].tolist() == ["other"]


@pytest.mark.parametrize("axis", ["species", "site", "pair"])
def test_skipped_small_group_is_named_only_in_the_run(finished_run, tmp_path, axis):
    run_in_process(SPEC, finished_run.parent / "data", tmp_path / "run", f"space.{axis}=each")
    search.export(tmp_path / "run", tmp_path / "export")
    assert any(name in (tmp_path / "run/skipped.csv").read_text() for name in SECRETS)
    assert pd.read_csv(tmp_path / "export/skipped.csv")["group"].tolist() == ["other"]
    assert_no_small_group_is_named(tmp_path / "export")
    page = (tmp_path / "export/report.html").read_text()
    assert ("test labels each had both classes" in page) == (axis == "pair")
    assert "no part in any choice" not in page


def test_older_run_is_redacted_until_its_cohort_is_counted_again(tmp_path):
    run = shutil.copytree(STORED / "best-run", tmp_path / "run")
    manifest = json.loads((run / "manifest.json").read_text())
    manifest["methods"] = manifest["methods"].replace(", with", " from Hermitage, North, with", 1)
    manifest["notes"][0] = manifest["notes"][0].replace("Spectra", "Spectra from Hermitage, North")
    for counts in manifest["cohort"].values():
        counts["site: Hermitage"] = 12
    (run / "manifest.json").write_text(json.dumps(manifest))

    search.export(run, tmp_path / "export")
    assert_no_small_group_is_named(tmp_path / "export")
    assert "only its totals" in (tmp_path / "export/report.html").read_text()

    assert not run_in_process(run / "spec.yaml", STORED / "data", run)
    assert "species: Escherichia coli" in Path(search.report(run)).read_text()


@pytest.mark.parametrize(
    ("patient_counts", "expected"),
    [
        ({"b": 10, "a": 20}, {"a": 20, "b": 10}),
        ({"a": 20, "b": 9, "c": 1}, {"a": 20, "other": 10}),
        ({"a": 20, "b": 10, "c": 1}, {"a": 20, "b and other": 11}),
        ({"a": 3, "b": 2}, {"other": 5}),
    ],
)
def test_groups_are_merged_by_patient_count(patient_counts, expected):
    values = pd.Series([name for name, count in patient_counts.items() for _ in range(count)])
    rows = values.repeat(15).rename("value").reset_index(name="value")
    merged = merge_small_groups(rows["value"], rows["index"])
    assert list(rows["index"].groupby(merged).nunique().items()) == list(expected.items())


def test_small_bins_merge_with_adjacent_bins():
    bins = pd.Series(np.repeat([0, 1, 2, 5, 9], [1, 9, 30, 10, 1]))
    merged = merge_small_bins(bins, pd.Series(bins.index))
    assert merged.value_counts(sort=False).tolist() == [10, 30, 11]
