"""`load_model` and `Model.load` open every kind of export."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from amr_models import IcuModel, Model, load_model, predict
from data_prep import Dataset, InputError
from data_prep.icu.dataset import IcuDataset

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("load", [load_model, Model.load])
@pytest.mark.parametrize(
    "path",
    [
        "0.2.0/export",
        "0.2.0/pairs-export/models/classifier=logistic",
        "0.2.0/pairs-export/models/classifier=logistic/pair=Escherichia_coli_+_Ceftriaxone",
        "0.3.0/best-export",
        "0.3.0/best-export/models/all",
        "0.3.0/best-export/single/all",
    ],
)
def test_loaded_model_predicts_like_the_command(load, path):
    data_path = STORED_DIRECTORY / Path(path).parts[0] / "data"
    rows = predict(STORED_DIRECTORY / path, data_path, split="test").dropna(subset="probability")
    expected = rows.set_index(["spectrum_id", "drug"])["probability"]
    model = load(str(STORED_DIRECTORY / path))
    actual = model.predict(Dataset(data_path), split="test").stack().dropna()
    assert len(expected) > 0
    np.testing.assert_allclose(actual[expected.index], expected, atol=1e-6)
    if "pair=" not in path:  # A member alone does not check the species.
        assert len(actual) == len(expected)


@pytest.mark.parametrize("load", [load_model, IcuModel.load])
@pytest.mark.parametrize(
    ("path", "kind"), [("0.2.0/icu-export", "icu"), ("0.3.0/icu-best-export", "icu ensemble")]
)
def test_icu_export_loads(load, path, kind):
    windows = IcuDataset(STORED_DIRECTORY / Path(path).parts[0] / "icu-data").windows
    model = load(STORED_DIRECTORY / path)
    assert kind == model.KIND
    assert model.logits(windows).shape[1] == len(windows)


def test_router_rejects_rows_of_other_species():
    router = load_model(STORED_DIRECTORY / "0.2.0/pairs-export/models/classifier=logistic")
    features = np.ones((2, router.provenance.features))
    table = pd.DataFrame(features, columns=router.provenance.feature_names)
    with pytest.raises(InputError, match="no row is of those species"):
        router.predict(table.assign(species="Candida albicans"))


def test_load_rejects_model_of_another_input_type():
    with pytest.raises(InputError, match="is a model of ICU stays; expected spectra"):
        Model.load(STORED_DIRECTORY / "0.3.0/icu-best-export")
    with pytest.raises(InputError, match="is a model of spectra; expected ICU stays"):
        IcuModel.load(STORED_DIRECTORY / "0.3.0/best-export")
