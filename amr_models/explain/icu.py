"""Explaining an ICU model, by antibiotic family and slot."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from amr_models.base_model import load_model
from amr_models.explain.effects import (
    MAX_CANDIDATE_COUNT,
    compute_max_correlations,
    measure_effects,
    rank_top_features,
)
from amr_models.explain.explanation import Explanation, Finding, compute_class_means
from amr_models.metrics.small_groups import MIN_GROUP_SIZE
from amr_models.metrics.thresholds import compute_ensemble_logits
from data_prep.errors import InputError
from data_prep.icu.dataset import IcuDataset


def explain_icu_model(
    model_directory: Path,
    dataset_path: str | Path,
    pairs: Sequence[str],
    pair_count: int,
    trust_code: bool,
) -> Explanation:
    if pairs:
        raise InputError("--pair does not apply to a model of ICU stays.")
    model = load_model(model_directory, trust_code)
    dataset = IcuDataset(dataset_path)
    provenance = model.provenance
    windows = dataset.windows
    provenance.require_same_windows(dataset)
    if min(len(set(windows.unit[windows.mdr == mdr])) for mdr in (False, True)) < MIN_GROUP_SIZE:
        raise InputError(
            f"The windows in '{dataset_path}' must include both cases and controls, "
            f"of at least {MIN_GROUP_SIZE} patients each."
        )
    slot_count, channel_count = windows.exposure.shape[1:]
    cells = (windows.exposure & windows.present[..., None]).reshape(len(windows), -1)
    # The slots' presence comes last and is never swapped, so a window keeps its length.
    x = np.c_[cells, windows.present]

    def predict_logits(rows: np.ndarray) -> np.ndarray:
        exposure = rows[:, :-slot_count].reshape(-1, slot_count, channel_count)
        present = rows[:, -slot_count:]
        template_windows = windows[np.zeros(len(rows), int)]
        return model.logits(replace(template_windows, exposure=exposure, present=present))[
            ..., None
        ]

    max_correlations = compute_max_correlations(
        cells.astype(np.float32), compute_ensemble_logits(predict_logits(x))
    )
    candidate_columns = np.sort(np.argsort(-max_correlations, kind="stable")[:MAX_CANDIDATE_COUNT])
    candidate_indices = pd.Index(candidate_columns).get_indexer(np.arange(x.shape[1]))
    values = cells[:, candidate_columns] * 1.0
    effects = measure_effects(x, candidate_indices, values, predict_logits)
    table = rank_top_features(effects, 0, values, windows.mdr, windows.unit, cells.shape[1])
    table.index = candidate_columns[table.index]
    slot, channel = np.divmod(table.index, channel_count)
    leading_columns = {"family": np.array(provenance.channels)[channel], "slot": slot + 1}
    leading_columns["hours_before"] = (slot_count - 1 - slot) * provenance.slot_hours
    table["direction"] = table["direction"].map({"resistant": "MDR", "susceptible": "no MDR"})
    table = pd.DataFrame(leading_columns, table.index).join(table).assign(anchor=provenance.anchor)
    finding = Finding("ICU", table, compute_class_means(cells, windows.mdr))
    return Explanation([finding], provenance.simulated or dataset.manifest.simulated, [])
