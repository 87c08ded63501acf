import shutil

import pandas as pd
import pytest

from data_prep import IcuDataset, IcuRules, InputError, prepare_mimic
from data_prep.icu.antibiotic_families import AntibioticFamilies
from data_prep.icu.mdr import is_mdr
from data_prep.icu.mimic import read_mimic
from data_prep.icu.windows import build_windows
from tests.helpers import run_cli


@pytest.mark.parametrize(
    ("organism", "agents", "expected"),
    [
        ("ESCHERICHIA COLI", "AMPICILLIN,CEFAZOLIN,CIPROFLOXACIN", True),
        ("ESCHERICHIA COLI", "CEFEPIME,CEFTAZIDIME,CEFTRIAXONE,GENTAMICIN", False),
        ("KLEBSIELLA PNEUMONIAE", "AMPICILLIN,CEFAZOLIN,CIPROFLOXACIN", False),
        ("ENTEROBACTER CLOACAE COMPLEX", "AMPICILLIN,AMPICILLIN/SULBACTAM,CEFAZOLIN", False),
        ("PSEUDOMONAS AERUGINOSA", "CEFTRIAXONE,TRIMETHOPRIM/SULFA,MEROPENEM", False),
        ("PSEUDOMONAS AERUGINOSA", "CEFEPIME,CIPROFLOXACIN,MEROPENEM", True),
        ("NON-FERMENTER, NOT PSEUDOMONAS AERUGINOSA", "CEFEPIME,CIPROFLOXACIN,MEROPENEM", False),
        ("STAPH AUREUS COAG +", "OXACILLIN", True),
        ("STAPHYLOCOCCUS, COAGULASE NEGATIVE", "OXACILLIN", False),
        ("POSITIVE FOR METHICILLIN RESISTANT STAPH AUREUS", "", True),
        ("ENTEROCOCCUS SP.", "VANCOMYCIN", True),
        ("ENTEROCOCCUS GALLINARUM", "VANCOMYCIN", False),
        ("S. AUREUS POSITIVE; MRSA POSITIVE", "", True),
        ("S. AUREUS POSITIVE; MRSA NEGATIVE", "", False),
        ("PROVIDENCIA RETTGERI", "GENTAMICIN,TOBRAMYCIN,CEFEPIME,CIPROFLOXACIN", False),
        ("PROVIDENCIA RETTGERI", "AMIKACIN,CEFEPIME,CIPROFLOXACIN", True),
        ("CITROBACTER KOSERI", "AMPICILLIN/SULBACTAM,CEFEPIME,CIPROFLOXACIN", False),
        ("MORGANELLA MORGANII", "AMPICILLIN/SULBACTAM,CEFEPIME,CIPROFLOXACIN", True),
        ("ENTEROCOCCUS FAECALIS", "AMPICILLIN,LEVOFLOXACIN,TETRACYCLINE", False),
        ("ACINETOBACTER BAUMANNII", "CEFTRIAXONE,TETRACYCLINE,GENTAMICIN", True),
        ("PANTOEA SPECIES", "CEFEPIME,CIPROFLOXACIN,GENTAMICIN", True),
        ("SALMONELLA SPECIES", "AMPICILLIN,CIPROFLOXACIN,TRIMETHOPRIM/SULFA", False),
        ("CANCELLED", "", False),
    ],
)
def test_is_mdr_classifies_antibiogram(organism, agents, expected):
    assert is_mdr(organism, agents.split(",")) == expected


@pytest.fixture(scope="module")
def demo(real_data_directory):
    return real_data_directory / "mimic-iv-demo"


def read_demo_table(demo_directory, name, *time_columns):
    return pd.read_csv(demo_directory / f"{name}.csv.gz", parse_dates=list(time_columns))


def test_windows_match_reference_loop(demo):
    events = read_mimic(demo)
    families = AntibioticFamilies.from_rules(IcuRules(extended=True))
    assert (len(events.stays), len(events.antibiotics), len(events.ventilation)) == (140, 1139, 65)
    ends = pd.DataFrame({"stay": events.stays.index, "end": events.stays["discharged"]})
    exposure, present = build_windows(events, ends, families, 14, 12)

    items = read_demo_table(demo, "icu/d_items").query("category == 'Antibiotics'")
    drugs = read_demo_table(demo, "icu/inputevents", "starttime", "endtime").merge(
        items, on="itemid"
    )
    drugs["channel"] = [families.find_families(label).pop() for label in drugs["label"]]
    ventilation = read_demo_table(demo, "icu/procedureevents", "starttime", "endtime").query(
        "itemid == 225792"
    )
    intervals = pd.concat([drugs, ventilation.assign(channel="ventilation")]).query(
        "channel != 'not_antibiotic'"
    )
    channels = [*families.names, "ventilation"]
    half_day = pd.Timedelta(hours=12)
    for stay in read_demo_table(demo, "icu/icustays", "intime", "outtime").itertuples():
        row = events.stays["stay_id"].tolist().index(str(stay.stay_id))
        stay_intervals = list(intervals[intervals["stay_id"] == stay.stay_id].itertuples())
        for slot in range(14):
            end = stay.outtime - (13 - slot) * half_day
            start = max(end - half_day, stay.intime)
            expected = {
                interval.channel
                for interval in stay_intervals
                if max(interval.starttime, start) < min(interval.endtime, end)
            }
            assert present[row, slot] == (end > stay.intime)
            assert {channels[i] for i in exposure[row, slot].nonzero()[0]} == expected


def test_stay_classes_match_reference_loop(demo, tmp_path):
    microbiology = read_demo_table(demo, "hosp/microbiologyevents", "charttime", "chartdate")
    microbiology["time"] = microbiology["charttime"].fillna(microbiology["chartdate"])
    first_mdr_time = {}
    keys = ["time", "subject_id", "micro_specimen_id", "org_name", "isolate_num"]
    for (time, patient, _, organism, _), tests in microbiology.fillna({"isolate_num": 0}).groupby(
        keys
    ):
        if is_mdr(organism, tests["ab_name"][tests["interpretation"].isin(["R", "I"])]):
            first_mdr_time.setdefault(patient, time)
    expected = {}
    for stay in read_demo_table(demo, "icu/icustays", "intime", "outtime").itertuples():
        time = first_mdr_time.get(stay.subject_id, pd.Timestamp.max)
        if time <= stay.outtime:
            hours = (time - stay.intime) / pd.Timedelta(hours=1)
            expected[str(stay.stay_id)] = "known" if hours < 0 else "MDR" if hours < 48 else hours

    prepare_mimic(demo, tmp_path)
    skipped = pd.read_csv(tmp_path / "skipped.csv", dtype=str).query(
        "~reason.str.startswith('not')"
    )
    cases = IcuDataset(tmp_path).table.to_pandas().query("mdr")
    exclusion_reasons = dict(zip(skipped["id"], skipped["reason"].str.split().str[0], strict=True))
    assert exclusion_reasons | dict(cases[["stay_id", "hours"]].to_numpy()) == expected
    assert len(cases) == 3

    process = run_cli("run", "icu", "--data", tmp_path, "--out", tmp_path / "run", check=False)
    assert process.returncode == 2 and "too small to train on" in process.stderr


def test_date_only_culture_is_sampled_at_midnight(demo):
    microbiology = read_demo_table(demo, "hosp/microbiologyevents", "chartdate")
    date_only_rows = microbiology[
        microbiology["charttime"].isna() & microbiology["ab_name"].notna()
    ]
    sampled = set(read_mimic(demo).cultures[["patient", "sampled"]].itertuples(False, None))
    expected_times = set(
        zip(date_only_rows["subject_id"].astype(str), date_only_rows["chartdate"], strict=True)
    )
    assert expected_times and expected_times <= sampled


def test_truncated_file_is_rejected(demo, tmp_path):
    copy_directory = shutil.copytree(demo, tmp_path / "mimic", copy_function=shutil.copyfile)
    path = copy_directory / "icu/inputevents.csv.gz"
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(InputError, match=r"inputevents.csv.gz' is damaged"):
        prepare_mimic(copy_directory, tmp_path / "data")
