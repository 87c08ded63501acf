import shutil

import pandas as pd
import pytest

import search
from amr_models import predict
from data_prep import InputError
from tests.helpers import SMALL_SPEC, prepare_table_dataset, run_in_process

SINGLE_TRIAL_OVERRIDES = "space.lr=1e-3", "space.max_epochs=2"


def select_micro_auc(scores):
    return scores.query("metric == 'micro_auc'").set_index("model")


def test_compare_external_prediction_table(general_export, hospital_datasets, tmp_path):
    external_table = predict(general_export, hospital_datasets[0]).rename(
        columns={"spectrum_id": "ID"}
    )
    external_table = external_table[["ID", "drug", "probability"]].assign(
        drug=external_table["drug"].str.upper()
    )
    external_table[::-1].to_csv(file := tmp_path / "theirs.csv", sep=";", decimal=",", index=False)
    run = general_export.parent / "run"
    scores = select_micro_auc(search.compare([run, file, external_table[1000:]], tmp_path / "out"))
    assert scores.index[1:].tolist() == [str(file), "table 3", "baseline"]
    assert scores["difference"].iloc[1:3].tolist() == pytest.approx([0, 0], abs=1e-5)
    assert str(file) in pd.read_csv(tmp_path / "out/pairs.csv")
    for invalid_table, message in (
        (external_table.assign(probability=2), "line 1: '2' is not a probability"),
        (external_table.assign(ID="x" + external_table["ID"]), "none of the test labels"),
        (pd.concat([external_table, external_table.assign(probability=0.5)]), "two probabilities"),
        (external_table.drop(columns="drug"), "needs the columns"),
    ):
        with pytest.raises(InputError, match=message):
            search.compare([run, invalid_table])


def test_runs_on_differently_prepared_datasets(tables, tmp_path):
    features, labels = (table[:300] for table in tables)
    flipped_labels = labels.replace({"Ciprofloxacin": {"R": "S"}})
    reduced_labels = labels[(labels["split"] != "train") | (labels.index < 150)]
    for name, column_count, table in (
        ("a", 100, labels),
        ("b", 50, reduced_labels),
        ("c", 100, flipped_labels),
    ):
        data = prepare_table_dataset(features.iloc[:, :column_count], table, tmp_path / name)
        run_in_process(SMALL_SPEC, data, tmp_path / name / "run", *SINGLE_TRIAL_OVERRIDES)
    run_a, run_b, run_c = (tmp_path / name / "run" for name in "abc")
    separate_scores = [
        select_micro_auc(search.compare([run]))["value"].iloc[0] for run in (run_a, run_b)
    ]
    assert select_micro_auc(search.compare([run_a, run_b]))["value"][:2].tolist() == pytest.approx(
        separate_scores
    )
    with pytest.raises(InputError, match=r"disagree on \d+ test labels"):
        search.compare([run_a, run_c])
    moved_dataset = shutil.move(tmp_path / "b/data", tmp_path / "moved")
    with pytest.raises(InputError, match="Give it with --data"):
        search.compare([run_a, run_b])
    assert (
        select_micro_auc(search.compare([run_a, run_b], data=moved_dataset))["value"].iloc[1]
        == separate_scores[1]
    )


def test_incomparable_runs_are_rejected(general_export, icu_export, small_dataset_path, tmp_path):
    run_in_process(SMALL_SPEC, small_dataset_path, tmp_path / "open", stop_after=1)
    with pytest.raises(InputError, match="has not finished"):
        search.compare([tmp_path / "open"])
    with pytest.raises(InputError, match="cannot be compared"):
        search.compare([general_export.parent / "run", icu_export.parent / "run"])
    with pytest.raises(InputError, match="only runs on spectra"):
        search.compare([icu_export.parent / "run", pd.DataFrame()])
