"""Selecting the feature columns and sample rows of a feature table."""

import numpy as np
import pandas as pd
import pytest

from amr_models import predict
from data_prep import Dataset, InputError, prepare_table
from data_prep.tables.identifiers import is_identifier
from tests.helpers import run_and_export

IDS = [f"s{index}" for index in range(8)]
LABELS = pd.DataFrame({"id": IDS, "Meropenem": list("RS") * 4})
FEATURES = pd.DataFrame({"id": IDS, "blaKPC": [1, 0] * 4, "depth": np.arange(8) / 4})


def save_table(table, directory, file_format):
    if file_format == "frame":
        return table
    path = directory / f"features.{file_format}"
    getattr(table, f"to_{file_format}")(path, index=False)
    return path


def read_values(path):
    return Dataset(path).intensities(np.ones(len(IDS), bool)).tolist()


@pytest.mark.parametrize(
    "name", ["aph(6)-Id", "aac(6')-Id", "APH(2'')-Id", "aph.6..Id", "gene_aac_3_id", "ant(4')-Id"]
)
def test_aminoglycoside_gene_is_not_an_identifier(name):
    assert not is_identifier(name)


@pytest.mark.parametrize("name", ["Patient Id", "participant_1_id", "plate2-Id", "infant 2 ID"])
def test_numbered_identifier_is_recognised(name):
    assert is_identifier(name)


@pytest.mark.parametrize("file_format", ["csv", "parquet", "frame"])
def test_text_column_is_excluded_and_reported(tmp_path, file_format):
    table = FEATURES.assign(Remarks=[None, "2nd sample", "repeat, mucoid", None] * 2)
    manifest = prepare_table(save_table(table, tmp_path, file_format), LABELS, tmp_path / "data")
    assert manifest.feature_names == ["blaKPC", "depth"]
    assert "Non-numeric columns excluded from the features: Remarks." in manifest.notes


@pytest.mark.parametrize("file_format", ["csv", "parquet", "frame"])
@pytest.mark.parametrize("cells", [["ND"] * 7 + ["0.5"], ["12%"] * 8, ["<1e-3"] * 8])
def test_malformed_numbers_are_rejected(tmp_path, file_format, cells):
    source = save_table(FEATURES.assign(depth=cells), tmp_path, file_format)
    with pytest.raises(InputError, match="depth"):
        prepare_table(source, LABELS, tmp_path / "data")


def test_booleans_in_csv_are_features(tmp_path):
    source = save_table(FEATURES.astype({"blaKPC": bool}), tmp_path, "csv")
    prepare_table(source, LABELS, tmp_path / "data")
    assert read_values(tmp_path / "data") == FEATURES[["blaKPC", "depth"]].to_numpy().tolist()


@pytest.mark.parametrize("total_label", [None, "", "R"])
def test_total_row_is_skipped_and_reported(tmp_path, total_label):
    table = pd.concat([FEATURES, pd.DataFrame({"id": ["Total"], "blaKPC": 4, "depth": 7})])
    labels = LABELS
    if total_label is not None:
        labels = pd.concat([LABELS, pd.DataFrame({"id": ["Total"], "Meropenem": total_label})])
    manifest = prepare_table(save_table(table, tmp_path, "csv"), labels, tmp_path / "data")
    assert manifest.counts["spectra"] == 8
    assert "Summary rows excluded from the samples: Total." in manifest.notes
    skipped = pd.read_csv(tmp_path / "data/skipped.csv").to_numpy().tolist()
    assert skipped == [["Total", "a summary row, not a sample"]]


@pytest.mark.parametrize("cells", [("0,5", "1.200"), ("1,200", "0.5")])
def test_thousands_separator_on_another_line_is_rejected(tmp_path, cells):
    path = tmp_path / "features.csv"
    path.write_text("id;count\ns0;{}\ns1;{}\n".format(*cells))
    with pytest.raises(InputError, match="comma in a feature on line 2 and a point on line 3"):
        prepare_table(path, LABELS, tmp_path / "data")


def test_total_row_gets_no_prediction(tmp_path):
    ids = pd.Index([f"s{index}" for index in range(200)], name="id")
    features = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), ids).add_prefix("f")
    labels = pd.DataFrame({"species": "Escherichia coli", "Meropenem": list("RS") * 100}, ids)
    prepare_table(features, labels, tmp_path / "data")
    spec = {"task": "baselines", "space": {"classifier": "logistic", "pair": "top1"}, "seeds": 1}
    model_path = run_and_export(spec, tmp_path / "data", tmp_path)
    table = features[:2].rename({"s1": "Total"}).assign(species="Escherichia coli")
    predictions = predict(model_path, table).set_index("spectrum_id")
    assert predictions["probability"].isna().to_dict() == {"s0": False, "Total": True}
    assert "summary row" in predictions.loc["Total"].to_json()
