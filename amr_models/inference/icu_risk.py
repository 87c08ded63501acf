"""Each ICU stay's risk at a given time, from the events before that time."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from amr_models.base_model import load_model
from amr_models.metrics.calls import CALLS, CallRules, compute_calls
from data_prep.errors import InputError, format_truncated_list
from data_prep.icu.antibiotic_families import NON_GROUPED, AntibioticFamilies
from data_prep.icu.case_control_sampling import HOUR
from data_prep.icu.dataset import Windows
from data_prep.icu.events import read_ongoing_events
from data_prep.icu.windows import build_windows

MAX_HOURS = 100_000
ALERTS = dict(zip(CALLS, ("no alert", "uncertain", "alert"), strict=True))


def compute_alerts(
    risk: np.ndarray, rules: CallRules, is_unusual: np.ndarray | bool = False
) -> list[str]:
    return [ALERTS[call] for call in compute_calls(risk, rules.get_columns([""], [""]), is_unusual)]


def predict_icu_risks(
    model_directory: Path,
    inputs: Sequence[Path],
    output_path: Path | None,
    trust_code: bool,
    *,
    at: str | None = None,
    hours: float | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """Return a row for each stay that is in the ICU at the given time, and the notes."""
    if (at is None) == (hours is None):
        raise InputError("An ICU model needs either --at TIME, or --hours since admission.")
    if hours is not None and not 0 < hours <= MAX_HOURS:
        raise InputError(f"--hours must be above 0 and at most {MAX_HOURS:,}; got {hours:g}.")
    if len(inputs) > 1 or (inputs[0] / "windows.parquet").exists():
        raise InputError(
            "An ICU model takes one directory of event tables. Use evaluate for a dataset."
        )
    model = load_model(model_directory, trust_code)
    provenance = model.provenance
    (events, time) = read_ongoing_events(inputs[0], at)
    stays = events.stays
    end = stays["admitted"] + hours * HOUR if hours else pd.Series(time, stays.index)
    is_in_icu = (stays["admitted"] < end) & (end <= stays["discharged"])
    if not is_in_icu.any():
        raise InputError(f"None of the {len(stays):,} stays is in the ICU at that time.")
    ends = pd.DataFrame(
        {"stay": stays.index[is_in_icu], "end": end[is_in_icu].astype("M8[us]").to_numpy()}
    )
    families = AntibioticFamilies(provenance.channels[:-1], provenance.families)
    exposure, present = build_windows(
        events, ends, families, provenance.slots, provenance.slot_hours
    )
    placeholder = np.zeros(len(ends), bool)
    logits = model.logits(Windows(exposure, present, placeholder, placeholder, placeholder))
    rules = model.rules
    risk = rules.calibration.compute_probability(logits)
    spread = rules.calibration.compute_spread(logits)

    hours_since_admission = ((end - stays["admitted"]) / HOUR)[is_in_icu].to_numpy()
    min_hours = float(provenance.rules["min_hours"])
    threshold = model.threshold_probability
    table = pd.DataFrame(
        {
            "stay_id": stays["stay_id"][is_in_icu].to_numpy(),
            "hours": hours_since_admission,
            "call": compute_alerts(risk, rules, hours_since_admission < min_hours),
            "risk": risk,
            "spread": spread,
            "above_threshold": risk > threshold,
            "flags": np.where(
                hours_since_admission < min_hours, "earlier in the stay than any training case", ""
            ),
            "anchor": provenance.anchor,
        }
    )
    notes = [
        f"{len(table):,} of {len(stays):,} stays are in the ICU then. "
        f"above_threshold means a risk above {threshold:.3f}, the threshold selected in training.",
        "Risk only ranks stays. It is not an absolute probability: the dataset over-samples cases.",
    ]
    if rules.pairs:
        notes.append(
            f"Alerts begin at a risk of {rules.pairs[0]['s_below']:.3f}, "
            f"for a sensitivity of at least {100 - 100 * rules.error_limits.very_major:g}% "
            "in stays like those in the model's dataset."
        )
    drugs = events.antibiotics["drug"].unique()
    if ungrouped_drugs := [drug for drug in drugs if NON_GROUPED in families.find_families(drug)]:
        notes.append(f"Non-grouped: {format_truncated_list(ungrouped_drugs, 20)}.")
    return table, notes
