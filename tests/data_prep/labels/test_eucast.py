"""The bundled EUCAST tables."""

import pandas as pd
import pytest

from data_prep import InputError
from data_prep.drugs.catalogue import build_drug_index
from data_prep.labels.eucast import load_eucast_table
from data_prep.spectra.labels import read_labels


@pytest.fixture(scope="module")
def eucast_table():
    return load_eucast_table("eucast-16", build_drug_index())


@pytest.mark.parametrize(
    ("species", "drug", "expected_limits"),
    [
        ("Escherichia coli", "Meropenem", (2, 8)),
        ("Escherichia coli", "Ciprofloxacin", (0.25, 0.5)),
        ("Salmonella enterica", "Ciprofloxacin", (0.06, 0.06)),
        ("Escherichia coli", "Imipenem", (2, 4)),
        ("Proteus mirabilis", "Imipenem", (0.001, 4)),
        ("Escherichia coli", "Amoxicillin-Clavulanic acid", (8, 8)),
        ("Escherichia coli", "Cefuroxime", (0.001, 8)),
        ("Escherichia coli", "Cotrimoxazole", (0.5, 0.5)),
        ("Pseudomonas aeruginosa", "Ceftazidime", (0.001, 8)),
        ("Staphylococcus aureus", "Vancomycin", (2, 2)),
        ("Staphylococcus hominis", "Vancomycin", (4, 4)),
        ("Staphylococcus lugdunensis", "Oxacillin", (2, 2)),
        ("Staphylococcus epidermidis", "Oxacillin", (0.25, 0.25)),
        ("Streptococcus pyogenes", "Penicillin", (0.03, 0.03)),
        ("Streptococcus pneumoniae", "Penicillin", (0.06, 1)),
        ("Campylobacter coli", "Erythromycin", (8, 8)),
    ],
)
def test_bundled_limits_match_expected_values(eucast_table, species, drug, expected_limits):
    row = eucast_table.find_breakpoint(species, drug, "mic")
    assert (row.susceptible, row.resistant) == expected_limits


@pytest.mark.parametrize(
    ("species", "drug"),
    [
        ("Klebsiella aerogenes", "Cefuroxime"),
        ("Klebsiella sp.", "Cefuroxime"),
        ("Klebsiella pneumoniae", "Tigecycline"),
        ("Serratia marcescens", "Moxifloxacin"),
        ("Staphylococcus sp.", "Vancomycin"),
        ("Enterococcus gallinarum", "Vancomycin"),
        ("Bacteroides fragilis", "Meropenem"),
        ("Neisseria meningitidis", "Rifampicin"),
        # The two sources disagree on these.
        ("Staphylococcus aureus", "Clarithromycin"),
        ("Streptococcus mitis", "Penicillin"),
        ("Enterococcus faecium", "Tigecycline"),
    ],
)
def test_pairs_without_breakpoint(eucast_table, species, drug):
    assert eucast_table.find_breakpoint(species, drug, "mic") is None


@pytest.mark.parametrize(
    ("species", "drug", "mics"),
    [
        ("S. aureus", "Ceftaroline", ["4", "1"]),
        ("S. aureus", "Oxacillin", [">2", "0.5"]),
        ("S. aureus", "Cefoxitin", ["8", "4"]),
        ("E. coli", "Cephalexin", ["32", "8"]),
        ("E. coli", "Céfalexine", ["32", "8"]),
    ],
)
def test_mics_give_expected_labels(species, drug, mics):
    table = pd.DataFrame({"id": ["a", "b"], "species": species, "drug": drug, "MIC": mics})
    assert read_labels(table, breakpoints="eucast-16").labels["resistant"].tolist() == [True, False]


def test_only_verified_versions_are_available():
    assert load_eucast_table("EUCAST-v16.0", build_drug_index()).version == "EUCAST 16.0"
    with pytest.raises(InputError, match=r"no table eucast-14.*eucast-16\.0.*s_le"):
        load_eucast_table("eucast-14", build_drug_index())
