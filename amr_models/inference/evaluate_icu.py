"""Scoring a stored ICU model on another dataset."""

from pathlib import Path

import numpy as np

from amr_models.base_model import load_model
from amr_models.icu.baselines import compute_mask_logits
from amr_models.icu.cohort import build_cohort_table, get_subgroups
from amr_models.icu.predictions import IcuPredictions
from amr_models.inference.evaluation import Evaluation, format_overlap_note, require_assume_new
from amr_models.inference.icu_risk import compute_alerts
from data_prep.errors import InputError
from data_prep.icu.dataset import IcuDataset
from data_prep.options import Split


def evaluate_icu_model(
    model_directory: Path,
    dataset_path: str | Path,
    split: Split | None,
    trust_code: bool,
    assume_new: bool,
) -> Evaluation:
    model = load_model(model_directory, trust_code)
    dataset = IcuDataset(dataset_path)
    provenance = model.provenance
    manifest = dataset.manifest
    windows = dataset.windows
    provenance.require_same_windows(dataset)
    is_requested = (dataset.table["split"].to_numpy() == split) | (split is None)
    if not is_requested.any():
        raise InputError(f"'{dataset_path}' has no {split} windows.")

    # An ICU history has low entropy, so a model stores no hash of one.
    is_held_out = provenance.content_hash == manifest.content_hash
    is_trained = ~windows.test & is_held_out
    if is_held_out:
        counts = (
            (is_trained & is_requested).sum(),
            (windows.test & is_requested).sum(),
            is_requested.sum(),
        )
        notes = [format_overlap_note(*counts, "windows", "patients")]
    else:
        notes = [require_assume_new(dataset_path, assume_new)]
    if provenance.families != manifest.families:
        notes.append("The data assign some drugs to families differently from the model's.")
    rows = np.flatnonzero(is_requested & ~is_trained)
    scored_windows = windows[rows]
    if len(set(scored_windows.mdr)) < 2:
        raise InputError(f"The new windows in '{dataset_path}' need both cases and controls.")
    logits = model.logits(scored_windows)
    risk = model.rules.calibration.compute_probability(logits)
    spread = model.rules.calibration.compute_spread(logits)
    labels = dataset.table.select(["stay_id", "hours", "unit", "mdr"]).take(rows).to_pandas()
    labels = labels.assign(
        risk=risk,
        spread=spread,
        threshold=model.threshold_probability,
        baseline=compute_mask_logits(model.mask_baseline, scored_windows),
    )
    labels_with_subgroups = labels.join(get_subgroups(dataset).iloc[rows].reset_index(drop=True))
    return Evaluation(
        IcuPredictions(labels_with_subgroups, logits, labels["threshold"].to_numpy()).with_rules(
            model.rules
        ),
        labels.drop(columns="unit").assign(call=compute_alerts(risk, model.rules)),
        "average_precision",
        "held-out" if is_held_out else "external",
        provenance.simulated or manifest.simulated,
        [*notes, f"Anchor: {provenance.anchor}."],
        build_cohort_table(dataset, {"scored": is_requested & ~is_trained}),
        {"anchor": provenance.anchor},
    )
