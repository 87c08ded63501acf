"""Looking up drug names in the spellings that laboratories use."""

import pytest

from data_prep.drugs.catalogue import build_drug_index, find_drug, load_catalogue
from data_prep.tables.reader import normalize_name


@pytest.mark.parametrize("name", ["piperacillin_tazobactam", "Pip/Tazo", "TZP"])
def test_drug_spellings(name):
    assert find_drug(name, build_drug_index()).name == "Piperacillin-Tazobactam"


@pytest.mark.parametrize(
    "names",
    [
        "Amoxicillin-Clavulanic acid|Amoxicilline + acide clavulanique|Amoxicillin/Clavulansäure|"
        "Amoxicilina/Ácido clavulánico|Amox/K Clav",
        "Chloramphenicol|Chloramphénicol|Cloranfenicol",
        "Fusidic acid|Acide fusidique|Fusidinsäure|Ácido fusídico",
        "Cotrimoxazole|Triméthoprime-sulfaméthoxazole|Trimetoprima/Sulfametoxazol",
        "Amphotericin B|Amphotéricine B|Anfotericina B",
        "Penicillin|Pénicilline G|Bencilpenicilina",
        "Streptomycin|Estreptomicina",
        "Imipenem|Imipénème",
        "Levofloxacin|Lévofloxacine|Levofloxacino",
        "Piperacillin-Tazobactam|Pipéracilline-tazobactam|Piperacilina/Tazobactam",
        "Amikacin|Amikacine|Amicacina",
    ],
)
def test_drugs_in_french_german_and_spanish(names):
    expected_name, *translations = names.split("|")
    assert {find_drug(name, build_drug_index()).name for name in translations} == {expected_name}


def test_drug_names_are_unambiguous():
    drug_index = build_drug_index()
    for drug in load_catalogue().values():
        assert all(drug_index[normalize_name(name)] == drug for name in (drug.name, *drug.aliases))
    assert (
        find_drug("Céfépime (FEP)", drug_index)
        == find_drug("Cefepim", drug_index)
        == load_catalogue()["Cefepime"]
    )

    for drug in load_catalogue().values():
        assert find_drug(f"{drug.name}a", drug_index) in (drug, None)
    assert [find_drug(name, drug_index) for name in ("Ofloxacin", "Cefalotin", "Cefotetan")] == [
        None
    ] * 3
    assert find_drug("Gentamicin (high level)", drug_index) is None
