import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from amr_models import IcuModel, Model, predict
from amr_models.metrics.thresholds import compute_ensemble_logits, sigmoid
from data_prep import Dataset, IcuDataset, InputError, prepare_spectra, simulate_maldi
from data_prep.spectra.binning import bin_file
from data_prep.spectra.readers import read_spectrum
from tests.helpers import SMALL_SPEC, apply_calibration, read_test_predictions, run_and_export


@pytest.fixture(scope="module")
def model(spectra_data, tmp_path_factory):
    return run_and_export(
        SMALL_SPEC, spectra_data.path, tmp_path_factory.mktemp("model"), "space.lr=1e-3"
    )


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    root = simulate_maldi(tmp_path_factory.mktemp("raw"), n=6, stage="raw", sites=["B"])
    return root / "DRIAMS-B/raw/2018"


def test_predictions_match_stored_test_predictions(model, spectra_data, driams_directory):
    stored = read_test_predictions(model.parent / "run")
    replicate_probabilities = sigmoid(stored.filter(like="logit_").to_numpy())
    ids = spectra_data.spectra["spectrum_id"].to_numpy()[stored["row"]]
    predictions = predict(model, spectra_data.path, split="test").set_index(["spectrum_id", "drug"])
    label_index = pd.MultiIndex.from_arrays([ids, stored["drug"]])
    np.testing.assert_allclose(
        predictions["probability"][label_index],
        apply_calibration(replicate_probabilities.mean(1), stored),
        atol=1e-6,
    )
    np.testing.assert_allclose(
        predictions["spread"][label_index],
        apply_calibration(replicate_probabilities, stored).std(1, ddof=1),
        atol=1e-6,
    )

    file = next(driams_directory.glob(f"*/binned_6000/*/{ids[0].rpartition('/')[2]}.txt"))
    single_file_probabilities = predict(model, file, stage="binned", recipe="driams").set_index(
        "drug"
    )["probability"]
    np.testing.assert_allclose(
        single_file_probabilities,
        predictions.loc[ids[0], "probability"][single_file_probabilities.index],
        atol=1e-6,
    )


def test_raw_files_use_model_recipe_without_ray(model, raw, tmp_path):
    script = (
        "import sys; sys.modules.update(ray=None, optuna=None); from search.cli import main; main()"
    )
    command = [sys.executable, "-c", script, "predict", model, raw, "--out", tmp_path / "p.csv"]
    stdout = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    predictions = pd.read_csv(tmp_path / "p.csv")
    assert "not for treatment" in stdout and predictions["use"].str.contains("research").all()
    assert set(predictions["flags"]) == {"species not given"} and set(
        predictions["model_data"]
    ) == {"simulated"}

    labels = pd.DataFrame({"id": predictions["spectrum_id"].unique(), "Imipenem": "R"})
    labels.to_csv(tmp_path / "labels.csv", index=False)
    prepare_spectra(raw, tmp_path / "labels.csv", tmp_path / "data")
    merged = predictions.merge(predict(model, tmp_path / "data"), on=["spectrum_id", "drug"])
    assert len(merged) == len(predictions)
    np.testing.assert_allclose(merged["probability_x"], merged["probability_y"], atol=1e-6)
    for _, rows in predictions.groupby("spectrum_id"):
        assert rows["rank"].tolist() == [*range(1, len(rows) + 1)]
        assert rows["probability"].is_monotonic_increasing


def test_inputs_outside_training_data_are_flagged(model, raw, spectra_data, tmp_path):
    files = sorted(raw.iterdir())[:3]
    for file in files:
        shutil.copy(file, tmp_path)
    mz, counts = read_spectrum(files[0])
    np.savetxt(tmp_path / "shifted.txt", np.c_[mz * 1.02, counts])
    (tmp_path / "empty.txt").touch()
    (tmp_path / "species.csv").write_text(
        f"id;Species\n{files[0].name};ESCHERICHIA  coli\n{files[1].stem};Yersinia pestis\n"
    )
    predictions = predict(model, tmp_path, species=tmp_path / "species.csv").set_index(
        "spectrum_id"
    )
    coli, pestis, unnamed = (predictions.loc[file.stem] for file in files)

    labels = spectra_data.labels.merge(spectra_data.spectra)
    expected_counts = labels.query("split == 'train' and species == 'Escherichia coli'")[
        "drug"
    ].value_counts()
    ranked = coli.dropna(subset="rank")
    assert (
        dict(zip(ranked["drug"], ranked["training_labels"], strict=True))
        == expected_counts.to_dict()
    )
    assert set(coli["flags"][len(ranked) :]) == {"never tested for this species"}
    assert set(pestis["flags"]) == {"species not in the training data"}
    assert set(unnamed["flags"]) == {"species not given"}
    assert predictions.loc["shifted", "flags"].str.contains("unlike the training data").all()
    assert predictions.loc["empty", "flags"] == "unusable: empty"


def test_weights_change_the_order_and_not_the_probabilities(model, raw, tmp_path):
    file = min(raw.iterdir())
    unweighted = predict(model, file)
    (weights := tmp_path / "w.csv").write_text(
        f"drug;weight\n{unweighted['drug'][0].upper()};0,0\n"
    )
    weighted = predict(model, file, weights=weights)
    assert weighted["drug"].tolist() == [*unweighted["drug"][1:], unweighted["drug"][0]]
    assert sorted(weighted["probability"]) == unweighted["probability"].tolist()
    for row, message in (("Meropenme,1", "Did you mean 'Meropenem'"), ("MEM,-1", "from 0 to 1")):
        weights.write_text(f"drug,weight\n{row}\n")
        with pytest.raises(InputError, match=message):
            predict(model, file, weights=weights)


def test_new_drug_is_ranked_by_structure(model, raw, small_dataset_path, tmp_path):
    smiles = Model.load(model / "models/all").provenance.drugs["Imipenem"]
    (drugs := tmp_path / "d.csv").write_text(f"drug,smiles\n=Twin,{smiles}\n")
    predictions = predict(model, min(raw.iterdir()), tmp_path / "p.csv", drugs=drugs).set_index(
        "drug"
    )
    assert predictions["probability"]["=Twin"] == pytest.approx(
        predictions["probability"]["Imipenem"]
    )
    assert (
        "new drug" in predictions["flags"]["=Twin"]
        and ",'=Twin," in (tmp_path / "p.csv").read_text()
    )
    onehot_export = run_and_export(
        SMALL_SPEC, small_dataset_path, tmp_path, "space.embedder=onehot", "space.lr=1e-3"
    )
    with pytest.raises(InputError, match="does not use drug structures"):
        predict(onehot_export, small_dataset_path, drugs=drugs)


def test_table_features_are_matched_by_column_name(general_export, hospital_datasets, tmp_path):
    features = pd.read_parquet(hospital_datasets[0].parent / "features.parquet")
    ids = Dataset(hospital_datasets[0]).spectra["spectrum_id"][:3]
    features.loc[ids].iloc[:, ::-1].assign(more=1).to_csv(tmp_path / "f.csv")
    merged = predict(general_export, tmp_path / "f.csv").merge(
        predict(general_export, hospital_datasets[0]), on=["spectrum_id", "drug"]
    )
    assert merged["spectrum_id"].nunique() == 3
    np.testing.assert_allclose(merged["probability_x"], merged["probability_y"], atol=1e-6)
    features.iloc[:2, 1:].to_csv(tmp_path / "f.csv")
    with pytest.raises(InputError, match="lacks the model's features bin0"):
        predict(general_export, tmp_path / "f.csv")


def test_spots_of_one_isolate_are_aggregated(model, raw, tmp_path):
    names = "S1_A1", "S2_A2", "S1_B1"
    files = [
        shutil.copy(file, tmp_path / f"{name}.txt")
        for file, name in zip(sorted(raw.iterdir()), names, strict=False)
    ]
    (tmp_path / "S1_C1.txt").touch()
    predictions = predict(model, tmp_path, id_pattern="{id}_{spot}", species="eco").set_index(
        "spectrum_id"
    )
    loaded = Model.load(model / "models/all")
    logits = compute_ensemble_logits(
        loaded.logits(np.array([bin_file(file, "raw") for file in files]))
    )
    for name, spots in (("S1", [0, 2]), ("S2", [1])):
        expected = pd.Series(
            sigmoid(loaded.profile.rules.calibration(logits[spots].mean(0))),
            list(loaded.provenance.drugs),
        )
        rows = predictions.loc[name]
        np.testing.assert_allclose(rows["probability"], expected[rows["drug"]], atol=1e-6)
        assert rows["drug"].is_unique and set(rows["spots"]) == {len(spots)}
    assert predictions.loc["S1_C1", "flags"] == "unusable: empty"

    labels = pd.DataFrame({"id": ["S1", "S2"], "species": "E. coli", "Imipenem": "R"})
    prepare_spectra(tmp_path, labels, tmp_path / "data", id_pattern="{id}_{spot}")
    dataset_predictions = predict(model, tmp_path / "data").set_index("spectrum_id").loc["S1"]
    pd.testing.assert_frame_equal(dataset_predictions, predictions.loc["S1"], check_dtype=False)


def test_species_aliases_give_identical_predictions(model, raw, species_export, hospital_datasets):
    features = pd.read_parquet(hospital_datasets[0].parent / "features.parquet")[:1]
    for export, inputs in ((model, min(raw.iterdir())), (species_export, features)):
        expected = predict(export, inputs, species="Escherichia coli")
        assert expected["training_labels"].max() > 0
        for name in ("E. coli", "eco"):
            pd.testing.assert_frame_equal(predict(export, inputs, species=name), expected)
    with pytest.raises(InputError, match="could be Staphylococcus intermedius or"):
        predict(model, raw, species="S. intermedius")


def test_features_in_memory(general_export, hospital_datasets):
    features = pd.read_parquet(hospital_datasets[0].parent / "features.parquet")
    model = Model.load(general_export / "models/all")
    expected = model.predict(Dataset(hospital_datasets[0]))[:4]
    frame = features.loc[expected.index].rename_axis("id")
    shuffled = frame.iloc[:, ::-1].assign(species="S. aureus", remark="text")
    pd.testing.assert_frame_equal(model.predict(shuffled), expected, atol=1e-6)
    np.testing.assert_allclose(model.predict(frame.to_numpy()), expected, atol=1e-6)
    ranked = predict(general_export, shuffled.reset_index())
    wide = ranked.pivot(index="spectrum_id", columns="drug", values="probability")
    np.testing.assert_allclose(wide.loc[expected.index, expected.columns], expected, atol=1e-6)
    assert set(ranked["species"]) == {"Staphylococcus aureus"}
    features_with_nan = frame.to_numpy(copy=True)
    features_with_nan[1, 0] = np.nan
    assert (
        predict(general_export, features_with_nan)
        .query("spectrum_id == '1'")["flags"]
        .item()
        .startswith("unusable")
    )
    for invalid_input, message in (
        (features_with_nan, "'1' is unusable"),
        (features_with_nan[:, 1:], "samples × 150"),
        (frame.iloc[:, 1:], "lacks"),
    ):
        with pytest.raises(InputError, match=message):
            model.predict(invalid_input)


def test_binned_spectra_in_memory(model, raw, icu_export):
    file = min(raw.iterdir())
    bins = np.array([bin_file(file, "raw"), np.random.default_rng(0).random(6000)])
    predictions = predict(model, bins, recipe="driams")
    np.testing.assert_allclose(
        predictions["probability"][:-1], predict(model, file)["probability"], atol=1e-6
    )
    assert predictions["flags"].iloc[-1].startswith("unusable: only noise")
    for export, inputs, options, message in (
        (model, bins, {}, "--recipe driams"),
        (model, pd.DataFrame(bins[:, 1:]), {"recipe": "driams"}, "5,999 bins"),
        (model, file, {"stage": "peaks"}, "cannot take peak lists"),
        (icu_export, bins, {"hours": 50}, "takes a directory"),
    ):
        with pytest.raises(InputError, match=message):
            predict(export, inputs, **options)


def test_model_trained_on_peak_lists_and_mics(raw, tmp_path):
    (directory := tmp_path / "peaks").mkdir()
    for index in range(60):
        masses = 3000 + 900 * np.arange(8) + np.r_[np.zeros(7), 40 * (index % 2)]
        intensities = np.random.default_rng(index).uniform(50, 60, 8)  # Copies share a split.
        np.savetxt(directory / f"s{index}.txt", np.c_[masses, intensities])
    labels = pd.DataFrame(
        {"id": [f"s{n}" for n in range(60)], "species": "eco", "MEM": ["0.5", ">32"] * 30}
    )
    prepare_spectra(directory, labels, tmp_path / "data", stage="peaks", breakpoints="eucast-16")
    export = run_and_export(SMALL_SPEC, tmp_path / "data", tmp_path, "space.lr=1e-2", "seeds=1")
    predictions = predict(export, [directory / "s0.txt", directory / "s1.txt"])
    assert predictions["probability"][0] < predictions["probability"][1]
    assert "interpreted by EUCAST 16.0" in " ".join(predictions.attrs["notes"])
    provenance = Model.load(export / "models/all").provenance
    assert provenance.describe_differences(Dataset(tmp_path / "data")) == []
    assert (
        "EUCAST 9.0"
        in replace(provenance, breakpoints="EUCAST 9.0").describe_differences(
            Dataset(tmp_path / "data")
        )[0]
    )
    with pytest.raises(InputError, match="too many for a peak list"):
        predict(export, min(raw.iterdir()))


def test_invalid_inputs_and_options_are_rejected(model, raw, small_dataset_path, tmp_path):
    (unrelated_file := tmp_path / "mine.csv").write_text("id,result\n")
    for inputs, options, message in (
        (small_dataset_path, {}, r"recipe 'driams'.*'table'"),
        (raw, {"recipe": "paper"}, "made by 'paper'"),
        (raw, {"stage": "preprocessed"}, "--recipe driams"),
        (raw, {"stage": "binned", "recipe": "driams"}, "No spectrum is usable"),
        (raw, {"hours": 3}, "--hours does not apply"),
        (raw, {"out": unrelated_file}, "is not a table of predictions"),
        ([raw, raw], {}, "more than once"),
    ):
        with pytest.raises(InputError, match=message):
            predict(model, inputs, **options)
    assert unrelated_file.read_text() == "id,result\n"
    for name in ("p.csv", "p.csv", "p.parquet", "p.parquet"):
        written = predict(model, min(raw.iterdir()), tmp_path / name)
    assert pd.read_parquet(tmp_path / name)["drug"].tolist() == written["drug"].tolist()


def test_icu_risk_matches_window_ending_at_given_time(icu_export, icu_data, tmp_path):
    data = IcuDataset(icu_data)
    row = int(data.windows.mdr.argmax())
    stay, hours = (data.table[name][row].as_py() for name in ("stay_id", "hours"))
    expected = sigmoid(IcuModel.load(icu_export / "models/all").logits(data.windows[[row]])).mean()
    expected = apply_calibration(expected, read_test_predictions(icu_export.parent / "run"))
    predictions = predict(icu_export, icu_data.parent / "events", hours=hours).set_index("stay_id")
    assert predictions["risk"][stay] == pytest.approx(expected, abs=1e-6)

    # Truncate the tables at that time: no later events, and no discharge time.
    tables = {
        name: pd.read_csv(icu_data.parent / f"events/{name}.csv", dtype=str).loc[
            lambda t: t["stay_id"] == stay
        ]
        for name in ("stays", "antibiotics", "ventilation")
    }
    now = pd.Timestamp(tables["stays"]["admitted"].item()) + pd.Timedelta(hours=hours).round("s")
    tables.pop("stays").assign(discharged="").to_csv(tmp_path / "stays.csv", index=False)
    for name, table in tables.items():
        table[pd.to_datetime(table["start"]) < now].to_csv(tmp_path / f"{name}.csv", index=False)
    assert predict(icu_export, tmp_path, at=now.isoformat())["risk"].item() == pytest.approx(
        expected, abs=1e-6
    )
    for options, message in (
        ({}, "either --at"),
        ({"at": "1990-01-01T00:00"}, "None of the 1 stays"),
        ({"at": "03/04/2020"}, "not in ISO 8601 format"),
        ({"at": f"{now.isoformat()}Z"}, "needs no time zone"),
    ):
        with pytest.raises(InputError, match=message):
            predict(icu_export, tmp_path, **options)
