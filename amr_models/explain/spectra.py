"""Explaining a model of spectra or of a feature table, within each species."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter1d

from amr_models.explain.effects import (
    MAX_CANDIDATE_COUNT,
    compute_max_correlations,
    measure_effects,
    rank_top_features,
)
from amr_models.explain.explanation import Explanation, Finding, compute_class_means
from amr_models.inference.router import Router
from amr_models.metrics.calls import PAIR_COLUMNS
from amr_models.metrics.predictions import UNKNOWN_SPECIES
from amr_models.metrics.small_groups import MIN_GROUP_SIZE, count_minority_patients
from amr_models.metrics.thresholds import compute_ensemble_logits
from amr_models.spectra.antibiogram import get_species_keys
from amr_models.spectra.ensemble import SpectraEnsemble
from amr_models.spectra.transform import compute_signed_sqrt
from data_prep.errors import InputError, suggest_closest_match
from data_prep.spectra.dataset import Dataset
from data_prep.spectra.preprocess import BIN_WIDTH, MZ_MIN
from data_prep.tables.reader import normalize_name

MAX_SAMPLE_ROW_COUNT = 1000
"""The maximum number of rows of a species on which candidates are selected."""
RELATIVE_PEAK_RADIUS = 0.002
MIN_PEAK_RADIUS = 3
"""A peak's radius is the larger of a fraction of its mass and this number of bins."""


def convert_bins_to_mz(bins: np.ndarray) -> np.ndarray:
    return MZ_MIN + BIN_WIDTH * (bins + 0.5)


def explain_spectra_model(
    model_directory: Path,
    dataset_path: str | Path,
    pairs: Sequence[str],
    pair_count: int,
    trust_code: bool,
) -> Explanation:
    router = Router(model_directory, trust_code)
    dataset = Dataset(dataset_path)
    router.provenance.require_recipe(dataset.manifest.recipe, dataset.path)
    labels, models = _select_trained_labels(router, dataset)
    labels = _select_pairs(labels, pairs, pair_count)
    test_count = labels["pair"].nunique() * router.provenance.features
    findings = list[Finding]()
    for _, species_labels in labels.groupby("species"):
        rows = np.unique(species_labels["row"])
        x = router.provenance.read_spectra(dataset, dataset.spectra.index.isin(rows))
        species_labels = species_labels.assign(row=np.searchsorted(rows, species_labels["row"]))
        for member, member_labels in species_labels.groupby("member"):
            findings += _explain_species(models[member], x, member_labels, test_count)
    order = {name: index for index, name in enumerate(labels["pair"].unique())}
    findings.sort(key=lambda finding: order[finding.name])
    simulated = router.provenance.simulated or dataset.manifest.simulated
    return Explanation(findings, simulated, router.provenance.describe_differences(dataset))


def _select_trained_labels(
    router: Router, dataset: Dataset
) -> tuple[pd.DataFrame, dict[str, SpectraEnsemble]]:
    """Return the labels of the trained pairs, with `member` and `output`, and the member models."""
    labelled = dataset.select(np.ones(len(dataset.spectra), bool), False)
    metadata = dataset.spectra
    labels = metadata[["species", "unit"]].iloc[labelled.spectrum].reset_index(names="row")
    labels = labels.assign(
        drug=np.array([*dataset.drugs])[labelled.drug], resistant=labelled.resistant
    )
    parts = []
    models = {}
    for member, rows in router.route_species(metadata["species"].tolist()):
        models[member] = model = router.load_member(member)
        drugs = list(model.provenance.drugs)
        trained_outputs = {
            normalize_name(trained_drug): drugs.index(trained_drug)
            for trained_drug in model.provenance.trained_drugs
        }
        output_by_drug = {
            drug: trained_outputs.get(normalize_name(drug), -1) for drug in dataset.drugs
        }
        member_labels = labels[labels["row"].isin(rows)].assign(member=member)
        member_labels = member_labels.assign(
            output=member_labels["drug"].map(output_by_drug)
        ).query("output >= 0")
        antibiogram = model.profile.antibiogram
        if len(antibiogram.species) > 1:
            keys = get_species_keys(member_labels["species"], antibiogram.species)
            member_labels = member_labels[
                antibiogram.get_tested_counts(keys, np.array(drugs)[member_labels["output"]]) > 0
            ]
        parts.append(member_labels)
    if not sum(map(len, parts)):
        raise InputError(
            f"The model was trained on none of the species and drugs in '{dataset.path}'."
        )
    labels = pd.concat(parts)
    labels["pair"] = (labels["species"].astype(object) + " + ").fillna("") + labels["drug"]
    return labels.fillna({"species": UNKNOWN_SPECIES}), models


def _select_pairs(labels: pd.DataFrame, pairs: Sequence[str], pair_count: int) -> pd.DataFrame:
    """Select the labels of `pairs`, or of the `pair_count` pairs with most minority patients."""
    minority_counts = count_minority_patients(labels, ["pair"])
    pairs_by_key = {normalize_name(name): name for name in minority_counts.index}
    for name in pairs:
        if normalize_name(name) not in pairs_by_key:
            hint = (
                suggest_closest_match(name, minority_counts.index)
                or f" One shared pair is '{minority_counts.idxmax()}'."
            )
            raise InputError(f"The model and the data do not share the pair '{name}'.{hint}")
    requested_pairs = list(dict.fromkeys(pairs_by_key[normalize_name(name)] for name in pairs))
    eligible_pairs = (
        minority_counts[minority_counts >= MIN_GROUP_SIZE]
        .sort_values(ascending=False, kind="stable")
        .index
    )
    if (
        small_pairs := [name for name in requested_pairs if name not in eligible_pairs]
    ) or eligible_pairs.empty:
        raise InputError(
            f"{small_pairs[0] if small_pairs else 'Every pair'} has fewer than "
            f"{MIN_GROUP_SIZE} resistant or susceptible patients in these data, which is too few "
            "to explain."
        )
    return (
        labels.set_index("pair").loc[requested_pairs or eligible_pairs[:pair_count]].reset_index()
    )


def _explain_species(
    model: SpectraEnsemble, x: np.ndarray, labels: pd.DataFrame, test_count: int
) -> Iterator[Finding]:
    """Yield a finding for each pair in `labels`, which must all be of one species."""
    outputs = labels["output"].unique().tolist()
    species = labels["species"].iloc[0]

    def predict_logits(rows: np.ndarray) -> np.ndarray:
        names = np.full(len(rows), None if species == UNKNOWN_SPECIES else species, object)
        model.require_species(names, "Prepare the data with a species column.")
        return model.logits(rows, names)[..., outputs]

    sample = x[np.random.default_rng(0).permutation(len(x))[:MAX_SAMPLE_ROW_COUNT]]
    names = model.provenance.feature_names
    logits = compute_ensemble_logits(predict_logits(sample))
    is_table = model.provenance.recipe == "table"
    centres, candidate_indices = (
        _select_candidate_columns if is_table else _select_candidate_peaks
    )(sample, logits)
    values = compute_signed_sqrt(x[:, centres] if is_table else uniform_filter1d(x, 3)[:, centres])
    effects = measure_effects(x, candidate_indices, values, predict_logits)
    for (name, *pair, output), pair_labels in labels.groupby(["pair", *PAIR_COLUMNS, "output"]):
        rows, resistant, units = (
            pair_labels[column].to_numpy() for column in ("row", "resistant", "unit")
        )
        table = rank_top_features(
            effects, outputs.index(output), values[rows], resistant, units, test_count
        )
        table.index = columns = centres[table.index]
        feature_column = (
            {"feature": np.array(names)[columns]}
            if is_table
            else {"mz": convert_bins_to_mz(columns)}
        )
        leading_columns = pd.DataFrame(
            dict(zip(PAIR_COLUMNS, pair, strict=True)) | feature_column, columns
        )
        yield Finding(name, leading_columns.join(table), compute_class_means(x[rows], resistant))


def _select_candidate_columns(x: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each candidate's column index, and each column's candidate index or -1."""
    candidate_columns = np.sort(
        np.argsort(-compute_max_correlations(compute_signed_sqrt(x), logits), kind="stable")[
            :MAX_CANDIDATE_COUNT
        ]
    )
    return candidate_columns, pd.Index(candidate_columns).get_indexer(np.arange(x.shape[1]))


def _select_candidate_peaks(x: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each candidate peak's centre bin, and each bin's candidate index or -1.

    Peaks are found by correlation, because a rare marker is weak in the mean spectrum.
    """
    max_correlations = compute_max_correlations(compute_signed_sqrt(uniform_filter1d(x, 3)), logits)
    candidate_indices = np.full(len(max_correlations), -1)
    centres = list[int]()
    for centre in np.argsort(-max_correlations, kind="stable").tolist():
        radius = max(MIN_PEAK_RADIUS, round(RELATIVE_PEAK_RADIUS * (MZ_MIN / BIN_WIDTH + centre)))
        window = slice(max(0, centre - radius), centre + radius + 1)
        if (
            candidate_indices[centre] < 0
            and max_correlations[centre] >= max_correlations[window].max()
        ):
            candidate_indices[window][candidate_indices[window] < 0] = len(centres)
            centres.append(centre)
        if len(centres) == MAX_CANDIDATE_COUNT:
            break
    return np.array(centres), candidate_indices
