"""Fitting a classifier to each species-drug pair."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from timeit import repeat
from typing import Any, override

import numpy as np

from amr_models.families.pair_models import PairCounts, PairFit, PairFits, PairModels
from amr_models.families.params import FamilyParams
from amr_models.recommender.data import SpectraData
from amr_models.specialists.classifiers.base import Classifier, Target
from amr_models.specialists.replicates import SpectraReplicates
from amr_models.spectra.antibiogram import get_species_keys
from amr_models.spectra.splits import SplitSource, TrainVal
from amr_models.spectra.transform import Transform
from data_prep.spectra.dataset import LabelledSpectra


def encode_species(pool: SplitSource) -> tuple[list[str], np.ndarray]:
    """Return the dataset's species keys, and each spectrum's index into them."""
    keys, indices = np.unique(get_species_keys(pool.metadata["species"]), return_inverse=True)
    return keys.tolist(), indices


def screen_features(
    x: np.ndarray, label_rows: np.ndarray, labels: LabelledSpectra, selected_count: int | None
) -> np.ndarray:
    """Return each drug's `selected_count` most correlated features, as sorted indices.

    `label_rows` has each label's row of `x`. One matrix product covers all drugs.
    """
    drug_count = labels.drug.max() + 1
    feature_count = x.shape[1]
    if not selected_count or selected_count >= feature_count:
        return np.broadcast_to(np.arange(feature_count), (drug_count, feature_count))
    rates = np.bincount(labels.drug, labels.resistant) / np.bincount(labels.drug).clip(1)
    centred = np.zeros((drug_count, len(x)), np.float32)
    centred[labels.drug, label_rows] = labels.resistant - rates[labels.drug]
    x = x - x.mean(0)
    correlations = np.abs(centred @ x) / np.linalg.norm(x, axis=0).clip(np.finfo(np.float32).tiny)
    return np.sort(np.argsort(-correlations, kind="stable")[:, :selected_count])


def fit_pairs(
    training_data: SpectraData,
    train: LabelledSpectra,
    params: FamilyParams,
    seed: int,
    threads: int,
    family: type[Classifier] | None = None,
) -> PairFits:
    """`train` has the transformed features. `family` replaces the one that `params` names."""
    family = family or params.family
    species = encode_species(training_data.pool)[1]
    counts = PairCounts.from_labels(train, species, len(training_data.pool.drugs))
    pair_fits: dict[int, dict[int, PairFit]] = {}
    for species_index in np.flatnonzero(counts.is_trainable.any(1)).tolist():
        labels = train.filter_by_spectra(species == species_index)
        x = train.intensities[labels.rows]
        label_rows = np.searchsorted(labels.rows, labels.spectrum)
        columns = screen_features(x, label_rows, labels, params.screening)
        drugs = np.flatnonzero(counts.is_trainable[species_index]).tolist()
        masks = {drug: labels.drug == drug for drug in drugs}
        targets = [
            Target(label_rows[mask], columns[drug_index], labels.resistant[mask])
            for drug_index, mask in masks.items()
        ]
        fits = family.fit_targets(x, targets, params, seed, threads, training_data.code)
        pair_fits[species_index] = {
            drug_index: PairFit(columns[drug_index], fit)
            for drug_index, fit in zip(drugs, fits, strict=True)
        }
    return PairFits(counts.compute_rate_logits(), pair_fits)


def estimate_pairs_seconds(params: FamilyParams, counts: PairCounts, feature_count: int) -> float:
    """Estimate the duration of `fit_pairs` on one core."""
    width = Transform.from_params(params).get_output_width(feature_count)
    row_counts = counts.tested[counts.is_trainable]
    width = min(width, params.screening or width)
    return float(params.family.estimate_seconds(params, row_counts, width).sum())


class PairReplicates(SpectraReplicates):
    def __init__(self, networks: Any, params: Any, seeds: Sequence[int], threads: int) -> None:
        super().__init__(networks, params, seeds, threads)
        self._species_keys, self._species_indices = encode_species(self.training_data.pool)

    @override
    def fit(self, seed: int, split: TrainVal) -> tuple[PairFits, np.ndarray]:
        x = self.networks.transformed(Transform.from_params(self.params))
        val = split.val
        train = replace(split.train, intensities=x)
        fits = fit_pairs(self.training_data, train, self.params, seed, self.threads)
        logits = fits.logits(x[val.rows], self._species_indices[val.rows])
        return fits, logits[np.searchsorted(val.rows, val.spectrum), val.drug]

    @override
    def time_one_check(self) -> tuple[float, int]:
        """Time the pair of median size, and extrapolate to all pairs."""
        training_data = self.training_data
        params = self.params
        train = next(iter(self.splits.values())).train
        counts = PairCounts.from_labels(train, self._species_indices, len(training_data.pool.drugs))
        if not len(pairs := np.argwhere(counts.is_trainable)):
            return 0, 1
        species, drug = pairs[np.argsort(counts.tested[counts.is_trainable])[len(pairs) // 2]]
        pair = train.filter_labels(
            (self._species_indices[train.spectrum] == species) & (train.drug == drug)
        )
        pair = replace(pair, intensities=self.networks.transformed(Transform.from_params(params)))
        # The first fit also imports its library.
        seconds = repeat(
            lambda: fit_pairs(training_data, pair, params, 0, self.threads), repeat=2, number=1
        )
        total_cost, pair_cost = (
            estimate_pairs_seconds(params, pair_counts, training_data.provenance.features)
            for pair_counts in (
                counts,
                PairCounts.from_labels(pair, self._species_indices, len(training_data.pool.drugs)),
            )
        )
        return min(seconds) * len(self.splits) * total_cost / pair_cost, 1

    @override
    def save(self, output_directory: Path) -> None:
        PairModels(**self.build_model_fields(), species=self._species_keys).save(output_directory)
