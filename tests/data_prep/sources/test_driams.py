import json
import shutil

import numpy as np
import pandas as pd
import pytest

from data_prep import Dataset, InputError, prepare_driams, simulate_maldi
from data_prep.drugs.catalogue import load_catalogue
from data_prep.sources.driams_splits import assign_splits
from data_prep.spectra.cohort import Cohort
from tests.helpers import write_spectrum


def prepare_site(root, table, codes, name="DRIAMS-D"):
    (root / name / "id/2018").mkdir(parents=True)
    (root / name / "id/2018/2018_clean.csv").write_text(table)
    for code in codes:
        write_spectrum(root / name / f"raw/2018/{code}.txt")
    prepare_driams(root, root / "data")
    return Dataset(root / "data")


def test_catalogue_agrees_with_the_reference(real_data_directory):
    reference = pd.read_csv(real_data_directory / "drugs.csv").fillna("")
    catalogue_rows = [
        (drug.name, "|".join(drug.driams), drug.smiles) for drug in load_catalogue().values()
    ]
    assert len(catalogue_rows) == 74
    assert catalogue_rows == list(
        reference.drop(columns="formula").itertuples(index=False, name=None)
    )


def test_real_id_file(real_data_directory, tmp_path):
    text = (real_data_directory / "driams/id_excerpt.csv").read_text()
    codes = [line.split(",")[0] for line in text.splitlines()[1:]]
    dataset = prepare_site(tmp_path, text, codes, "DRIAMS-A")
    labels = dataset.labels.set_index(["spectrum_id", "drug"])["resistant"]
    assert len(dataset.spectra) == 5
    assert len(labels[codes[1]]) == 24
    assert labels[codes[5]][["Ceftazidime", "Meropenem"]].tolist() == [True, False]


@pytest.mark.parametrize("order", [1, -1])
def test_duplicate_drug_columns_merge_in_any_order(tmp_path, order):
    rows = [
        "code,species,Cefuroxime,Cefuroxime,Penicillin,Benzylpenicillin,Penicillin_with_pneumonia,"
        "Ofloxacin,Quinolones,Cefoxitin_screen",
        "a,E. coli,R,R,R,S,R,I,R,1",
        "b,E. coli,R,I,-,,S,L(1),S,0",
        "c,E. coli,S,S,S,S,S,S,S,0",
    ]
    table = "\n".join(",".join(row.split(",")[::order]) for row in rows)
    dataset = prepare_site(tmp_path, table, "ab")
    assert dataset.labels.to_numpy().tolist() == [
        ["a", "Cefuroxime", True],
        ["a", "Levofloxacin", True],
        ["b", "Penicillin", False],
    ]
    notes = " ".join(dataset.manifest.notes)
    assert "Quinolones" in notes and "2 results" in notes and "no spectrum file (1)" in notes


def test_site_a_is_split_by_year_and_patient(driams_directory, spectra_data):
    codes_2018 = pd.read_csv(driams_directory / "DRIAMS-A/id/2018/2018_clean.csv")["code"]
    spectra = spectra_data.spectra.query("site == 'DRIAMS-A'")
    assert ((spectra["split"] != "train") == spectra["spectrum_id"].isin(codes_2018)).all()
    assert spectra["patient"].duplicated().any()
    assert (spectra.groupby("patient")["split"].nunique() == 1).all()
    assert spectra_data.manifest.simulated


def create_cohort(site, patients):
    codes = [f"c{index}" for index in range(len(patients))]
    columns = {"code": codes, "site": site, "year": 2018, "patient": patients, "case": codes}
    return Cohort(pd.DataFrame(columns, codes).assign(split=None), pd.DataFrame(), {})


def test_other_sites_get_1000_training_spectra():
    cohort = create_cohort("DRIAMS-B", [""] * 2400)
    assign_splits(cohort, 0)
    assert cohort.spectra["split"].value_counts().to_dict() == {
        "train": 1000,
        "val": 700,
        "test": 700,
    }


def test_patient_id_with_hundreds_of_cases_is_placeholder():
    cohort = create_cohort("DRIAMS-A", ["crowd"] * 200 + ["person"] * 20)
    assign_splits(cohort, 0)
    assert cohort.spectra["unit"].nunique() == 201


def test_published_split_files_are_applied(driams_directory, spectra_data, tmp_path):
    site_a_ids, site_b_ids = (
        spectra_data.spectra.query(f"site == 'DRIAMS-{letter}'")["spectrum_id"].tolist()
        for letter in "AB"
    )
    (tmp_path / "a.json").write_text(
        json.dumps(
            {
                f"DRIAMS-A/2018/{site_a_ids[0]}.txt": "A_test",
                f"DRIAMS-A/2017/{site_a_ids[1]}.txt": "A_val",
            }
        )
    )
    (tmp_path / "b.json").write_text(
        json.dumps({"B_train": [f"DRIAMS-B/raw/2018/{site_b_ids[0]}.txt"]})
    )
    files = [tmp_path / "a.json", tmp_path / "b.json"]
    prepare_driams(driams_directory, tmp_path / "data", sites=["A", "B"], split_files=files)
    split = dict(Dataset(tmp_path / "data").spectra[["spectrum_id", "split"]].to_numpy())
    assert split == {site_a_ids[0]: "test", site_a_ids[1]: "val", site_b_ids[0]: "train"}


def test_sites_and_years_are_selected_and_validated(driams_directory, tmp_path):
    manifest = prepare_driams(driams_directory / "DRIAMS-A", tmp_path, years=[2016, 2017])
    assert manifest.sites == ["DRIAMS-A"]
    assert manifest.counts["spectra"] == len(
        list(driams_directory.glob("DRIAMS-A/binned*/201[67]/*"))
    )
    with pytest.raises(InputError, match="2019"):
        prepare_driams(driams_directory, tmp_path, years=[2019])
    with pytest.raises(InputError, match="has no raw"):
        prepare_driams(driams_directory, tmp_path, recipe="paper")


def test_raw_and_binned_files_agree(tmp_path):
    rows = []
    for stage in ("raw", "binned"):
        simulate_maldi(tmp_path / "sim", n=12, sites=["D"], stage=stage)
        prepare_driams(tmp_path / "sim", tmp_path / "data")
        rows.append(Dataset(tmp_path / "data").split("train").intensities)
        shutil.rmtree(tmp_path / "sim")
    np.testing.assert_allclose(*rows, atol=1e-5 * rows[0].max())
