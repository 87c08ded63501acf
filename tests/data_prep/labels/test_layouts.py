"""Result tables in the layouts of laboratory systems. All values are synthetic."""

import re

import pytest
from openpyxl import Workbook

from data_prep import InputError
from data_prep.labels.species import match_species_key, resolve_species_names
from data_prep.spectra.labels import read_labels


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "labels.csv").write_text(text)
        return read_labels(tmp_path / "labels.csv", **options)

    return read


def format_calls(cohort):
    """Return each drug's calls in id order, with a dot for a missing call."""
    table = cohort.labels.pivot(index="spectrum_id", columns="drug", values="resistant")
    return {drug: "".join(table[drug].map({True: "R", False: "S"}).fillna(".")) for drug in table}


LAYOUTS = {
    "whonet": """PATIENT_ID,SPEC_NUM,SPEC_DATE,ORGANISM,ESBL,CIP_ED5,CIP_EE,SXT_ND1_2,sxt_nd1_2_SIR
p,a,2024-01-01,kpn,+,R,,22,S
q,b,2024-01-02,kpn,-,,S,6,R""",
    "vitek": """Lab ID,Isolate Number,Organism Name,CIP-Ciprofloxacin,\
CIP-Other-Instrument,CIP-Other-Expertized,TS9-Trimethoprim/Sulfamethoxazole,\
TS9-Other-Instrument,TS9-Other-Expertized,OXSF-Cefoxitin Screen,OXSF-Other-Expertized
a,1,Klebsiella pneumoniae ssp pneumoniae,1,S,R,<=20,S,,POS,R
b,1,Klebsiella pneumoniae,1,S,S,TRM,I,R,NEG,S""",
    "microscan": """'Muestra','Microorganismo','Ciprofloxacino CIM',\
'Ciprofloxacino Interpretación','Trimeth/Sulfa CIM','Trimeth/Sulfa Interpretación'
'a','K. pneumoniae','>2','R*','<=2/38','S'
'b','K. pneumoniae','N/R','S','>4/76','R'""",
    "phoenix": """\
Sample\tOrganism\tAntimicrobial\tMIC or Concentration\tInterp\tFinal (SIR)
a\tKleb. pneumoniae\tCiprofloxacin\t1\tS\tR
a\tKleb. pneumoniae\tTigecycline\t1\tX\tX
a\tKleb. pneumoniae\tTrimethoprim-Sulfamethoxazole\t<=1/19\tS\tS
b\tKleb. pneumoniae\tCiprofloxacin\t<=0.25\tS\tS
b\tKleb. pneumoniae\tTrimethoprim-Sulfamethoxazole\t>4/76\tR\tR""",
    "ncbi": """\
#BioSample,Scientific name,Antibiotic,Resistance phenotype,Measurement sign,MIC (mg/L)
a,Klebsiella pneumoniae,ciprofloxacin,nonsusceptible,>,2
a,Klebsiella pneumoniae,azithromycin,not defined,==,1
a,Klebsiella pneumoniae,trimethoprim-sulfamethoxazole,susceptible,<=,1
b,Klebsiella pneumoniae,ciprofloxacin,susceptible,<=,0.25
b,Klebsiella pneumoniae,trimethoprim-sulfamethoxazole,resistant,>,4""",
    "one cell": "id,species,CIP,SXT\na,kpn,>32 R,S (0.5/9.5)\nb,kpn,< 0.5 S,R ≥320",
    "repeated names": "id,species,CIP,CIP,SXT,SXT\na,kpn,1,R,1,S\nb,kpn,1,S,8,R",
    "groups above": "id,species,Oral,\n,,Ciprofloxacin,Cotrimoxazole\na,kpn,R,S\nb,kpn,S,R",
    "drugs above": "id,species,CIP,,SXT,\n,,MIC,Result,MIC,Result\na,kpn,1,R,1,S\nb,kpn,1,S,8,R",
    "German headings": "id,species,CIP,,SXT,\n,,Wert,Bew.,Wert,Bew.\na,kpn,1,R,1,S\nb,kpn,1,S,8,R",
    "quoted twice": "\"'id'\",'species','CIP','SXT'\n'a','kpn','R','S'\n'b','kpn','S','R'",
    "id below": ",,CIP,,SXT,\nid,species,MIC,S/I/R,MIC,S/I/R\na,kpn,1,R,1,S\nb,kpn,1,S,8,R",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_vendor_layouts_give_same_labels(read, layout):
    cohort = read(LAYOUTS[layout], intermediate="drop")
    assert format_calls(cohort) == {"Ciprofloxacin": "RS", "Cotrimoxazole": "SR"}
    assert cohort.spectra["species"].to_dict() == dict.fromkeys("ab", "Klebsiella pneumoniae")


@pytest.mark.parametrize("layout", ["whonet", "vitek"])
@pytest.mark.parametrize("separator", " ._")
def test_headings_with_replaced_separators(read, layout, separator):
    header, rows = LAYOUTS[layout].split("\n", 1)
    cohort = read(f"{re.sub('[-_ ]', separator, header).lower()}\n{rows}", intermediate="drop")
    assert format_calls(cohort) == {"Ciprofloxacin": "RS", "Cotrimoxazole": "SR"}


def test_long_table_mics_are_reported_as_unused(read):
    assert read(LAYOUTS["ncbi"]).columns["MIC (mg/L)"] == "not used without --breakpoints"


def test_workbook_with_merged_header(tmp_path):
    workbook = Workbook()
    for row in (["id", "Penicillins"], [None, "Ampicillin", "Temocillin"], ["a", "R", "S"]):
        workbook.active.append(row)
    workbook.active.merge_cells("A1:A2")
    workbook.active.merge_cells("B1:C1")
    workbook.save(tmp_path / "a.xlsx")
    assert format_calls(read_labels(tmp_path / "a.xlsx")) == {"Ampicillin": "R", "Temocillin": "S"}


@pytest.mark.parametrize("results", [("R", "S"), ("1", "0")])
@pytest.mark.parametrize(
    ("name", "cells"),
    [
        *((name, "10") for name in ("Died", "Carbapenemase", "OXA", "prior meropenem", "TET")),
        ("ESBL", ("TRUE", "FALSE")),
        ("ESBL", "RS"),
        ("Cefoxitin screen", "RS"),
        ("Patient class", "II"),
        ("Isolate Number", "11"),
        ("Vancomycin MIC", "11"),
        ("Vancomycin (mg/L)", "11"),
        ("VAN_NM", "11"),
        ("Amikacin_susceptible", "01"),
        ("POS", ("A1", "B1")),
    ],
)
def test_only_results_become_labels(read, results, name, cells):
    cohort = read(f"id,Meropenem,{name}\na,{results[0]},{cells[0]}\nb,{results[1]},{cells[1]}")
    assert format_calls(cohort) == {"Meropenem": "RS"}
    assert cohort.columns[name].startswith(("left out", "not used"))


def test_binary_result_columns(read):
    assert format_calls(read("id,MEM,OXA,cefiderocol,nalidixic_acid\na,1,0,1,0\nb,0,1,1,0")) == {
        "Meropenem": "RS",
        "Oxacillin": "SR",
        "cefiderocol": "RR",
        "nalidixic_acid": "SS",
    }
    assert format_calls(read("id,MEM,OXA,KPC\na,1,0,1\nb,0,1,1")) == {"Meropenem": "RS"}
    assert format_calls(read("id,MEM,Vancomycin\na,R,1\nb,S,1")) == {"Meropenem": "RS"}
    assert format_calls(read("id,drug,result\na,X17,1\na,ESBL,1\nb,X17,0")) == {"X17": "RS"}
    with pytest.raises(InputError, match="--breakpoints"):
        read("id,Meropenem,Vancomycin\na,8,1\nb,0.5,1")


def test_options_select_and_ignore_columns(read):
    text = "id,MEM,CIP,X17,AM,Died\na,R,R,1,yes,yes\nb,S,S,0,no,no"
    options = {"ignore_columns": ["cip"], "results": {"yes": "R", "No": "s"}}
    cohort = read(text, drug_columns={"x17": "", "AM": "ampicillin"}, **options)
    assert format_calls(cohort) == {"Meropenem": "RS", "X17": "RS", "Ampicillin": "RS"}
    with pytest.raises(InputError, match="No label table has the column 'X71'"):
        read(text, drug_columns=["X71"])
    long_table = "id,drug,result\na,MEM,R\na,CIP,?"
    assert format_calls(read(long_table, ignore_columns=["CIP"])) == {"Meropenem": "R"}


def test_conflicting_retests_give_no_label(read):
    text = "id,drug,result\na,MEM,R\na,Meropenem,S\nb,MEM,R\nb,MEM,I\nc,MEM,S\nc,MEM,s"
    cohort = read(text, intermediate="resistant")
    assert dict(cohort.labels[["spectrum_id", "resistant"]].to_numpy()) == {"b": True, "c": False}
    assert "Conflicting retests (no label assigned): 1." in cohort.notes[0]


@pytest.mark.parametrize("patient_heading", ["patient", "remark"])
def test_per_sample_isolate_counter_is_not_an_isolate_id(read, patient_heading):
    rows = "".join(f"s{index},{1 + (index % 5 == 0)},p{index},R\n" for index in range(20))
    assert read(f"id,Isolate,{patient_heading},MEM\n{rows}").spectra["isolate"].isna().all()
    assert len(read(f"Sample,Isolate,{patient_heading},MEM\n{rows}").spectra) == 20
    spot_rows = "".join(f"s{index},{1 + index // 2},p{index // 2},R\n" for index in range(12))
    assert read(f"id,Isolate,{patient_heading},MEM\n{spot_rows}").spectra["isolate"].nunique() == 6


def test_species_names():
    spellings = ["P. aeruginosa", "pae", "PSEUDOMONAS AERUGINOSA", "Ps.aeruginosa", "P_aeruginosa"]
    spellings += ["Pseudomonas\taeruginosa", "Pseudomonas\naeruginosa"]
    assert set(resolve_species_names(spellings).values()) == {"Pseudomonas aeruginosa"}
    unchanged = ["大腸菌", "Gemella morbillorum", "Klebsiella sp.", "MIX!Escherichia coli", "X. y"]
    assert resolve_species_names([*unchanged, "G. morbillorum", "E. cloacae complex"]) == {
        **{name: name for name in unchanged},
        "G. morbillorum": "Gemella morbillorum",
        "E. cloacae complex": "Enterobacter cloacae complex",
    }
    with pytest.raises(InputError, match="Entamoeba coli or Escherichia coli"):
        resolve_species_names(["E. coli", "Entamoeba coli"])
    assert (
        resolve_species_names(["E.coli", "Entamoeba coli"], {"e. coli": "eco"})["E.coli"]
        == "Escherichia coli"
    )


def test_species_synonyms(read):
    names = ["Enterobacter aerogenes", "E. aerogenes", "K. aerogenes", "ENTEROBACTER AEROGENES"]
    rows = "".join(f"s{index},{name},R\n" for index, name in enumerate(names))
    assert set(read(f"id,species,MEM\n{rows}").spectra["species"]) == {"Klebsiella aerogenes"}
    assert set(resolve_species_names(["Clostridium difficile", "C. difficile"]).values()) == {
        "Clostridioides difficile"
    }
    stored_keys = {"enterobacteraerogenes", "escherichiacoli"}
    assert match_species_key("Klebsiella aerogenes", stored_keys) == "enterobacteraerogenes"


def test_spellings_of_uncatalogued_drug_are_merged(read):
    rows = "a,Cefalexin,R\nb,cephalexin,S\na,Compound A,R\nb,Compound E,S"
    assert format_calls(read(f"id,drug,result\n{rows}")) == {
        "cephalexin": "RS",
        "Compound A": "R.",
        "Compound E": ".S",
    }


def test_species_name_matches_training_spelling():
    keys = {"paeruginosa", "eco", "gemellamorbillorum", "rmucilaginosa", "streptococcuspneumoniae"}
    expected = {
        "Pseudomonas aeruginosa": "paeruginosa",
        "E. coli": "eco",
        "G. morbillorum": "gemellamorbillorum",
        "Rothia mucilaginosa": "rmucilaginosa",
        "K. pneumoniae": "klebsiellapneumoniae",
        "Entamoeba coli": "entamoebacoli",
    }
    assert {name: match_species_key(name, keys) for name in expected} == expected
