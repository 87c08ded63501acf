"""Sampling of cases and controls, and of the end time of each window."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from data_prep.errors import InputError
from data_prep.icu.rules import IcuRules
from data_prep.icu.windows import Events

HOUR = pd.Timedelta(hours=1)


class CaseControlSample(NamedTuple):
    ends: pd.DataFrame
    """One row per window: its `stay`, its `end` and whether it is `mdr`."""
    flow: dict[str, int]
    exclusion_reasons: pd.Series
    """The exclusion reason of each stay that has no window."""


def sample_cases_and_controls(events: Events, rules: IcuRules) -> CaseControlSample:
    stays = events.stays
    cultures = events.cultures
    first_mdr_time = cultures[cultures["mdr"]].groupby("patient")["sampled"].min()
    onset = first_mdr_time.reindex(stays["patient"]).set_axis(stays.index) - stays["admitted"]
    stay_length = stays["discharged"] - stays["admitted"]
    is_carrier = onset < 0 * HOUR
    has_onset_in_stay = ~is_carrier & (onset <= stay_length)
    is_early = has_onset_in_stay & (onset < rules.min_hours * HOUR)
    is_case = has_onset_in_stay & ~is_early
    is_eligible = ~is_carrier & ~is_early & (stay_length > 0 * HOUR)
    if rules.cultured_controls:
        stay_cultures = stays.reset_index(names="stay").merge(cultures, on="patient")
        cultured_stays = stay_cultures["stay"][
            stay_cultures["sampled"].between(stay_cultures["admitted"], stay_cultures["discharged"])
        ]
        is_eligible &= stays.index.isin(cultured_stays)

    ineligible_reason = "never cultured" if rules.cultured_controls else "no time in the ICU"
    reasons = {
        "known carrier at admission": is_carrier,
        f"MDR cultured within {rules.min_hours:g} h of admission": is_early,
        ineligible_reason: ~is_eligible & ~is_carrier & ~is_early,
    }
    flow = {"ICU stays": len(stays)}
    flow |= {
        f"Excluded: {reason}": int(stay_mask.sum())
        for reason, stay_mask in reasons.items()
        if stay_mask.any()
    }
    flow |= {"Stays left": int(is_eligible.sum()), "Cases": int(is_case.sum())}
    if not is_case.any():
        flow_text = "; ".join(f"{step}: {count:,}" for step, count in flow.items())
        raise InputError(
            f"The data contain no case stays, so no model can be trained. {flow_text}."
        )

    if rules.anchor == "paper":
        control_offsets = stay_length[is_eligible & ~is_case].clip(
            upper=rules.slots * rules.slot_hours * HOUR
        )
    else:
        control_offsets = _sample_risk_sets(
            onset[is_case], onset.where(is_case, stay_length)[is_eligible], rules
        )
    end_offsets = pd.concat([onset[is_case], control_offsets])
    ends = pd.DataFrame(
        {
            "stay": end_offsets.index,
            "end": stays["admitted"][end_offsets.index].to_numpy() + end_offsets.to_numpy(),
            "mdr": np.arange(len(end_offsets)) < is_case.sum(),
        }
    ).sort_values(["stay", "end"], kind="stable", ignore_index=True)
    flow["Control windows"] = len(control_offsets)
    flow["Stays that they come from"] = control_offsets.index.nunique()
    if rules.anchor == "risk-set":
        flow["Of those, later cases"] = int(is_case[control_offsets.index.unique()].sum())
    reasons["not drawn as a control"] = is_eligible & ~stays.index.isin(end_offsets.index)
    exclusion_reasons = pd.Series(np.select(list(reasons.values()), list(reasons), ""))
    return CaseControlSample(ends, flow, exclusion_reasons[exclusion_reasons != ""])


def _sample_risk_sets(
    onsets: pd.Series, at_risk_durations: pd.Series, rules: IcuRules
) -> pd.Series:
    """Sample each case's controls from the stays that are in the ICU and MDR-free at its onset."""
    rng = np.random.default_rng([rules.seed, 0])
    longest_first = at_risk_durations.sort_values(ascending=False, kind="stable")
    risk_set_sizes = np.searchsorted(-longest_first.to_numpy(), -onsets.to_numpy())
    control_indices = [
        rng.choice(size, min(size, rules.controls), replace=False) for size in risk_set_sizes
    ]
    end_offsets = np.repeat(onsets.to_numpy(), list(map(len, control_indices)))
    return pd.Series(end_offsets, longest_first.index[np.concatenate(control_indices)])
