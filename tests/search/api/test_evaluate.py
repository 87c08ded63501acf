import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import search
from data_prep import Dataset, IcuRules, InputError, prepare_icu, simulate_icu
from tests.helpers import SMALL_SPEC, prepare_table_dataset, run_and_export


def test_training_dataset_is_reduced_to_test_split(general_export, hospital_datasets, tmp_path):
    scores = search.evaluate(general_export, hospital_datasets[0], tmp_path).set_index(
        ["model", "metric"]
    )
    best = pd.read_csv(general_export / "best.csv").iloc[0]
    for metric in ("spectrum_auc", "pair_ap", "drug_auc"):
        actual = scores.loc["model", metric][["value", "replicate_mean"]].tolist()
        expected = [best[f"{model}_{metric}"] for model in ("ensemble", "test")]
        assert actual == pytest.approx(expected, abs=1e-5)
        assert scores["value"]["baseline", metric] == pytest.approx(
            best[f"baseline_{metric}"], abs=1e-5
        )
    assert set(scores["validation"]) == {"held-out"}
    assert "This is not external validation" in (tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="cannot be used to evaluate it"):
        search.evaluate(general_export, hospital_datasets[0], tmp_path, split="val")


@pytest.mark.parametrize("export", ["general_export", "species_export"])
def test_another_hospital_is_external_validation(export, hospital_datasets, tmp_path, request):
    scores = search.evaluate(request.getfixturevalue(export), hospital_datasets[1], tmp_path)
    assert set(scores["validation"]) == {"external"} and "Ciprofloxacin" in str(
        scores.attrs["notes"]
    )
    data = Dataset(hospital_datasets[1])
    predictions = pd.read_csv(tmp_path / "predictions.csv")
    assert len(predictions.merge(data.labels)) == len(predictions) > 0.9 * len(data.labels)
    micro_auc = scores.query("metric == 'micro_auc'")["value"]
    assert micro_auc.iloc[1] == pytest.approx(
        roc_auc_score(predictions["resistant"], predictions["baseline"])
    )
    output_bytes = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert not any(patient.encode() in output_bytes for patient in data.spectra["patient"])


def test_renamed_training_rows_and_their_patients_are_excluded(
    general_export, hospital_datasets, tables, tmp_path
):
    features, labels = tables
    training_ids = (
        Dataset(hospital_datasets[0]).spectra.query("split == 'train'")["spectrum_id"].iloc[:5]
    )
    new_ids = (
        Dataset(hospital_datasets[1]).spectra.drop_duplicates("patient")["spectrum_id"].iloc[:100]
    )
    ids = [*training_ids, *new_ids]
    renamed_ids = [f"x{index}" for index in range(len(ids))]
    rounded = features.loc[ids].iloc[:, :150].map(lambda x: float(f"{x:.6g}")).set_axis(renamed_ids)
    table = labels.set_index("code").loc[ids].assign(code=renamed_ids, split="test")
    table["patient"] = [f"p{index}" for index in (*range(5), 0, *range(6, len(ids)))]
    data = prepare_table_dataset(rounded.rename_axis("id"), table, tmp_path)
    scores = search.evaluate(general_export, data, tmp_path / "out")
    assert "6 of 105 spectra" in scores.attrs["notes"][0]
    assert set(pd.read_csv(tmp_path / "out/predictions.csv")["spectrum_id"]) == set(renamed_ids[6:])


def test_evaluate_icu_model(icu_export, icu_data, tmp_path):
    held_out_scores = search.evaluate(icu_export, icu_data, tmp_path / "out").set_index(
        ["model", "metric"]
    )
    best = pd.read_csv(icu_export / "best.csv").iloc[0]
    for metric in ("average_precision", "f1"):
        actual = (
            held_out_scores["value"]["model", metric],
            held_out_scores["value"]["baseline", metric],
        )
        np.testing.assert_allclose(
            actual,
            [best[f"{model_name}_{metric}"] for model_name in ("ensemble", "baseline")],
            atol=1e-5,
        )
    assert set(held_out_scores["validation"]) == {"held-out"}

    prepare_icu(simulate_icu(tmp_path / "events", seed=7), tmp_path / "new")
    scores = search.evaluate(icu_export, tmp_path / "new", tmp_path / "out", assume_new=True)
    assert set(scores["validation"]) == {"external"} and "not checked" in scores.attrs["notes"][0]
    for rules, message in ((IcuRules(seed=1), "--assume-new"), (IcuRules(slots=7), "slots 14")):
        prepare_icu(icu_data.parent / "events", tmp_path / "again", rules)
        with pytest.raises(InputError, match=message):
            search.evaluate(icu_export, tmp_path / "again", tmp_path / "out")


def test_search_test_split_alone_is_not_external(
    general_export, hospital_datasets, tables, tmp_path
):
    features, labels = tables
    ids = Dataset(hospital_datasets[0]).spectra.query("split == 'test'")["spectrum_id"]
    test_labels = labels[labels["code"].isin(ids)].drop(columns=["patient", "split"])
    data = prepare_table_dataset(features.iloc[:, :150], test_labels, tmp_path)
    scores = search.evaluate(general_export, data, tmp_path / "out")
    assert set(scores["validation"]) == {"held-out"}
    assert f"{len(ids)} spectra were held out by that search" in scores.attrs["notes"][0]
    page = (tmp_path / "out/report.html").read_text()
    assert f"resampling the {len(ids)} spectra" in page and not re.search(
        r"resampling the \S+ patients", page
    )
    assert scores["patients"].isna().all() and set(scores["units"]) == {len(ids)}


def test_model_without_row_hashes_requires_assume_new(tables, tmp_path):
    features = tables[0].iloc[:, 60:62]
    labels = tables[1]
    training_dataset, other_dataset = (
        prepare_table_dataset(features, labels[start : start + 300], tmp_path / str(start))
        for start in (0, 300)
    )
    export = run_and_export(
        SMALL_SPEC, training_dataset, tmp_path, "space.lr=1e-3", "space.max_epochs=1"
    )
    scores = search.evaluate(export, training_dataset, tmp_path / "out")
    assert scores["labels"][0] == Dataset(training_dataset).manifest.splits["test"]["labels"]
    with pytest.raises(InputError, match="--assume-new"):
        search.evaluate(export, other_dataset, tmp_path / "out")
    assert (
        "not checked"
        in search.evaluate(export, other_dataset, tmp_path / "out", assume_new=True).attrs["notes"][
            0
        ]
    )
