"""Patient, sign, unit and method columns are either used or rejected with an error."""

import pandas as pd
import pytest

from data_prep import InputError, prepare_table
from data_prep.spectra.labels import read_labels

LIMITS = "species,drug,s_le,r_gt,s_ge,r_lt\n*,MEM,2,2,20,20\n*,GEN,2,2,20,20"


@pytest.fixture
def read_table(tmp_path):
    (tmp_path / "limits.csv").write_text(LIMITS)

    def read_table(text, breakpoints=tmp_path / "limits.csv", **options):
        (tmp_path / "labels.csv").write_text(text)
        return read_labels(tmp_path / "labels.csv", breakpoints=breakpoints, **options)

    return read_table


def format_calls(cohort):
    labels = cohort.labels.sort_values(["drug", "spectrum_id"])
    return "".join(labels["resistant"].map({True: "R", False: "S"}))


@pytest.mark.parametrize(
    "text",
    [
        "id,drug,Operator,MIC\na,MEM,>,2\nb,MEM,<=,1",
        "id,drug,Comparator,result\na,MEM,gt,2\nb,MEM,=,1",
        "id,drug,sign,result\na,MEM,>,1e1\nb,MEM,,1 S",
        "id,drug,result,sign,MIC,unit\na,MEM,1,>,2,µg/mL\nb,MEM,0,≤,1,mg/L",
        "id,drug,measurement,Test method\na,MEM,32,Gradient diffusion\nb,MEM,32,Disk diffusion",
        "id,drug,MIC,method\na,MEM,32,broth dilution\nb,MEM,32,Kirby-Bauer",
        "id,Meropenem sign,Meropenem MIC\na,>,2\nb,<=,1",
        "id,MEM,MEM_operator\na,2,>\nb,1,",
        "id,MEM MIC,MEM zone,MEM MIC sign\na,2,10,>\nb,1,30,<=",
        "id,MEM,Unit MEM\na,32,mg/L\nb,32,mm",
        "id,MEM,\n,Sign,MIC\na,>,2\nb,=,2",
    ],
)
def test_qualifiers_are_applied(read_table, text):
    assert format_calls(read_table(text)) == "RS"


def test_sign_applies_only_to_its_drug(read_table):
    cohort = read_table("id,GEN MIC,MEM sign,MEM MIC\na,2,>,2")
    assert format_calls(cohort) == "SR"
    assert cohort.columns["MEM sign"] == "sign"


@pytest.mark.parametrize(
    ("text", "role", "ignored_calls"),
    [
        ("id,drug,X,MIC\na,MEM,>,2\nb,MEM,=,2", "sign", "SS"),
        ("id,X,MEM MIC\na,>,2\nb,,2", "sign", "SS"),
        ("id,drug,X,MIC\na,MEM,mg/L,32\nb,MEM,mm,32", "unit", "RR"),
        ("id,X,MEM\na,Etest,32\nb,disc,32", "method", "RR"),
        ("id,drug,MIC,SIR,X\na,MEM,1,S,R\nb,MEM,1,S,S", "expert", "SS"),
    ],
)
def test_unused_column_must_be_assigned_or_ignored(read_table, text, role, ignored_calls):
    with pytest.raises(InputError, match=f'column \'X\'.*--column {role}="X".*--ignore-column "X"'):
        read_table(text)
    assert format_calls(read_table(text, columns={role: "X"})) == "RS"
    assert format_calls(read_table(text, ignore_columns=["X"])) == ignored_calls


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,,MEM MIC\na,>,2", {}, "signs of measurements. Give it a heading"),
        ("id,drug,Operator,MIC\na,MEM,JS,2", {}, "line 2: 'JS' is not a sign"),
        ("id,drug,sign,MIC\na,MEM,>,#DIV/0!", {}, "line 2: '#DIV/0!' for 'MEM' is not a known"),
        ("id,drug,MIC,unit\na,MEM,2,mg/mL", {}, "line 2: 'mg/mL' is not a unit"),
        ("id,drug,MIC,unit,method\na,MEM,32,mg/L,disk", {}, "contradicts its test method"),
        ("id,X,MEM MIC,GEN MIC\na,>,2,2", {"columns": {"sign": "X"}}, "sign column is ambiguous"),
        ("id,MEM sign,MEM MIC,MEM zone\na,>,2,10", {}, "unused column 'MEM sign'"),
    ],
)
def test_invalid_qualifiers(read_table, text, options, message):
    with pytest.raises(InputError, match=message):
        read_table(text, **options)


def test_qualifiers_are_ignored_without_breakpoints(read_table):
    for text in (
        "id,MEM,MEM sign,MEM MIC\na,R,>,2\nb,S,<=,1",
        "id,drug,SIR,X,measurement,unit\na,MEM,R,>,1,mg/L\nb,MEM,S,=,1,mg/L",
    ):
        assert format_calls(read_table(text, breakpoints=None)) == "RS"


def build_patient_table(heading):
    return f"id,{heading},MEM\na,P1,R\nb,P1,S\nc,P2,S"


@pytest.mark.parametrize(
    "heading",
    [
        *("Patient Identifier", "PatID", "pt_no", "subject_id", "Patienten-Nr.", "ID paciente"),
        *("N° de patient", "Medical Record Number", "anonymised_patient_id", "host_subject_id"),
    ],
)
def test_patient_id_is_recognised(read_table, heading):
    cohort = read_table(build_patient_table(heading), breakpoints=None)
    assert cohort.spectra["patient"].tolist() == ["P1", "P1", "P2"]


@pytest.mark.parametrize(
    "heading",
    ["Patient name", "PID", "NHS number", "Fallnummer", "Subject", "Patient (coded)", "LAST_NAME"],
)
def test_possible_patient_must_be_assigned_or_ignored(read_table, heading):
    text = build_patient_table(heading)
    with pytest.raises(InputError, match=r"may identify patients.*--column patient="):
        read_table(text, breakpoints=None)
    for options, expected_count in (
        ({"columns": {"patient": heading}}, 2),
        ({"columns": {"patient": ""}}, 0),
        ({"ignore_columns": [heading]}, 0),
    ):
        cohort = read_table(text, breakpoints=None, **options)
        assert cohort.spectra["patient"].nunique() == expected_count
    with pytest.raises(InputError, match="cannot be a subgroup"):
        read_table(text, breakpoints=None, keep=[heading])


@pytest.mark.parametrize(
    "heading", ["Patient age", "PatientClass", "Inpatient", "Pathogen", "Host"]
)
def test_patient_attribute_is_not_an_identifier(read_table, heading):
    assert read_table(build_patient_table(heading), breakpoints=None).columns[heading] == "not used"


def test_second_patient_column(read_table):
    assert read_table("id,patient,Last name,MEM\na,P1,Roe,R", breakpoints=None)
    for text in (
        "id,patient,Last name,MEM\na,P1,Roe,R\nb,,Roe,S",
        "id,PatID,subject_id,MEM\na,P1,S1,R",
    ):
        with pytest.raises(InputError, match="may identify patients"):
            read_table(text, breakpoints=None)


@pytest.mark.parametrize(
    ("heading", "patient_format"), [("mrn", "{}"), ("No. paciente", "{}"), ("Last name", "Roe {}")]
)
def test_patient_column_of_feature_table(tmp_path, heading, patient_format):
    labels = pd.DataFrame({"id": [f"s{index}" for index in range(20)], "MEM": ["R", "S"] * 10})
    patients = [patient_format.format(100 + index // 2) for index in range(20)]
    features = labels[["id"]].assign(peak=range(20), **{heading: patients})
    features.to_csv(tmp_path / "features.csv", index=False)

    def prepare_dataset(labels, **options):
        return prepare_table(tmp_path / "features.csv", labels, tmp_path / "data", **options)

    with pytest.raises(InputError, match=f"feature table's column '{heading}'.*--ignore-column"):
        prepare_dataset(labels)
    assert prepare_dataset(labels, ignore_columns=[heading]).split_unit != "patient"
    assert prepare_dataset(labels.assign(patient=patients)).split_unit == "patient"
