"""Which microbiology rows make a MIMIC stay eligible for `--cultured-controls`."""

import pandas as pd
import pytest

from data_prep import IcuRules, prepare_mimic

MRSA = "S. AUREUS POSITIVE; MRSA POSITIVE"


def write_mimic(root, test_name, organism, comment):
    """Stay 1 is a case by a positive MRSA PCR. Stay 2 has only the given test."""
    stay_times = {"intime": "2150-01-01 08:00:00", "outtime": "2150-01-11 08:00:00"}
    events = pd.DataFrame(columns=["stay_id", "itemid", "starttime", "endtime"])
    microbiology = {
        "subject_id": [1, 2],
        "micro_specimen_id": [1, 2],
        "chartdate": "2150-01-05 00:00:00",
        "charttime": "2150-01-05 10:00:00",
        "test_name": ["Staph aureus Preop PCR", test_name],
        "org_name": [MRSA, organism],
        "comments": ["", comment],
    }
    tables = {
        "icu/icustays": pd.DataFrame({"stay_id": [1, 2], "subject_id": [1, 2], **stay_times}),
        "icu/d_items": pd.DataFrame(
            {"itemid": [9], "label": "Meropenem", "category": "Antibiotics"}
        ),
        "icu/inputevents": events,
        "icu/procedureevents": events,
        "hosp/microbiologyevents": pd.DataFrame(microbiology).assign(
            isolate_num="", ab_name="", interpretation=""
        ),
    }
    for name, table in tables.items():
        (root / name).parent.mkdir(exist_ok=True)
        table.to_csv(root / f"{name}.csv", index=False)


@pytest.mark.parametrize(
    ("test_name", "organism", "comment", "is_cultured"),
    [
        ("URINE CULTURE", "", "NO GROWTH.", True),
        ("TISSUE", "YEAST", "", True),
        ("MRSA SCREEN", "", "No MRSA isolated.", True),
        ("R/O VANCOMYCIN RESISTANT ENTEROCOCCUS", "", "", True),
        ("C. difficile PCR", "CANCELLED", "", False),
        ("C. difficile PCR", "CLOSTRIDIUM DIFFICILE", "", False),
        ("Blood Culture, Routine", "CANCELLED", "", False),
        ("RESPIRATORY CULTURE", "", "TEST CANCELLED, PATIENT CREDITED.", False),
        ("Respiratory Viral Culture", "PARAINFLUENZA VIRUS TYPE 3", "", False),
        ("Lyme IgG", "", "", False),
        ("OVA + PARASITES", "", "", False),
    ],
)
def test_only_completed_cultures_count(tmp_path, test_name, organism, comment, is_cultured):
    write_mimic(tmp_path, test_name, organism, comment)
    manifest = prepare_mimic(tmp_path, tmp_path / "data", IcuRules(cultured_controls=True))
    assert manifest.flow["Cases"] == 1
    assert manifest.flow["Stays left"] == 1 + is_cultured
