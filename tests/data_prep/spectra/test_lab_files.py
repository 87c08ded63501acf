"""Matching spectra to the results that a laboratory system exports."""

from datetime import datetime

import pandas as pd
import pytest
from openpyxl import Workbook

from data_prep import Dataset, InputError, prepare_spectra
from data_prep.spectra.labels import read_labels
from tests.data_prep.spectra.bruker import write_bruker
from tests.helpers import run_cli, write_spectrum


def test_replicate_spots_are_matched_by_id_map_and_custom_columns(tmp_path):
    for index, (day, sample, spot) in enumerate(
        (day, sample, spot) for day in ("mon", "tue") for sample in range(6) for spot in (1, 2)
    ):
        write_bruker(tmp_path / f"flex/{day}/{sample}/0_A{spot}/1/1SLin", index)
    workbook = Workbook()
    workbook.active.append(["Results, January"])
    workbook.active.append(["Accession", "Isolate", "Agent", "SIR", "Received"])
    for index in range(13):
        row = [70 + index // 2, 1 + index % 2, "Pip/Tazo", ["Resistant", "s"][index % 2]]
        workbook.active.append([*row, datetime(2024, 1, 1 + index)])
        workbook.active.cell(workbook.active.max_row, 1).number_format = "0000"
    workbook.create_sheet("Notes").append(["Checked"])
    workbook.save(tmp_path / "export.xlsx")
    paths = [f"{day}\\{sample}" for day in ("mon", "tue") for sample in range(6)][:-1]
    lines = [f"{path};{70 + n // 2:04};{1 + n % 2}\n" for n, path in enumerate(paths)]
    (tmp_path / "map.csv").write_text("Path;Accession;Isolate\n" + "".join(lines))

    names = "id=accession", "id=Isolate", "drug=Agent", "result=SIR", "date=Received"
    command = ["prepare", "spectra", "flex", "--labels", "export.xlsx", "--out", "data"]
    command += [f"--column={name}" for name in names]
    assert "--map FILE" in run_cli(*command, cwd=tmp_path, check=False).stderr
    stdout = run_cli(*command, "--map", "map.csv", cwd=tmp_path).stdout
    assert "22 of 24 spectra matched results, and 11 of 13 results matched a spectrum" in stdout
    assert "by isolate: by date" in stdout and "leading zeros" not in stdout
    dataset = Dataset(tmp_path / "data")
    assert (dataset.spectra.groupby("isolate")["split"].agg(["size", "nunique"]) == [2, 1]).all(
        axis=None
    )
    resistant = dataset.labels.set_index("spectrum_id")["resistant"]
    assert resistant[["mon/0/0_A2/1/1SLin", "tue/1/0_A1/1/1SLin"]].tolist() == [True, False]
    reasons = pd.read_csv(tmp_path / "data/skipped.csv")["reason"].value_counts().to_dict()
    assert reasons == {"not in the map": 2, "no spectrum file": 2}


def test_ids_match_without_leading_zeros(tmp_path):
    names = ["007", "08", "008", "0100"]
    for index, name in enumerate(names):
        write_spectrum(tmp_path / f"spectra/{name}.txt", index)

    def prepare_with_ids(ids):
        (tmp_path / "labels.csv").write_text("id,AMK\n" + "".join(f"{name},R\n" for name in ids))
        return prepare_spectra(tmp_path / "spectra", tmp_path / "labels.csv", tmp_path / "data")

    assert (
        prepare_with_ids(["7", "08", "008", "100.0"]).content_hash
        == prepare_with_ids(names).content_hash
    )
    assert prepare_with_ids(["7", "8"]).counts["spectra"] == 1


def test_ids_match_without_punctuation(tmp_path):
    for index, name in enumerate(["s0000001", "AB-C2", "1-2"]):
        write_spectrum(tmp_path / f"spectra/{name}.txt", index)
    (tmp_path / "labels.csv").write_text("id,AMK\nS-0000001,R\nabc 02,S\n12,S\n")
    prepare_spectra(tmp_path / "spectra", tmp_path / "labels.csv", tmp_path / "data")
    labels = Dataset(tmp_path / "data").labels
    assert dict(labels[["spectrum_id", "resistant"]].to_numpy()) == {
        "s0000001": True,
        "AB-C2": False,
    }


def test_drug_count_above_limit_is_rejected(tmp_path):
    (tmp_path / "a.csv").write_text(
        "id,drug,result\n" + "".join(f"a,d{n},R\n" for n in range(2001))
    )
    with pytest.raises(InputError, match="limit is 2,000"):
        read_labels(tmp_path / "a.csv")
