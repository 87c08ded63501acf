"""Interpreting measurements. The limits in `CUSTOM_LIMITS` are synthetic."""

import pytest

from data_prep import InputError
from data_prep.spectra.labels import read_labels

CUSTOM_LIMITS = """species,drug,S<=,R>,S>=,R<
Enterobacterales,MEM,1,4,25,20
K. aerogenes,Meropenem,0.125,0.125,,
Enterobacterales except Serratia spp.,SXT,2,4,,
Pseudomonas spp.,MEM,0.001,4,,
"""


@pytest.fixture
def read(tmp_path):
    def read(text, limits=CUSTOM_LIMITS, **options):
        (tmp_path / "labels.csv").write_text(text)
        (tmp_path / "limits.csv").write_text(limits)
        return read_labels(tmp_path / "labels.csv", breakpoints=tmp_path / "limits.csv", **options)

    return read


def interpret_cell(read, species, column, cell, limits=CUSTOM_LIMITS):
    """Return R, I or S; SI or IR if `cell` allows both; and "" if it allows all calls or none."""
    text = f'id,species,{column},MEM_NE\na,{species},"{cell}",\nb,eco,,64'
    text += f"\nc,{species},S,\nd,{species},R,"  # Both classes remain if `cell` is dropped.
    labels = [
        dict(cohort.labels[["spectrum_id", "resistant"]].to_numpy()).get("a")
        for cohort in (
            read(text, limits, intermediate=intermediate)
            for intermediate in ("susceptible", "resistant")
        )
    ]
    call_by_labels = {(1, 1): "R", (0, 1): "I", (0, 0): "S", (0, None): "SI", (None, 1): "IR"}
    return call_by_labels.get(tuple(labels), "")


@pytest.mark.parametrize(
    ("species", "column", "cells"),
    [
        (
            "eco",
            "MEM MIC",
            {">3": "IR", "1": "S", "1,5": "I", "4": "I", "6": "R", "≤.25": "S", ">4": "R"},
        ),
        (
            "eco",
            "MEM MIC",
            {"<=2": "SI", ">=4": "IR", ">1": "IR", ">0.5": "", "<=8": "", "8 S": "R"},
        ),
        ("eco", "MEM_ED10", {"25": "S", "24": "I", "20": "I", "19": "R", "<=6": "R", ">30": "S"}),
        ("eco", "Meropenem", {"27": "S", "16": "R", "0.5": "S"}),
        ("Klebsiella aerogenes", "MEM MIC", {"0.12": "S", "0.13": "S", "0.19": "R"}),
        ("eco", "SXT MIC", {"<=20": "S", "40": "S", "80": "I", ">=320": "R", "2/38": "S"}),
        ("eco", "SXT MIC", {"38/2": "S", "<=9.5/0.5": "S", ">152/8": "R"}),
        ("eco", "MEM MIC", {"1,024": "R", ">1.024": "R", "2.000": "I", "0,125": "S"}),
        ("eco", "MEM MIC", {"1.6E+01": "R", "2,5e-1": "S", "≦ 1 µg/mL": "S", "32 mm": "S"}),
        ("Serratia marcescens", "SXT MIC", {"1": ""}),
        ("pae", "MEM MIC", {"<=0.25": "I"}),
        ("", "MEM MIC", {"1": ""}),
    ],
)
def test_measurements_give_expected_calls(read, species, column, cells):
    assert {cell: interpret_cell(read, species, column, cell) for cell in cells} == cells


def test_clsi_resistant_limit_is_inclusive(read):
    limits = "species,drug,s_le,r_ge\n*,MEM,1,4"
    assert [
        interpret_cell(read, "", "MEM MIC", cell, limits) for cell in ("2", "3", "4", ">2")
    ] == [*"IRRR"]


def get_labels(cohort):
    resistant = cohort.labels.set_index("spectrum_id")["resistant"]
    return resistant.map({True: "R", False: "S"}).to_dict()


def test_precedence_of_calls_and_measurements(read):
    rows = {
        "straddling": ("eco,<=8,S", "S"),
        "no breakpoint": ("sau,1,R", "R"),
        "expert rule": ("eco,1,R", "R"),
        "no measurement": ("eco,,R", "R"),
        "overruled": ("eco,16,S", "R"),
        "straddling alone": ("eco,<=8,", None),
        "no breakpoint alone": ("sau,1,", None),
    }
    lines = "\n".join(f"{name},{cells}" for name, (cells, _) in rows.items())
    cohort = read(f"id,species,Meropenem MIC,Meropenem SIR\n{lines}")
    assert get_labels(cohort) == {name: label for name, (_, label) in rows.items() if label}
    notes = " ".join(cohort.notes)
    for expected in (
        "Meropenem for Staphylococcus aureus (1)",
        "straddle a breakpoint (no label assigned): 1.",
        "where the measurement gives none: 2.",
        "R kept against the breakpoints: 1.",
        "overruled: 1.",
    ):
        assert expected in notes


@pytest.mark.parametrize(
    "text",
    [
        "id,species,MEM-Meropenem,MEM-Other-Instrument,MEM-Other-Expertized\n"
        "a,eco,<=1,S,R\nb,eco,<=1,R,S",
        "id,species,drug,MIC,SIR,Final interpretation\na,eco,MEM,<=1,S,R\nb,eco,MEM,<=1,S,",
        "id,species,MEM\na,eco,<=1 R*\nb,eco,<=1 S",
    ],
)
def test_expert_resistant_call_is_kept(read, text):
    assert get_labels(read(text)) == {"a": "R", "b": "S"}


def test_fallback_to_intermediate_call_requires_option(read):
    with pytest.raises(InputError, match="--intermediate"):
        read("id,species,MEM\na,sau,2 I\nb,eco,0.5")


def test_censoring_does_not_leave_one_class(read):
    limits = "species,drug,s_le,r_gt\n*,SXT,0.5,0.5\n*,MEM,1,1"
    text = "id,species,SXT MIC\na,eco,<=20\nb,eco,>=320"
    with pytest.raises(InputError, match=r"one class: Cotrimoxazole for .* such as <=20.*--result"):
        read(text, limits)
    assert get_labels(read(text, limits, results={"≤20": "S"})) == {"a": "S", "b": "R"}
    with pytest.raises(InputError, match="leave only one class of Cotrimoxazole"):
        read(f"{text} R", limits)

    rows = "a,eco,<=20,1\nb,eco,<=20,1\nc,eco,10,1\nd,eco,>=320,8\ne,kpn,10,1"
    labels = read(f"id,species,SXT MIC,MEM MIC\n{rows}", limits).labels
    assert labels.query("drug == 'Cotrimoxazole'")["spectrum_id"].tolist() == ["e"]


def test_right_censoring_does_not_leave_one_class(read):
    with pytest.raises(InputError, match="most of one class"):
        read("id,species,MEM MIC\na,eco,>1\nb,eco,0.5", intermediate="susceptible")


@pytest.mark.parametrize(
    ("heading", "cells", "message"),
    [
        ("MEM MIC", ("2,000", "0.5"), "line 2: '2,000'.*thousands separator"),
        ("MEM MIC", ("2.000", "0,5"), "line 2: '2.000'.*thousands separator"),
        ("MEM MIC", ("0.5", "27"), "line 3: '27'.*may be a zone size"),
        ("MEM zone", ("27", "0.5"), "line 3: '0.5'.*not a valid zone size"),
        ("MEM", ("27 mm", "32"), "line 3: '32'.*MICs or zone sizes"),
    ],
)
def test_ambiguous_number_is_rejected(read, heading, cells, message):
    with pytest.raises(InputError, match=message):
        read(f'id,species,{heading}\na,eco,"{cells[0]}"\nb,eco,"{cells[1]}"')


def test_fixed_decimal_commas(read):
    assert get_labels(read("id;species;MEM MIC\na;eco;16,000\nb;eco;0,250")) == {"a": "R", "b": "S"}


def test_long_table_with_signs_and_units(read):
    rows = "a,eco,MEM,>,4,mg/L\nb,eco,MEM,==,32,mm\nc,eco,MEM,=,32,mg/L\nd,eco,MEM,,1,mg/L"
    cohort = read(f"id,species,antibiotic,measurement_sign,measurement,measurement_units\n{rows}")
    assert cohort.labels.sort_values("spectrum_id")["resistant"].tolist() == [1, 0, 1, 0]


def test_breakpoint_version_depends_only_on_limits(read):
    text = "id,species,MEM\na,eco,1"
    original, reformatted, modified = (
        read(text, limits)
        for limits in (
            CUSTOM_LIMITS,
            CUSTOM_LIMITS.replace(",", ";"),
            CUSTOM_LIMITS.replace("25", "26"),
        )
    )
    assert original.breakpoints == reformatted.breakpoints != modified.breakpoints
    assert not original.labels["resistant"].item()


@pytest.mark.parametrize(
    ("text", "limits", "message"),
    [
        ("a,eco,2", CUSTOM_LIMITS, "1 measurements are I.*--intermediate"),
        ("a,eco,0.5\nb,eco,27", CUSTOM_LIMITS, "could be MICs or zone sizes"),
        ("a,eco,R", CUSTOM_LIMITS, "no MICs or zone sizes"),
        ("a,sau,4", CUSTOM_LIMITS, "No result gives a label.*no breakpoint"),
        ("a,eco,0.5\nb,eco,0", CUSTOM_LIMITS, "line 3: '0' for 'MEM' is no MIC"),
        ("a,eco,1", "species,drug,S,R\n*,MEM,1,2", "s_le with r_gt or r_ge"),
        ("a,eco,1", "species,drug,s_le,r_gt\n*,MEM,4,2", "line 2.*both S and R"),
        ("a,eco,1", "species,drug,s_le,r_gt\n*,MEM,1,IE", "line 2: 'IE'"),
        ("a,eco,1", "species,drug,s_le,r_gt\n*,MEM,1,2\n*,Meropenem,1,4", "line 3.*other limits"),
    ],
)
def test_invalid_input_is_rejected(read, text, limits, message):
    with pytest.raises(InputError, match=message):
        read(f"id,species,MEM\n{text}", limits)
