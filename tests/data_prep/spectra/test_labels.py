import pandas as pd
import pytest

from data_prep import InputError
from data_prep.spectra.labels import read_labels
from data_prep.spectra.splitting import assign_split

EXPECTED_LABELS = {
    ("007", "Meropenem"): True,
    ("007", "Piperacillin-Tazobactam"): False,
    ("7", "Meropenem"): False,
}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "labels.csv").write_bytes(text.encode())
        return read_labels(tmp_path / "labels.csv", **options)

    return read


def get_label_dict(cohort):
    return cohort.labels.set_index(["spectrum_id", "drug"])["resistant"].to_dict()


@pytest.mark.parametrize(
    "text",
    [
        "id,Meropenem,Piperacillin-Tazobactam\n007,R,S\n7,S,\n",
        "meropenem,piperacillin_tazobactam,id\n1,0,007\n0,-,7\n",
        "\ufeffLab export, 2024\r\n\r\n ID ; MEROPENEM;Piperacillin / tazobactam\r\n"
        "007; resistant;Susceptible\r\n;;\r\n# checked\r\n7;s;n/a\r\n",
        "id\tdrug\tresult\n007\tmeropenem\tR\n007\tPiperacillin tazobactam\tS\n7\tMeropenem\tS\n",
        "id,MEM,Pip/Tazo\n007\0,R\xa0,S\n\uff17,S,\n",
        ",id,Meropenem,Piperacillin-Tazobactam\n0,007,1.0,0.0\n1,7,0.0,\n2,7,0.0,\n",
    ],
)
def test_table_formats_give_same_labels(read, text):
    assert get_label_dict(read(text)) == EXPECTED_LABELS


def test_parquet_labels(tmp_path):
    columns = {"id": ["007", "7"], "Meropenem": [1, 0], "Piperacillin-Tazobactam": [0, None]}
    pd.DataFrame(columns).to_parquet(tmp_path / "labels.parquet")
    assert get_label_dict(read_labels(tmp_path / "labels.parquet")) == EXPECTED_LABELS


@pytest.mark.parametrize(
    ("meaning", "expected"), [("resistant", True), ("susceptible", False), ("drop", None)]
)
def test_intermediate_option_maps_i_results(read, meaning, expected):
    cohort = read("id,Amikacin,Colistin\na,I,S\n", intermediate=meaning)
    assert get_label_dict(cohort).get(("a", "Amikacin")) == expected
    assert cohort.intermediate == meaning


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,Amikacin\na,I\n", "line 2.*--intermediate"),
        ("id,Amikacin\na,S\nb,<=0.25\n", "line 3.*--breakpoints"),
        ("id,Amikacin\na,S\nb,pending\n", "line 3: 'pending'.*not a known result.*--result"),
        ("id,Amikacin\n" + "a,0\n" * 9 + "b,2\n", "line 11: '2'"),
        ("id,Amikacin\na,S\nb,1\n", "line 3: '1'.*--breakpoints"),
        ("id,Amikacin\na,SDD\n", "--intermediate"),
        ("id,Agent,SIR\na,AMK,S\n", "--column drug=NAME"),
        ("id,A,B\n" + "".join(f"{n},x,R\n{n},y,S\n" for n in range(9)), "too many for retests"),
        ("id,Died,OXA\na,1,0\n", "Died, OXA: left out.*--drug-column"),
        ("id,Vancomycin MIC\na,1\n", "Vancomycin MIC: left out.*--breakpoints"),
        ("id,species,AMK\na,S. intermedius,S\n", "Staphylococcus intermedius or Streptococcus"),
        ("id,drug,result\na,,R\n", "line 2: 'R' is a result without a drug name"),
        ("id,Amikacin\n,S\n", "line 2 has no id"),
        ("id,Amikacin\na,S,R\n", "line 2 has 3 cells"),
        ("name,Amikacin\na,S\n", "no header row"),
        ("id,age\na,61\n", "no results"),
        ("id,Amikacin,split\na,S,holdout\n", "'holdout' is not train"),
        ("id,drug,result,patient\na,Amikacin,S,p\na,Colistin,S,q\n", "line 3.*patient differs"),
        ("id,Amikacin,date\na,S,01/02/2024\n", "day first or month first"),
        ("id,Amikacin,date\na,S,2024-02-01\nb,S,soon\n", "line 3: 'soon'"),
    ],
)
def test_invalid_table_error_names_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    "dates",
    [
        ("2024-02-01 08:15", "2024-03-25T10:00:00Z"),
        ("01/02/2024", "25/03/2024"),
        ("2/1/24", "3/25/24"),
        ("1.2.2024", "25.3.2024"),
        ("1 Feb 2024", "25 Mar 2024"),
    ],
)
def test_date_formats_are_parsed(read, dates):
    cohort = read("id,Amikacin,date\na,S,{}\nb,R,{}\n".format(*dates))
    assert cohort.spectra["date"].dt.strftime("%F").tolist() == ["2024-02-01", "2024-03-25"]


def test_unused_columns_are_reported_and_unknown_drugs_kept(read):
    cohort = read("id,ward,Cefiderocol,Gentamicin_high_level\na,ICU,R,S\n")
    assert set(cohort.labels["drug"]) == {"Cefiderocol", "Gentamicin_high_level"}
    assert cohort.columns["ward"] == "not used"


def test_custom_drug_smiles_are_normalized_and_validated(read, tmp_path):
    (tmp_path / "drugs.csv").write_text("drug,smiles\nAlaninol,OC[C@H](C)N\n")
    cohort = read("id,ALANINOL\na,R\n", drugs=tmp_path / "drugs.csv")
    assert cohort.smiles[cohort.labels["drug"].item()] == "CC(N)CO"
    (tmp_path / "drugs.csv").write_text("drug,smiles\nAlaninol,C1CC\n")
    with pytest.raises(InputError, match=r"line 2.*valid SMILES"):
        read("id,Alaninol\na,R\n", drugs=tmp_path / "drugs.csv")


def test_split_by_date_keeps_a_returning_patient_together(read):
    rows = [f"s{day},S,p{day},2024-01-{day:02}" for day in range(1, 20)] + ["late,S,P1,2024-06-01"]
    cohort = read("\n".join(["id,Amikacin,patient,date", *rows]))
    assign_split(cohort, 0)
    split = cohort.spectra["split"]
    assert split[["s1", "late", "s13", "s14", "s19"]].tolist() == ["train"] * 3 + ["val", "test"]


def test_placeholder_patient_ids_do_not_group_spectra(read):
    placeholder_ids = ["unknown", "0", "-", "N/A", "99999"] * 2
    cohort = read(
        "id,Amikacin,patient\n"
        + "".join(f"s{index},S,{patient}\n" for index, patient in enumerate(placeholder_ids))
    )
    assign_split(cohort, 0)
    assert cohort.spectra["unit"].nunique() == 10
