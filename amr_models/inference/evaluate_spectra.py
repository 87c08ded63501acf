"""Scoring a stored model of spectra on another dataset."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from amr_models.inference.evaluation import Evaluation, format_overlap_note, require_assume_new
from amr_models.inference.router import Router
from amr_models.metrics.calls import DEFAULT_COLUMNS, NO_THRESHOLDS, get_calibration
from amr_models.metrics.small_groups import merge_small_groups
from amr_models.spectra.cohort import build_cohort_table, get_subgroups
from amr_models.spectra.ensemble import SpectraEnsemble
from amr_models.spectra.metrics import choose_default_metric
from amr_models.spectra.predictions import SpectraPredictions, get_unit_name
from data_prep.errors import InputError, format_truncated_list
from data_prep.options import Split
from data_prep.spectra.dataset import Dataset
from data_prep.tables.reader import normalize_name


def evaluate_spectra_model(
    model_directory: Path,
    dataset_path: str | Path,
    split: Split | None,
    trust_code: bool,
    assume_new: bool,
) -> Evaluation:
    router = Router(model_directory, trust_code)
    dataset = Dataset(dataset_path)
    metadata = dataset.spectra
    all_rows_mask = np.ones(len(dataset.spectra), bool)
    is_requested = (metadata["split"] == split).to_numpy() | (split is None)
    if not is_requested.any():
        raise InputError(f"'{dataset_path}' has no {split} spectra.")
    x = router.provenance.read_spectra(dataset, all_rows_mask)
    labelled = dataset.select(all_rows_mask, False)
    labels = metadata[["spectrum_id", "unit", "isolate", "species"]].iloc[labelled.spectrum]
    labels = labels.reset_index(names="row").assign(
        drug=np.array(list(dataset.drugs), object)[labelled.drug], resistant=labelled.resistant
    )

    is_trained, held_out_mask = np.zeros((2, len(metadata)), bool)
    parts = []
    units = get_unit_name(dataset)
    notes = [f"None of these {len(metadata):,} spectra was in the data of the model's search."]
    for member, rows in router.route_species(metadata["species"].tolist()):
        model = router.load_member(member)
        overlap = model.profile.find_overlap(dataset, rows, _select_rows(x, rows))
        if not overlap.is_certain:
            notes = [require_assume_new(dataset_path, assume_new)]
        is_trained[rows] |= overlap.trained
        held_out_mask[rows] |= overlap.held_out
        if part := _predict_labels(
            model, labels, x, rows[is_requested[rows] & ~overlap.trained], units
        ):
            parts.append(part)

    is_trained = metadata["unit"].isin(metadata["unit"][is_trained]).to_numpy()
    if is_held_out := is_trained.any() or held_out_mask.any():
        counts = (
            (is_trained & is_requested).sum(),
            (held_out_mask & is_requested & ~is_trained).sum(),
            is_requested.sum(),
        )
        notes = [format_overlap_note(*counts, "spectra", units)]
    if all(is_trained[part.labels["row"]].all() for part in parts):
        raise InputError(
            f"The model was trained on none of the species and drugs in '{dataset_path}'."
        )
    predictions = SpectraPredictions.concat(parts)
    order = np.argsort(predictions.labels["label"].to_numpy())
    predictions = predictions.select_rows(
        order[~is_trained[predictions.labels["row"].to_numpy()[order]]]
    )

    omitted_labels = labels[(is_requested & ~is_trained)[labels["row"]]].drop(
        predictions.labels["label"]
    )
    if len(omitted_labels):
        pairs = omitted_labels["species"].fillna("no species") + " + " + omitted_labels["drug"]
        names = omitted_labels["drug"] if len(router.members) == 1 else pairs
        omitted_names = format_truncated_list(
            merge_small_groups(names, omitted_labels["unit"]).cat.categories
        )
        notes.append(
            f"Excluded {len(omitted_labels):,} labels of {omitted_names}, "
            "which the model was not trained on."
        )
    if unusual_count := predictions.labels["row"][predictions.labels["unusual"]].nunique():
        notes.append(
            f"{unusual_count:,} spectra are unlike the training data. Their calls are uncertain."
        )
    result_key = ["isolate", "drug", "resistant"]
    table = predictions.labels.merge(predictions.results[[*result_key, "call"]], "left", result_key)
    internal_columns = ["label", "unit", "isolate", *DEFAULT_COLUMNS.keys() - NO_THRESHOLDS.keys()]
    return Evaluation(
        replace(predictions, labels=predictions.labels.join(get_subgroups(dataset), "row")),
        table.drop(columns=internal_columns),
        choose_default_metric(predictions.labelled),
        "held-out" if is_held_out else "external",
        router.provenance.simulated or dataset.manifest.simulated,
        notes + router.provenance.describe_differences(dataset),
        build_cohort_table(dataset, {"scored": metadata.index.isin(predictions.labels["row"])}),
    )


def _predict_labels(
    model: SpectraEnsemble, labels: pd.DataFrame, x: np.ndarray, rows: np.ndarray, units: str
) -> SpectraPredictions | None:
    """Predict the labels of the spectra in `rows`, for the drugs that `model` was trained on."""
    trained_drugs = {normalize_name(drug): drug for drug in model.provenance.trained_drugs}
    labels = labels[labels["row"].isin(rows)]
    drugs = labels["drug"].map(
        {name: trained_drugs.get(normalize_name(name)) for name in labels["drug"].unique()}
    )
    labels = labels[drugs.notna()]
    drugs = drugs.dropna()
    if labels.empty:
        return None
    x = _select_rows(x, rows)
    spectrum_indices = np.searchsorted(rows, labels["row"])
    species = np.full(len(rows), None)
    species[spectrum_indices] = labels["species"]
    model.require_species(species, "Prepare the data with a species column.")
    columns = pd.Index(list(model.provenance.drugs)).get_indexer(drugs)
    logits = model.logits(x, species)[:, spectrum_indices, columns]
    profile = model.profile
    calibration = get_calibration(rules := profile.get_rules(labels["species"], list(drugs)))
    labels = labels.reset_index(names="label").assign(
        probability=calibration.compute_probability(logits),
        spread=calibration.compute_spread(logits),
        threshold=profile.rules.calibration.calibrate_probability(profile.threshold),
        baseline=profile.antibiogram.predict_rates(labels["species"], drugs),
        unusual=profile.novelty.is_unusual(x)[spectrum_indices],
        **rules,
    )
    return SpectraPredictions(labels, logits, labels["threshold"].to_numpy(), units)


def _select_rows(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `x[rows]`, without a copy if `rows` selects every row."""
    return x if len(rows) == len(x) else x[rows]
