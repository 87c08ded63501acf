"""The subgroups and cohort table of an ICU dataset. Neither contains identifying data."""

import numpy as np
import pandas as pd

from amr_models.metrics.predictions import SUBGROUP_PREFIX, Cohort
from amr_models.metrics.small_groups import MIN_GROUP_SIZE, OTHER, merge_small_groups
from data_prep.icu.dataset import IcuDataset

STAGES = {"days 1 to 4": 96, "days 5 to 7": 168, "days 8 to 14": 336, "later": np.inf}
"""The end of each stage, in hours since admission."""
ANCHOR_DESCRIPTIONS = {
    "risk-set": "Controls were drawn by risk-set sampling, at the same time since admission.",
    "paper": "Every other stay was a control, with the window from its admission.",
}


def get_subgroups(data: IcuDataset) -> pd.DataFrame:
    stage = pd.cut(data.table["hours"].to_numpy(), [-np.inf, *STAGES.values()], labels=[*STAGES])
    return pd.DataFrame({f"{SUBGROUP_PREFIX}time in the ICU": stage})


def build_cohort_table(data: IcuDataset, split_masks: dict[str, np.ndarray]) -> Cohort:
    """`split_masks` maps each column of the table to a window mask."""
    is_shown = np.logical_or.reduce([*split_masks.values()])
    shown_windows = data.windows[is_shown]
    stages = get_subgroups(data).iloc[is_shown, 0].reset_index(drop=True)
    stages = merge_small_groups(stages, pd.Series(shown_windows.unit))
    exposures = pd.DataFrame(shown_windows.exposure.any(1), columns=data.manifest.channels)
    is_rare = exposures.groupby(shown_windows.unit).any().sum() < MIN_GROUP_SIZE
    exposed_to_rare = exposures.loc[:, is_rare].any(axis=1)
    exposures = exposures.loc[:, ~is_rare]
    if len(set(shown_windows.unit[exposed_to_rare])) >= MIN_GROUP_SIZE:
        exposures[OTHER] = exposed_to_rare
    table = {}
    for split_name, row_mask in split_masks.items():
        windows = data.windows[row_mask]
        stage_counts = stages[row_mask[is_shown]].value_counts(sort=False)
        exposure_counts = exposures[row_mask[is_shown]].sum()
        table[split_name] = {
            "windows": len(windows),
            "patients": len(set(windows.unit)),
            "cases": int(windows.mdr.sum()),
            **{f"time in the ICU: {name}": int(count) for name, count in stage_counts.items()},
            **{f"exposed: {name}": int(count) for name, count in exposure_counts.items()},
        }
    return table


def format_methods(data: IcuDataset) -> str:
    """Describe the dataset's preparation for a methods paragraph."""
    manifest = data.manifest
    windows = data.windows
    return (
        f"The data were {len(windows):,} {'simulated ' if manifest.simulated else ''}windows of "
        f"{len(set(windows.unit)):,} ICU patients, of which {windows.mdr.sum():,} ended when the "
        "patient's first multidrug-resistant culture was "
        f"sampled. {ANCHOR_DESCRIPTIONS[manifest.anchor]} A "
        f"window had {manifest.slots} slots of {manifest.slot_hours:g} hours, with exposure to "
        f"{len(manifest.channels) - 1} antibiotic families and to ventilation. A stratified third "
        "of the patients was held out for testing."
    )
