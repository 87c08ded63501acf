"""`simulate icu`: event tables with a known hazard of MDR.

In each 12-hour slot the hazard is a constant times `exp(sum of effect × recent exposure)`, times an
unobserved frailty. Recent exposure decays by the factor `EXPOSURE_DECAY` per slot. Patients of
higher severity are treated more and stay longer, with or without that signal.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from data_prep.errors import InputError
from data_prep.io.staging import stage_directory

SLOT_COUNT = 120
SLOT_HOURS = 12
MDR_FRACTION = 449 / 2540
EXPOSURE_DECAY = 0.75
FRAILTY_SIGMA = 0.5
MAX_STAYS = 200_000
VENTILATION = "ventilation"
TREATMENTS = {  # Probability that a course starts in a slot, and its effect on the log hazard.
    VENTILATION: (0.05, 1.4),
    "Meropenem": (0.025, 1.8),
    "Ciprofloxacin": (0.02, 1.3),
    "Ceftriaxone": (0.03, 1.0),
    "Zosyn": (0.035, 0.5),
    "Colistin": (0.003, 1.0),
    "Amikacin": (0.01, -0.8),
    "Cefepime": (0.01, 0),
    "Clindamycin": (0.006, 0),
    "Fluconazole": (0.012, 0),
    "Linezolid": (0.012, 0),
    "Metronidazole": (0.008, 0),
    "Cloxacillin": (0.006, 0),
    "Cotrimoxazole": (0.005, 0),
    "Tigecycline": (0.003, 0),
    "Vancomycin": (0.025, 0),
}


def simulate_icu(out: str | Path, *, n: int = 2540, seed: int = 0, signal: bool = True) -> Path:
    """Write event tables for simulated patients, of whom about 18% acquire MDR.

    Args:
        out: the output directory.
        n: the number of patients, each with one stay.
        seed: the random seed.
        signal: if false, the MDR hazard is constant, and exposure predicts only length of stay.
    """
    if not 10 <= n <= MAX_STAYS or seed < 0:
        raise InputError(
            f"n must be from 10 to {MAX_STAYS:,}, and the seed at least 0; got n={n}, seed={seed}."
        )
    rng = np.random.default_rng([seed, 5])
    severity = rng.lognormal(0, 0.5, n)
    stay_hours = np.minimum(6 + severity * rng.gamma(1.6, 110, n), SLOT_COUNT * SLOT_HOURS)
    icu_fraction = np.clip(stay_hours[:, None] / SLOT_HOURS - np.arange(SLOT_COUNT), 0, 1)
    treated = _sample_courses(rng, severity)
    hazard = np.ones((n, SLOT_COUNT))
    if signal:
        hazard = _compute_relative_hazard(treated) * rng.lognormal(0, FRAILTY_SIGMA, (n, 1))
    onset = _sample_onsets(rng, hazard, icu_fraction)

    stay_ids = np.array([f"S{stay_index:06}" for stay_index in range(n)])
    admitted = np.datetime64("2015-01-01T00:00") + rng.integers(5 * 525_600, size=n).astype("m8[m]")

    def to_timestamp(stay: np.ndarray, hour: np.ndarray) -> np.ndarray:
        return admitted[stay] + (60 * np.minimum(hour, stay_hours[stay])).astype("m8[m]")

    edges = np.diff(treated & (icu_fraction > 0)[:, None], prepend=False, append=False)
    (stay, _), (treatment_index, _), (start, end) = (
        index.reshape(-1, 2).T for index in np.nonzero(edges)
    )
    intervals = pd.DataFrame(
        {"stay_id": stay_ids[stay], "drug": np.array(list(TREATMENTS))[treatment_index]}
    )
    intervals["start"] = to_timestamp(stay, SLOT_HOURS * start)
    intervals["end"] = to_timestamp(stay, SLOT_HOURS * end)
    case_stays = np.flatnonzero(np.isfinite(onset))
    routine_stays = np.repeat(range(n), rng.poisson(stay_hours / 90))
    cultured_stays = np.r_[case_stays, routine_stays]
    culture_hours = np.r_[
        onset[case_stays], stay_hours[routine_stays] * rng.random(len(routine_stays))
    ]
    tables = {
        "stays": {
            "stay_id": stay_ids,
            "patient_id": np.char.replace(stay_ids, "S", "P"),
            "admitted": admitted,
            "discharged": to_timestamp(np.arange(n), stay_hours),
            "simulated": "yes",
        },
        "antibiotics": intervals[intervals["drug"] != VENTILATION],
        "ventilation": intervals[intervals["drug"] == VENTILATION].drop(columns="drug"),
        "cultures": {
            "stay_id": stay_ids[cultured_stays],
            "sampled": to_timestamp(cultured_stays, culture_hours),
            "mdr": (culture_hours >= onset[cultured_stays]).astype(int),
        },
    }
    with stage_directory(out, "simulation") as staging_directory:
        for name, table in tables.items():
            rows = pd.DataFrame(table).sort_values("stay_id", kind="stable")
            rows.to_csv(
                staging_directory / f"{name}.csv", index=False, date_format="%Y-%m-%d %H:%M"
            )
    return Path(out)


def _sample_courses(rng: np.random.Generator, severity: np.ndarray) -> np.ndarray:
    """Sample a stays × treatments × slots mask of treatment courses.

    Courses often start at admission, and last about four days.
    """
    start_probability = severity[:, None] * np.array([rate for rate, _ in TREATMENTS.values()])
    slot_masks = [rng.random(start_probability.shape) < 5 * start_probability]
    while len(slot_masks) < SLOT_COUNT:
        slot_masks.append(
            rng.random(start_probability.shape) < np.where(slot_masks[-1], 7 / 8, start_probability)
        )
    return np.stack(slot_masks, -1)


def _compute_relative_hazard(treated: np.ndarray) -> np.ndarray:
    effects = np.array([effect for _, effect in TREATMENTS.values()])
    log_hazard = np.zeros((len(treated), SLOT_COUNT))
    for slot in range(1, SLOT_COUNT):
        previous_effect = treated[:, :, slot - 1] @ effects
        log_hazard[:, slot] = (
            EXPOSURE_DECAY * log_hazard[:, slot - 1] + (1 - EXPOSURE_DECAY) * previous_effect
        )
    return np.exp(log_hazard)


def _sample_onsets(
    rng: np.random.Generator, hazard: np.ndarray, icu_fraction: np.ndarray
) -> np.ndarray:
    """Sample hours from admission to MDR, or infinity, at the paper's proportion of cases."""
    cumulative_hazard = (hazard * icu_fraction).cumsum(1)
    base_rates = np.geomspace(1e-5, 1, 500)
    case_fractions = [
        1 - np.exp(-base_rate * cumulative_hazard[:, -1]).mean() for base_rate in base_rates
    ]
    threshold = rng.exponential(size=len(hazard)) / np.interp(
        MDR_FRACTION, case_fractions, base_rates
    )
    slot = (cumulative_hazard < threshold[:, None]).sum(1)
    stay = np.arange(len(hazard))
    clipped_slot = np.minimum(slot, SLOT_COUNT - 1)
    slot_fraction = (
        icu_fraction[stay, clipped_slot]
        - (cumulative_hazard[stay, clipped_slot] - threshold) / hazard[stay, clipped_slot]
    )
    return np.where(slot < SLOT_COUNT, SLOT_HOURS * (slot + slot_fraction), np.inf)
