"""Conversion of a stay's events to a window of time slots."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from data_prep.icu.antibiotic_families import VENTILATION, AntibioticFamilies


@dataclass
class Events:
    """ICU event tables. Times are all naive or all UTC. `stay` is a row index of `stays`."""

    stays: pd.DataFrame
    """stay_id, patient, admitted, discharged."""
    antibiotics: pd.DataFrame
    """stay, drug, start, end. A single dose ends when it starts."""
    ventilation: pd.DataFrame
    """stay, start, end."""
    cultures: pd.DataFrame
    """patient, sampled, mdr."""
    simulated: bool = False
    notes: list[str] = field(default_factory=list)


def build_windows(
    events: Events,
    window_ends: pd.DataFrame,
    families: AntibioticFamilies,
    slot_count: int,
    slot_hours: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return exposure (windows × slots × channels) and presence (windows × slots).

    Slots are ordered oldest first. `window_ends` has a `stay` and an `end` for each window. Only
    events between ICU admission and `end` are included, so absent slots always come first.
    """
    channel_indices = {name: index for index, name in enumerate([*families.names, VENTILATION])}
    drugs = events.antibiotics["drug"]
    drug_families = drugs.map(
        {drug: sorted(families.find_families(drug)) for drug in drugs.unique()}
    )
    intervals = pd.concat(
        [
            events.antibiotics.assign(channel=drug_families).explode("channel"),
            events.ventilation.assign(channel=VENTILATION),
        ]
    )
    intervals = intervals[intervals["channel"].isin(channel_indices)][
        ["stay", "start", "end", "channel"]
    ]
    windows = pd.DataFrame(
        {
            "window": np.arange(len(window_ends)),
            "stay": window_ends["stay"].to_numpy(),
            "until": window_ends["end"].to_numpy(),
            "admitted": events.stays["admitted"].to_numpy()[window_ends["stay"]],
        }
    )
    slot_duration = pd.Timedelta(hours=slot_hours)
    microsecond = pd.Timedelta(microseconds=1)

    def get_slot_index(time: pd.Series, window_end: pd.Series) -> np.ndarray:
        return (slot_count + (time - window_end) // slot_duration).to_numpy(np.int64)

    pairs = windows.merge(intervals, on="stay")
    # An interval excludes its end, and a dose is an instant.
    last_instant = (pairs["end"] - microsecond).where(pairs["end"] > pairs["start"], pairs["start"])
    start_slot = get_slot_index(pairs[["start", "admitted"]].max(axis=1), pairs["until"]).clip(0)
    stop_slot = (get_slot_index(last_instant, pairs["until"]) + 1).clip(max=slot_count)
    is_in_window = (start_slot < stop_slot) & (last_instant >= pairs["admitted"]).to_numpy()
    window = pairs["window"].to_numpy()[is_in_window]
    channel = pairs["channel"].map(channel_indices).to_numpy(np.int64)[is_in_window]
    changes = np.zeros((len(window_ends), slot_count + 1, len(channel_indices)), np.int32)
    np.add.at(changes, (window, start_slot[is_in_window], channel), 1)
    np.add.at(changes, (window, stop_slot[is_in_window], channel), -1)
    present = (
        np.arange(slot_count) >= get_slot_index(windows["admitted"], windows["until"])[:, None]
    )
    return changes.cumsum(1, np.int32)[:, :-1] > 0, present
