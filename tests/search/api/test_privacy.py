"""No identifier or training row leaks from a dataset into shared outputs."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import search
from amr_models.serialization import UNMASKED_WARNING, StoredModel
from data_prep import Dataset, IcuDataset, InputError
from tests.helpers import SMALL_SPEC, prepare_table_dataset, run_and_export, run_in_process

STORED = Path(__file__).parents[2] / "stored/0.3.0"


def read_all_files(*directories):
    return b"".join(
        pd.read_parquet(path).to_csv().encode() if path.suffix == ".parquet" else path.read_bytes()
        for directory in directories
        for path in directory.rglob("*")
        if path.is_file()
    )


def find_substrings(names, text):
    """Search only the runs of characters that `names` use, which is far faster than all `text`."""
    alphabet = re.escape("".join(set("".join(names)))).encode()
    runs = b" ".join(set(re.findall(b"[%s]{%d,}" % (alphabet, min(map(len, names))), text)))
    return [name for name in names if name.encode() in runs]


def load_arrays(directory):
    """Return every array of every model in `directory`, by its path and name."""
    return {
        f"{path.relative_to(directory)}:{name}": array
        for path in directory.rglob("*.safetensors")
        for name, array in load_file(path).items()
    }


def find_hash_arrays(directory):
    return [name for name in load_arrays(directory) if re.search("fingerprints|cases$", name)]


@pytest.mark.parametrize("export", ["general_export", "species_export", "icu_export"])
def test_no_identifier_is_in_a_run_report_export_or_comparison(
    export, hospital_datasets, icu_data, tmp_path, request
):
    run = (export_directory := request.getfixturevalue(export)).parent / "run"
    search.report(run, tmp_path / "report.html")
    search.compare([run], tmp_path / "comparison")
    data = icu_data if export == "icu_export" else hospital_datasets[0]
    search.evaluate(export_directory, data, tmp_path / "evaluation")
    (tmp_path / "evaluation/predictions.csv").unlink()  # It lists sample ids by design.
    if export == "icu_export":
        ids = IcuDataset(data).table.select(["stay_id", "patient"]).to_pandas()
    else:
        ids = Dataset(data).spectra[["spectrum_id", "patient"]]
    text = read_all_files(run, export_directory, tmp_path)
    assert b"<svg" in text and len(ids) > 1000
    assert find_substrings({"P-17", "P-18"}, b"\0xP-170") == ["P-17"]
    assert not find_substrings(set(ids.to_numpy().ravel()), text)


def test_model_stores_no_invertible_function_of_a_row(tables, tmp_path):
    rng = np.random.default_rng(0)
    labels = tables[1][:500]
    features = pd.DataFrame(rng.normal(size=(500, 60)), pd.Index(labels["code"], name="id"))
    features = features.add_prefix("x").assign(secret=rng.integers(10**5, 10**6, 500))
    data = prepare_table_dataset(features, labels, tmp_path)
    export = run_and_export(SMALL_SPEC, data, tmp_path, "space.lr=1e-3", "space.scaling=standard")
    trained_row_count = (Dataset(data).spectra["split"] != "test").sum()
    arrays = [
        stored_array
        for path in export.rglob("*.safetensors")
        for stored_array in load_file(path).values()
    ]
    (row_hashes,) = (array for array in arrays if trained_row_count in array.shape)
    # One sorted hash for each row, spread evenly over 64 bits.
    assert row_hashes.dtype == np.int64 and (np.diff(row_hashes.astype(float)) > 0).all()
    bits = row_hashes[:, None] >> np.arange(64) & 1
    assert abs(bits.mean(0) - 0.5).max() < 0.12
    assert (
        f"{trained_row_count} of 500"
        in search.evaluate(export, data, tmp_path / "out").attrs["notes"][0]
    )


def test_gene_table_has_no_hashes_and_is_recognised_by_content_hash(tables, tmp_path):
    rng = np.random.default_rng(0)
    labels = tables[1][:400]
    genes = (rng.random((400, 80)) < rng.uniform(0.02, 0.1, 80)).astype(int)
    features = pd.DataFrame(genes, pd.Index(labels["code"], name="id")).add_prefix("gene")
    data = prepare_table_dataset(features, labels, tmp_path)
    export = run_and_export(SMALL_SPEC, data, tmp_path, "space.lr=1e-3", "space.max_epochs=1")
    assert not find_hash_arrays(export)
    scores = search.evaluate(export, data, tmp_path / "out")
    assert set(scores["validation"]) == {"held-out"}
    assert scores["labels"][0] == Dataset(data).manifest.splits["test"]["labels"]
    with pytest.raises(InputError, match="--assume-new"):
        subset = prepare_table_dataset(features, labels[:300], tmp_path / "subset")
        search.evaluate(export, subset, tmp_path / "out")


def test_icu_model_stores_only_weights(icu_export):
    assert list(load_arrays(icu_export)) == ["models/all/fits.safetensors:weights"]


@pytest.mark.parametrize("scaling", ["standard", "centred", "global"])
def test_scaler_and_profile_are_independent_of_a_value_that_one_row_has(tables, tmp_path, scaling):
    labels = tables[1][:200]
    features = tables[0].iloc[:200, :20].assign(rare=0.0)
    statistics = []
    for secret in (3.5, 80.0):
        features.loc[labels.query("split == 'train'")["code"].iloc[0], "rare"] = secret
        directory = tmp_path / str(secret)
        data = prepare_table_dataset(features, labels, directory)
        overrides = "space.lr=1e-3", "space.max_epochs=1", f"space.scaling={scaling}", "seeds=1"
        arrays = load_arrays(run_and_export(SMALL_SPEC, data, directory, *overrides))
        statistics.append(
            {name: array for name, array in arrays.items() if re.search("scaler|profile", name)}
        )
    assert len(statistics[0]) == 5
    np.testing.assert_equal(*statistics)


@pytest.mark.parametrize(("name", "data"), [("best", "data"), ("icu-best", "icu-data")])
def test_rewriting_a_released_model_removes_hashes_and_keeps_scores(name, data, tmp_path):
    released = STORED / f"{name}-export/models/all"
    metric = search.load_spec(STORED / f"{name}-export/best.yaml").metric
    StoredModel.open(released).copy_to(tmp_path / "model", fields={"metric": metric})
    assert find_hash_arrays(released) and not find_hash_arrays(tmp_path / "model")
    assert StoredModel.open(tmp_path / "model").get_privacy_warnings() == [UNMASKED_WARNING]
    expected = search.evaluate(released, STORED / data, tmp_path / "out")
    actual = search.evaluate(tmp_path / "model", STORED / data, tmp_path / "out")
    pd.testing.assert_frame_equal(actual, expected)


def test_export_of_a_released_run_warns(tmp_path):
    run = shutil.copytree(STORED / "best-run", tmp_path / "run")
    best = search.export(run, tmp_path / "export", report=False)
    assert not find_hash_arrays(tmp_path / "export")
    assert best.attrs["privacy_warnings"] == [UNMASKED_WARNING]


@pytest.mark.parametrize(
    ("classifier", "warning_count"),
    [
        ("sklearn.neighbors:KNeighborsClassifier", 1),
        ("sklearn.svm:SVC", 1),
        ("sklearn.ensemble:ExtraTreesClassifier", 0),
    ],
)
def test_export_warns_of_an_unconverted_classifier(
    small_dataset_path, tmp_path, classifier, warning_count
):
    spec = {"task": "baselines", "space": {"pair": "top1", "classifier": classifier}, "seeds": 1}
    run_in_process(spec, small_dataset_path, tmp_path / "run")
    best = search.export(tmp_path / "run", tmp_path / "export", report=False)
    assert len(best.attrs["privacy_warnings"]) == warning_count
    card = (tmp_path / "export" / best["model"].item() / "model-card.txt").read_text()
    assert " ".join(card.split()).count("store whole training rows") == warning_count
