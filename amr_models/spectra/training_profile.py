"""The summary of its training data that a model stores. It contains no identifying data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from amr_models.fingerprints import Fingerprints
from amr_models.metrics.calls import NO_THRESHOLDS, CallRules
from amr_models.metrics.thresholds import find_youden_threshold
from amr_models.serialization import Arrays, StoredModel
from amr_models.spectra.antibiogram import Antibiogram, get_species_indices
from amr_models.spectra.novelty import NoveltyDetector
from amr_models.spectra.splits import (
    SplitSource,
    TrainVal,
    get_training_labels,
    get_validation_labels,
)
from data_prep.spectra.dataset import Dataset

SAMPLE_ROW_COUNT = 2000


class TrainingDataset(NamedTuple):
    content_hash: str | None
    """None in models from release 0.2."""
    fingerprints: Fingerprints | None
    """None where a row could be guessed."""
    is_guessable: bool = False
    """An earlier release kept these fingerprints regardless. They are used, but never written."""


class Overlap(NamedTuple):
    """How a dataset's rows relate to those of a model's search."""

    trained: np.ndarray
    held_out: np.ndarray
    """In the search's dataset, but neither trained nor validated on."""
    is_certain: bool
    """False if the model has no fingerprints to match against this dataset."""


@dataclass(frozen=True)
class TrainingProfile:
    antibiogram: Antibiogram
    novelty: NoveltyDetector
    datasets: tuple[TrainingDataset, ...]
    """For a fine-tuned model, this includes the source model's datasets."""
    threshold: float = 0.5
    """One threshold for all pairs, before calibration. It is passed to plugin metrics."""
    rules: CallRules = field(default_factory=CallRules)

    @classmethod
    def from_splits(cls, pool: SplitSource, splits: Mapping[int, TrainVal]) -> "TrainingProfile":
        split = next(iter(splits.values()))
        x = pool.labels.intensities
        rng = np.random.default_rng(0)
        train, val = (
            x[rng.permutation(labels.rows)[:SAMPLE_ROW_COUNT]]
            for labels in (split.train, split.val)
        )
        species_count = len(np.unique(pool.labels.species[split.train.rows]))
        trained_rows = np.r_[split.train.rows, split.val.rows]
        return cls(
            Antibiogram.from_labels(
                get_training_labels(splits), pool.metadata["species"], pool.drugs
            ),
            NoveltyDetector.fit(train, val, species_count),
            (TrainingDataset(pool.content_hash, pool.get_fingerprints(trained_rows)),),
        )

    def with_threshold(
        self, splits: Mapping[int, TrainVal], probabilities: list[np.ndarray]
    ) -> "TrainingProfile":
        """Fit the threshold to each replicate's predictions for its own validation labels."""
        labels, label_indices = get_validation_labels(splits)
        mean_probabilities = np.bincount(
            label_indices, np.concatenate(probabilities)
        ) / np.bincount(label_indices)
        threshold = find_youden_threshold(mean_probabilities, labels.resistant)
        return replace(self, threshold=max(0.0, threshold))

    def merge_source(self, source_profile: "TrainingProfile") -> "TrainingProfile":
        """Return the profile of a model fine-tuned from one with `source_profile`."""
        antibiogram = source_profile.antibiogram + self.antibiogram
        return replace(
            self, antibiogram=antibiogram, datasets=source_profile.datasets + self.datasets
        )

    def get_rules(self, species: Iterable[str | None], drugs: Sequence[str]) -> dict[str, Any]:
        """The columns of `CallRules` for labels of these species and drugs."""
        known_keys = sorted(self.antibiogram.species)
        keys = np.array([*known_keys, "?"], object)[
            get_species_indices(species, known_keys, len(drugs))
        ]
        return self.rules.get_columns(keys, drugs)

    def get_rules_grid(
        self, species: Iterable[str | None], drugs: list[str]
    ) -> dict[str, np.ndarray]:
        """Return `get_rules` for each entry of `species` and each drug, as spectra × drugs."""
        species_indices, names = pd.factorize(
            pd.Series(species, dtype=object), use_na_sentinel=False
        )
        rules = self.get_rules(np.repeat(names, len(drugs)), drugs * len(names))
        column_names = "slope", "intercept", *NO_THRESHOLDS
        return {
            name: rules[name].reshape(len(names), len(drugs))[species_indices]
            for name in column_names
        }

    def find_overlap(self, data: Dataset, rows: np.ndarray, x: np.ndarray) -> Overlap:
        """Match `rows` of `data`, whose features are `x`, by value rather than by id."""
        is_trained, is_held_out = np.zeros((2, len(rows)), bool)
        is_certain = True
        for content_hash, fingerprints, _ in self.datasets:
            is_same_dataset = content_hash == data.manifest.content_hash
            if fingerprints:
                matches = fingerprints.match_rows(x)
                is_trained |= matches[0]
                is_held_out |= matches[1]
            elif is_same_dataset:
                is_trained |= data.spectra["split"].to_numpy()[rows] != "test"
                is_held_out[:] = True
            else:
                is_certain = False
        return Overlap(is_trained, is_held_out & ~is_trained, is_certain)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Arrays]]:
        """Return the profile's manifest fields and array files."""
        counts = self.antibiogram.counts
        fields = {
            "threshold": self.threshold,
            "limit": self.novelty.limit,
            "names": [level.tolist() for level in counts.index.levels],
            "datasets": [
                {
                    "content_hash": dataset.content_hash,
                    "has_fingerprints": dataset.fingerprints is not None,
                    "is_guessable": dataset.is_guessable,
                }
                for dataset in self.datasets
            ],
        }
        arrays = {
            "centre": self.novelty.centre,
            "components": self.novelty.components,
            "counts": np.c_[*counts.index.codes, counts].copy("C"),
        }
        return fields, {"profile": arrays} | {
            f"fingerprints-{index}": dataset.fingerprints.to_arrays()
            for index, dataset in enumerate(self.datasets)
            if dataset.fingerprints
        }

    @classmethod
    def from_stored(cls, model: StoredModel) -> "TrainingProfile":
        fields = model.fields["profile"]
        arrays = model.read_arrays("profile")
        counts = arrays["counts"]
        index = pd.MultiIndex(fields["names"], counts.T[:2].astype(int), names=["species", "drug"])
        datasets = tuple(
            TrainingDataset(
                dataset["content_hash"],
                Fingerprints(**model.read_arrays(f"fingerprints-{dataset_index}"))
                if dataset["has_fingerprints"]
                else None,
                dataset.get("is_guessable", False),
            )
            for dataset_index, dataset in enumerate(fields["datasets"])
        )
        return cls(
            Antibiogram(pd.DataFrame(counts[:, 2:], index, ["tested", "resistant"])),
            NoveltyDetector(arrays["centre"], arrays["components"], fields["limit"]),
            datasets,
            fields["threshold"],
            CallRules.from_dict(model.fields),
        )
