import pytest

from data_prep.icu.events import read_events


@pytest.mark.parametrize(("in_stays", "in_events"), [("1001", "1001.0"), ("1001.0", "1001")])
def test_float_formatted_and_zero_padded_ids_are_normalized(tmp_path, in_stays, in_events):
    interval = "2024-03-13 08:00,2024-03-23 09:00"
    stays = [f"{in_stays},007", "1002,7", "1003,7.0", "1004,70", "1005,0.0"]
    tables = {
        "stays": [
            "stay_id,patient_id,admitted,discharged",
            *(f"{ids},{interval}" for ids in stays),
        ],
        "antibiotics": ["stay_id,drug,start,end", f"{in_events},Meropenem,{interval}"],
        "ventilation": ["stay_id,start,end"],
        "cultures": ["stay_id,sampled,mdr", f"{in_events},2024-03-18 10:00,1"],
    }
    for name, lines in tables.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    events = read_events(tmp_path)
    assert events.stays["stay_id"].tolist() == ["1001", "1002", "1003", "1004", "1005"]
    assert events.stays["patient"].tolist() == ["007", "007", "007", "70", "stay 1005"]
    assert events.antibiotics["stay"].tolist() == [0]
