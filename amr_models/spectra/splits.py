"""Splitting any subset of a dataset's labels into training, validation and test sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from amr_models.fingerprints import Fingerprints
from amr_models.folds import assign_folds, get_partition_test_mask
from data_prep.options import SITES
from data_prep.spectra.dataset import Dataset, LabelledSpectra

VALIDATION_STRIDE = 5
"""One in this many patients of a `train_spectra` budget is used for validation."""
_DRIAMS_SITES = [f"DRIAMS-{letter}" for letter in SITES]


class Subset(NamedTuple):
    """The part of a dataset that a configuration is trained and scored on."""

    species: str | None = None
    pair: str | None = None
    site: str | None = None
    train_spectra: int | None = None
    partition: int | None = None

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> "Subset":
        return cls(*map(params.get, cls._fields))


@dataclass(frozen=True, eq=False)
class TrainVal:
    train: LabelledSpectra
    val: LabelledSpectra


class RowHashes(NamedTuple):
    """The fingerprint of every spectrum in a dataset, the test split's included."""

    grid: Fingerprints
    hashes: np.ndarray
    group_indices: np.ndarray
    """The index of each spectrum's combination of species and site."""
    rows: np.ndarray
    """The indices in `hashes` of the loaded spectra."""

    @classmethod
    def from_dataset(
        cls, data: Dataset, loaded_mask: np.ndarray, x: np.ndarray
    ) -> "RowHashes | None":
        if not len(x) or (grid := Fingerprints.fit(x)) is None:
            return None
        test_x = data.intensities(~loaded_mask)
        if grid.has_guessable_row(test_x):
            return None
        hashes = np.empty(len(loaded_mask), np.int64)
        hashes[loaded_mask] = grid.hash_rows(x)
        hashes[~loaded_mask] = grid.hash_rows(test_x)
        group_indices = data.spectra.groupby(["species", "site"], dropna=False).ngroup().to_numpy()
        return cls(grid, hashes, group_indices, np.flatnonzero(loaded_mask))


@dataclass(frozen=True)
class SplitSource:
    """A dataset's labels, which can be split for any subset."""

    labels: LabelledSpectra
    metadata: pd.DataFrame
    """`species`, `site`, `unit` and `split` of each spectrum. Contains no identifiers."""
    drugs: list[str]
    folds: int | None
    content_hash: str
    row_hashes: RowHashes | None = None
    """None without intensities, or if a row could be guessed from its fingerprint."""

    @classmethod
    def from_dataset(
        cls,
        data: Dataset,
        folds: int | None = None,
        include_test: bool = False,
        load_intensities: bool = True,
    ) -> "SplitSource":
        """Load `data`, without its test spectra unless `include_test` is set."""
        data.require_unseparated_copies()
        row_mask = (data.spectra["split"] != "test").to_numpy() | include_test
        metadata = data.spectra.loc[row_mask, ["species", "site", "unit", "split"]]
        metadata = metadata.astype(dict.fromkeys(("species", "site", "split"), "category"))
        labels = data.select(row_mask, load_intensities)
        metadata = metadata.reset_index(drop=True)
        content_hash = data.manifest.content_hash
        hashes = (
            RowHashes.from_dataset(data, row_mask, labels.intensities) if load_intensities else None
        )
        return cls(labels, metadata, list(data.drugs), folds, content_hash, hashes)

    def get_fingerprints(self, trained_rows: np.ndarray) -> Fingerprints | None:
        """Fingerprint `trained_rows`. Other rows of their species and sites count as held out."""
        if self.row_hashes is None:
            return None
        grid, hashes, group_indices, rows = self.row_hashes
        is_same_group = np.isin(group_indices, group_indices[rows[trained_rows]])
        return grid.with_hashes(hashes[rows[trained_rows]], hashes[is_same_group])

    @cached_property
    def pairs(self) -> dict[str, tuple[str, int]]:
        """Species and drug index by pair name, in descending order of training label count."""
        labels = self.labels
        species = self.metadata["species"].array.take(labels.spectrum)
        counts = pd.Series(self._match_column("split", "train")[labels.spectrum])
        counts = counts.groupby([species, labels.drug], observed=True).sum()
        ranked = counts.sort_values(ascending=False, kind="stable").index
        return {f"{species} + {self.drugs[drug]}": (species, drug) for species, drug in ranked}

    def get_test_labels(self, subset: Subset) -> LabelledSpectra:
        return self._select_subset(subset).filter_by_spectra(self.get_test_mask(subset.partition))

    def create_splits(self, subset: Subset, seeds: Sequence[int]) -> dict[int, TrainVal]:
        """Return each replicate's split, by its seed. Folds differ for each of `seeds`."""
        labels = self._select_subset(subset).filter_by_spectra(
            ~self.get_test_mask(subset.partition)
        )
        is_val = self._match_column("split", "val")
        if subset.train_spectra:
            labels, is_val = self._limit_to_budget(labels, is_val, subset.train_spectra)
        if not self.folds or not len(labels.rows):
            return dict.fromkeys(seeds, TrainVal(*map(labels.filter_by_spectra, (~is_val, is_val))))
        splits = {}
        for seed in seeds:
            fold_indices = assign_folds(
                *self._get_units_and_resistant_counts(labels), self.folds, seed, subset.partition
            )
            fold_indices = fold_indices[np.searchsorted(labels.rows, labels.spectrum)]
            for fold in range(self.folds):
                split = TrainVal(
                    labels.filter_labels(fold_indices != fold),
                    labels.filter_labels(fold_indices == fold),
                )
                splits[seed * self.folds + fold] = split
        return splits

    def budget_covers_validation(self, labels: LabelledSpectra) -> bool:
        """False for DRIAMS sites without folds, which use the paper's large validation sets.

        Other laboratories lack such sets, so their budget includes the validation spectra.
        """
        return (
            bool(self.folds)
            or not self.metadata["site"].iloc[labels.rows].isin(_DRIAMS_SITES).all()
        )

    def _limit_to_budget(
        self, labels: LabelledSpectra, is_val: np.ndarray, budget: int
    ) -> tuple[LabelledSpectra, np.ndarray]:
        """Patients are added in a fixed order, so a smaller budget is a subset of a larger."""
        covers_validation = self.budget_covers_validation(labels)
        rows = labels.rows if covers_validation else labels.rows[~is_val[labels.rows]]
        unique_units, unit_indices = np.unique(
            self.metadata["unit"].to_numpy()[rows], return_inverse=True
        )
        unit_ranks = np.random.default_rng(0).permutation(len(unique_units))[unit_indices]
        if covers_validation:
            is_val = np.zeros_like(is_val)
            is_val[rows] = unit_ranks % VALIDATION_STRIDE == VALIDATION_STRIDE - 1
        row_mask = is_val & (not covers_validation)
        row_mask[rows[np.argsort(unit_ranks, kind="stable")[:budget]]] = True
        return labels.filter_by_spectra(row_mask), is_val

    def _select_subset(self, subset: Subset) -> LabelledSpectra:
        row_mask = self._match_column("species", subset.species) & self._match_column(
            "site", subset.site
        )
        if subset.pair is None:
            return self.labels.filter_by_spectra(row_mask)
        species, drug = self.pairs[subset.pair]
        labels = self.labels.filter_labels(self.labels.drug == drug)
        return labels.filter_by_spectra(row_mask & self._match_column("species", species))

    def get_test_mask(self, partition: int | None) -> np.ndarray:
        if partition is None:
            return self._match_column("split", "test")
        is_test = np.zeros(len(self.metadata), bool)
        is_test[self.labels.rows] = get_partition_test_mask(
            *self._get_units_and_resistant_counts(self.labels), partition
        )
        return is_test

    def _get_units_and_resistant_counts(
        self, labels: LabelledSpectra
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each spectrum's patient, and its number of resistant labels."""
        resistant = np.bincount(labels.spectrum, labels.resistant)
        return self.metadata["unit"].to_numpy()[labels.rows], resistant[labels.rows]

    def _match_column(self, column: str, value: str | None) -> np.ndarray:
        return (self.metadata[column] == value).to_numpy() | (value is None)


def get_training_labels(splits: Mapping[int, TrainVal]) -> LabelledSpectra:
    """The labels that any replicate trains on. With folds, validation labels are among them."""
    first, *others = dict.fromkeys(splits.values())
    if not others:
        return first.train
    columns = {
        name: np.concatenate([getattr(first.train, name), getattr(first.val, name)])
        for name in ("spectrum", "drug", "resistant")
    }
    return replace(first.train, **columns).filter_labels(
        np.argsort(columns["spectrum"], kind="stable")
    )


def get_validation_labels(splits: Mapping[int, TrainVal]) -> tuple[LabelledSpectra, np.ndarray]:
    """Return the unique validation labels, and indices into them for all replicates' labels."""
    val_sets = [split.val for split in splits.values()]
    keys = np.concatenate([val.spectrum << 32 | val.drug << 1 | val.resistant for val in val_sets])
    keys, label_indices = np.unique(keys, return_inverse=True)
    columns = {"spectrum": keys >> 32, "drug": (keys & 0xFFFFFFFF) >> 1, "resistant": keys & 1 == 1}
    return replace(val_sets[0], **columns), label_indices
