from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook

from data_prep import IcuDataset, IcuRules, InputError, prepare_icu, simulate_icu
from data_prep.icu.antibiotic_families import AntibioticFamilies
from data_prep.icu.events import read_events, read_ongoing_events

TABLES = {
    "stays": """stay_id,patient_id,admitted,discharged
case,p1,2024-03-13 00:00,2024-03-23 00:00
return,p1,2024-05-13 00:00,2024-05-23 00:00
early,p2,2024-03-13 00:00,2024-03-23 00:00
short,p3,2024-03-13 00:00,2024-03-14 00:00
long,p4,2024-04-13 00:00,2024-04-23 00:00
later,p5,2024-03-13 00:00,2024-03-23 00:00
""",
    "antibiotics": """stay_id,drug,start,end
case,MERREM,2024-03-12 00:00,2024-03-13 12:00
case,Colistin,2024-03-12 00:00,2024-03-12 23:00
case,amikacin,2024-03-14 12:00,
case,Vancomycin,2024-03-15 11:59,2024-03-20 00:00
case,Linezolid,2024-03-15 12:00,2024-03-20 00:00
long,Quinolones,2024-04-15 00:00,2024-04-22 00:00
""",
    "ventilation": "stay_id,start,end\ncase,2024-03-13 13:00,2024-03-14 01:00\n",
    "cultures": """stay_id,sampled,mdr
case,2024-03-14 00:00,0
case,2024-03-18 00:00,1
case,2024-03-15 12:00,yes
early,2024-03-14 23:00,1
later,2024-03-21 00:00,1
""",
}


def prepare_dataset(directory, replacements=(), **rules):
    for name, text in TABLES.items():
        for old, new in replacements:
            text = text.replace(old, new)
        (directory / f"{name}.csv").write_text(text)
    prepare_icu(directory, directory / "data", IcuRules(**rules))
    return IcuDataset(directory / "data")


def get_window_rows(dataset):
    return dataset.table.select(["stay_id", "hours", "mdr"]).to_pandas().to_numpy().tolist()


def format_exposure(dataset, window_index):
    """Format the last five slots of each channel that has any exposure."""
    channels = zip(dataset.manifest.channels, dataset.windows.exposure[window_index].T, strict=True)
    return {
        name: "".join(".x"[int(is_exposed)] for is_exposed in row[-5:])
        for name, row in channels
        if row.any()
    }


def test_risk_sets_and_windows(tmp_path):
    dataset = prepare_dataset(tmp_path)
    assert get_window_rows(dataset) == [
        ["case", 60, True],
        ["later", 60, False],
        ["later", 192, True],
        ["long", 60, False],
        ["long", 192, False],
    ]
    assert dataset.windows.exposure.shape == (5, 14, 16)
    assert dataset.windows.present.sum(1).tolist() == [5, 5, 14, 5, 14]
    assert format_exposure(dataset, 0) == {
        "carbapenems": "x....",
        "aminoglycosides": "...x.",
        "non_grouped": "....x",
        "ventilation": ".xx..",
    }
    assert format_exposure(dataset, 3) == {"quinolones": "....x"}
    assert dict(pd.read_csv(tmp_path / "data/skipped.csv").to_numpy()) == {
        "early": "MDR cultured within 48 h of admission",
        "return": "known carrier at admission",
        "short": "not drawn as a control",
    }
    assert dataset.manifest.notes == ["Non-grouped: Vancomycin (1)."]


def test_rules_change_cohort_and_windows(tmp_path):
    assert [
        row[:2] for row in get_window_rows(prepare_dataset(tmp_path, anchor="paper")) if not row[2]
    ] == [
        ["long", 168],
        ["short", 24],
    ]
    assert "long" not in [
        row[0] for row in get_window_rows(prepare_dataset(tmp_path, cultured_controls=True))
    ]
    assert ["early", 47, True] in get_window_rows(prepare_dataset(tmp_path, min_hours=24))
    dataset = prepare_dataset(tmp_path, slots=6, slot_hours=24, extended=True)
    assert dataset.windows.present[0].tolist() == [False] * 3 + [True] * 3
    assert format_exposure(dataset, 0)["glycopeptides"] == "....x"


def test_drug_names_map_to_built_in_and_custom_families(tmp_path):
    (tmp_path / "more.csv").write_text("drug;family\nFetroja;Siderophores\nColistin;non-grouped\n")
    families = AntibioticFamilies.from_rules(IcuRules(families=tmp_path / "more.csv"))
    assert len(AntibioticFamilies.from_rules(IcuRules()).names) == 15
    assert families.find_families("Piperacillin/Tazobactam (Zosyn) 4.5g") == {
        "broad_spectrum_penicillins"
    }
    assert families.find_families("Broad-spectrum penicillins") == {"broad_spectrum_penicillins"}
    assert families.find_families("ceftriaxone + FLAGYL") == {"cephalosporins_3", "nitroimidazoles"}
    assert (families.find_families("fetroja"), families.find_families("colistin")) == (
        {"siderophores"},
        {"non_grouped"},
    )
    (tmp_path / "more.csv").write_text("drug,family\nBiapenem,carbapenem\n")
    with pytest.raises(InputError, match="Did you mean 'carbapenems'"):
        AntibioticFamilies.from_rules(IcuRules(families=tmp_path / "more.csv"))


@pytest.mark.parametrize(
    "changes",
    [
        [(",", ";"), ("\n", "\r\n"), ("stay_id", "\ufeffStay ID"), ("drug", "DRUG")],
        [(f"2024-0{m}-{d}", f"{d}/0{m}/2024") for m in (3, 4, 5) for d in range(12, 24)],
        [(" 00:00", " 12:00 AM"), (" 12:00,", " 12:00 PM,"), (" 13:00", " 1:00 pm")],
        [(":00", ":00Z"), (":59", ":59Z"), ("15 12:00Z,yes", "15T13:30:00+01:30,yes")],
    ],
    ids=["windows", "day first", "twelve hours", "zones"],
)
def test_equivalent_table_formats_give_same_dataset(tmp_path, changes):
    expected_hash = prepare_dataset(tmp_path).manifest.content_hash
    assert prepare_dataset(tmp_path, changes).manifest.content_hash == expected_hash


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2024-03-14 01:00", "2024-03-13 01:00", r"ventilation.csv' line 2.*before its start"),
        ("long,Quin", "lost,Quin", r"antibiotics.csv' line 7: 'lost' is not in the table"),
        ("2024-03-13 13:00,2024-03-14", "03/04/2024 13:00,04/04/2024", r"line 2.*day first or"),
        ("2024-03-18 00:00", "2024-03-18 00:00+01:00", r"cultures.csv' line 3.*time zone"),
        ("short,p3", "case,p3", r"stays.csv' line 5: 'case' is listed twice"),
        (",yes", ",maybe", r"line 4: 'maybe' under mdr"),
        ("discharged", "discharge", "no column discharged. Did you mean 'discharge'"),
        ("2024-03-13 13:00", "2024-03-13", "line 2: '2024-03-13' has no time of day"),
    ],
)
def test_invalid_row_error_names_file_and_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        prepare_dataset(tmp_path, [(old, new)])
    assert not (tmp_path / "data").exists()


def write_doses(directory, starts, file_format="csv"):
    for name in ("stays", "ventilation", "cultures"):
        (directory / f"{name}.csv").write_text(TABLES[name])
    doses = pd.DataFrame({"stay_id": "case", "drug": "Meropenem", "start": starts})
    if file_format == "xlsx":
        workbook = Workbook()
        for row in (doses.columns, *(["case", "Meropenem", start] for start in starts)):
            workbook.active.append(list(row))
        workbook.save(directory / "antibiotics.xlsx")
    else:
        getattr(doses, f"to_{file_format}")(directory / f"antibiotics.{file_format}", index=False)


MIDNIGHTS = [datetime(2024, 3, day) for day in range(13, 23)]
NON_MIDNIGHT_TIMES = [datetime(2024, 3, 15, hour, 10) for hour in range(20)]


@pytest.mark.parametrize("read", [read_events, lambda path: read_ongoing_events(path, None)])
@pytest.mark.parametrize(
    ("starts", "form"),
    [
        (["2024-03-15 00:00:00"], "csv"),
        (["2024-03-14T00:00+01:00", "2024-03-15T00:00+01:00"], "csv"),
        (["2024-03-15", "2024-03-15 18:00"], "csv"),
        (MIDNIGHTS + NON_MIDNIGHT_TIMES, "csv"),
        (MIDNIGHTS, "parquet"),
        (MIDNIGHTS, "xlsx"),
        ([date(2024, 3, 15), *NON_MIDNIGHT_TIMES], "xlsx"),
    ],
)
def test_date_only_doses_are_rejected(tmp_path, read, starts, form):
    write_doses(tmp_path, starts, form)
    with pytest.raises(InputError, match=r"antibiotics.*no time of day"):
        read(tmp_path)


@pytest.mark.parametrize("form", ["csv", "xlsx", "parquet"])
def test_scheduled_midnight_doses_are_accepted(tmp_path, form):
    twice_daily = MIDNIGHTS + [start.replace(hour=12) for start in MIDNIGHTS]
    for starts in (twice_daily, MIDNIGHTS[:2] + NON_MIDNIGHT_TIMES):
        write_doses(tmp_path, starts, form)
        assert read_events(tmp_path).antibiotics["start"].tolist() == starts


def test_simulated_cohort_has_expected_cases_split_and_window_lengths(icu_data):
    cultures = pd.read_csv(icu_data.parent / "events/cultures.csv")
    assert abs(cultures.query("mdr == 1")["stay_id"].nunique() - 449) < 50
    dataset = IcuDataset(icu_data)
    windows = dataset.windows
    assert dataset.manifest.simulated and dataset.manifest.flow["ICU stays"] == 2540
    assert set(windows.unit[windows.test]).isdisjoint(windows.unit[~windows.test])
    assert windows.mdr[windows.test].sum() / windows.mdr.sum() == pytest.approx(1 / 3, abs=0.01)
    lengths = windows.present.sum(1)
    assert (5 * np.bincount(lengths[windows.mdr]) == np.bincount(lengths[~windows.mdr])).all()


def test_events_after_window_end_do_not_change_window(tmp_path):
    events = simulate_icu(tmp_path / "events", n=200)
    original_manifest = prepare_icu(events, tmp_path / "data")
    stays = pd.read_csv(events / "stays.csv", index_col="stay_id", parse_dates=["admitted"])
    hours = IcuDataset(tmp_path / "data").table.to_pandas().groupby("stay_id")["hours"].max()
    ends = (stays["admitted"] + pd.to_timedelta(hours, unit="h")).dropna().dt.round("min")
    with (events / "antibiotics.csv").open("a") as file:
        file.writelines(
            f"{stay},Tigecycline,{end},2030-01-01 09:00\n" for stay, end in ends.items()
        )
    assert prepare_icu(events, tmp_path / "data").content_hash == original_manifest.content_hash
