"""A classifier for each species-drug pair, as one model."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self, override

import numpy as np

from amr_models.families.params import FamilyParams
from amr_models.metrics.thresholds import logit
from amr_models.plugins import Code
from amr_models.serialization import Arrays, StoredModel
from amr_models.specialists.classifiers.base import FittedClassifier
from amr_models.specialists.classifiers.plugin import get_pickled_plugins
from amr_models.spectra.antibiogram import get_species_indices
from amr_models.spectra.ensemble import Species, SpectraEnsemble
from amr_models.spectra.transform import Transform
from amr_models.training.microaggregation import mask_resistant_counts
from data_prep.spectra.dataset import LabelledSpectra

MIN_CLASS_LABEL_COUNT = 5
"""A pair with fewer training labels of either class is predicted by its resistance rate."""
PRIOR_LABEL_COUNT = 1
"""Pseudo-labels that shrink a pair's rate towards its drug's, so that it is never 0 or 1."""


class PairFit(NamedTuple):
    columns: np.ndarray
    """The features that the classifier takes."""
    classifier: FittedClassifier


class PairFits(NamedTuple):
    """The fits of one replicate, keyed by species and drug indices."""

    rates: np.ndarray
    """The logit of the rate of resistance: species × drugs, with a last row for other species."""
    fitted: dict[int, dict[int, PairFit]]
    """By species, and then by drug."""

    def logits(self, x: np.ndarray, species: np.ndarray) -> np.ndarray:
        logits = self.rates[species]
        for species_index, by_drug in self.fitted.items():
            if len(rows := np.flatnonzero(species == species_index)):
                species_x = x[rows]
                for drug, (columns, classifier) in by_drug.items():
                    logits[rows, drug] = classifier.logits(species_x[:, columns])
        return logits

    def to_arrays(self) -> Arrays:
        return {"rates": self.rates} | {
            f"{species_index}/{drug}/{name}": array
            for species_index, by_drug in self.fitted.items()
            for drug, (columns, classifier) in by_drug.items()
            for name, array in (classifier.to_arrays() | {"columns": columns.astype("i4")}).items()
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, params: FamilyParams, code: Code) -> "PairFits":
        by_pair: dict[tuple[int, int], Arrays] = defaultdict(dict)
        for path in arrays.keys() - {"rates"}:
            species_index, drug, name = path.split("/")
            by_pair[int(species_index), int(drug)][name] = arrays[path]
        family = params.family
        fitted: dict[int, dict[int, PairFit]] = defaultdict(dict)
        for pair, pair_arrays in by_pair.items():
            fitted[pair[0]][pair[1]] = PairFit(
                pair_arrays.pop("columns"), family.restore(pair_arrays, params, code)
            )
        return cls(arrays["rates"], fitted)


class PairCounts(NamedTuple):
    """Labels by species and drug, with an empty last row for other species."""

    tested: np.ndarray
    resistant: np.ndarray

    @classmethod
    def from_labels(
        cls, labels: LabelledSpectra, species: np.ndarray, drug_count: int
    ) -> "PairCounts":
        """Count `labels` by pair. `species` has each spectrum's species index."""
        pair_indices = species[labels.spectrum] * drug_count + labels.drug
        pair_count = (species.max() + 2) * drug_count
        sums = (
            np.bincount(pair_indices, weights, pair_count) for weights in (None, labels.resistant)
        )
        return cls(*(counts.reshape(-1, drug_count) for counts in sums))

    @property
    def minority_counts(self) -> np.ndarray:
        return np.minimum(self.resistant, self.tested - self.resistant)

    @property
    def is_trainable(self) -> np.ndarray:
        return self.minority_counts >= MIN_CLASS_LABEL_COUNT

    def compute_rate_logits(self) -> np.ndarray:
        drug_index = np.indices(self.tested.shape)[1]
        flat_counts = self.tested.ravel(), self.resistant.ravel(), drug_index.ravel()
        resistant = mask_resistant_counts(*flat_counts).reshape(self.tested.shape)
        by_drug = (resistant.sum(0) + 0.5) / (self.tested.sum(0) + 1)
        rate = (resistant + PRIOR_LABEL_COUNT * by_drug) / (self.tested + PRIOR_LABEL_COUNT)
        return logit(rate).astype(np.float32)


@dataclass(frozen=True, eq=False)
class PairModels(SpectraEnsemble):
    KIND = "pairs"

    params: FamilyParams
    species: list[str]
    """The species keys, in index order."""
    code: Code

    @classmethod
    @override
    def restore(cls, stored: StoredModel, trust_code: bool) -> Self:
        fields = stored.fields
        params = FamilyParams(**stored.fields["params"])
        return cls(*cls._read(stored), params, fields["species"], fields["code"])

    @override
    def get_plugin_names(self) -> list[str]:
        return get_pickled_plugins(self.params.classifier, self.weights.values())

    def save(self, output_directory: str | Path) -> None:
        self._write(output_directory, {}, species=self.species)

    @property
    @override
    def needs_species(self) -> bool:
        return len(self.species) > 1

    @override
    def logits(self, intensities: np.ndarray, species: Species = None) -> np.ndarray:
        x = Transform.from_params(self.params)(intensities)
        species_indices = get_species_indices(species, self.species, len(x))
        return np.stack([replicate.logits(x, species_indices) for replicate in self._replicates])

    @cached_property
    def _replicates(self) -> list[PairFits]:
        return [
            PairFits.from_arrays(arrays, self.params, self.code) for arrays in self.weights.values()
        ]
