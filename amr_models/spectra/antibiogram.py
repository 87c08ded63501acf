"""Resistance rates by species and drug, which are the baseline that every model must beat.

The recommender paper calls this its simulated expert (section 4.3).
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from amr_models.spectra.metrics import Spots
from amr_models.training.microaggregation import mask_resistant_counts
from data_prep.labels.species import match_species_key
from data_prep.spectra.dataset import LabelledSpectra
from data_prep.tables.reader import normalize_name


@dataclass(frozen=True)
class Antibiogram:
    counts: pd.DataFrame
    """`tested` and `resistant` isolates, indexed by species key and drug.

    For a pair with few isolates, `resistant` is the expected count, which need not be an integer.
    """

    @classmethod
    def from_labels(
        cls, train: LabelledSpectra, species: pd.Series, drugs: list[str]
    ) -> "Antibiogram":
        """`species` has an entry for each spectrum."""
        unique_results = train.filter_labels(Spots(train).rows)
        pairs = [
            get_species_keys(species)[unique_results.spectrum],
            np.array(drugs)[unique_results.drug],
        ]
        counts = (
            pd.Series(unique_results.resistant).groupby(pairs).agg(tested="size", resistant="sum")
        )
        counts["resistant"] = mask_resistant_counts(
            counts["tested"].to_numpy(), counts["resistant"].to_numpy(), counts.index.codes[1]
        )
        return cls(counts.rename_axis(["species", "drug"]))

    def __add__(self, other: "Antibiogram") -> "Antibiogram":
        return Antibiogram(self.counts.add(other.counts, fill_value=0))

    @property
    def species(self) -> set[str]:
        return set(self.counts.index.unique("species"))

    @property
    def has_species(self) -> bool:
        return bool(self.species - {""})

    def get_tested_counts(self, species: Iterable[str | None], drugs: Iterable[str]) -> np.ndarray:
        return self._get_pair_counts(species, drugs)["tested"].fillna(0).to_numpy(int)

    def predict_rates(self, species: Iterable[str | None], drugs: Iterable[str]) -> np.ndarray:
        """Return the training resistance rate for each species and drug.

        An untested pair falls back to the drug's rate, and then to the overall rate.
        """
        pair = self._get_pair_counts(species, drugs)
        drug = self.counts.groupby("drug").sum().reindex(pair.index.get_level_values(1))
        by_pair, by_drug, overall = (
            np.asarray(counts["resistant"] / counts["tested"], np.float32)
            for counts in (pair, drug, self.counts.sum())
        )
        return np.where(np.isnan(by_pair), np.where(np.isnan(by_drug), overall, by_drug), by_pair)

    def _get_pair_counts(self, species: Iterable[str | None], drugs: Iterable[str]) -> pd.DataFrame:
        keys = get_species_keys(species, self.species)
        return self.counts.reindex(pd.MultiIndex.from_arrays([keys, drugs]))


def get_species_keys(species: Iterable[str | None], known_keys: Collection[str] = ()) -> np.ndarray:
    """Normalise names by removing case and punctuation. An unknown species becomes "".

    An abbreviation of a key in `known_keys`, such as `pae`, becomes that key.
    """
    indices, names = pd.factorize(pd.Series(species))
    keys = [
        match_species_key(name, known_keys) if known_keys else normalize_name(name)
        for name in names
    ]
    return np.array([*keys, ""], object)[indices]


def get_species_indices(
    species: Iterable[str | None] | None, known_keys: Sequence[str], spectrum_count: int
) -> np.ndarray:
    """Return each spectrum's index in `known_keys`, or `len(known_keys)` for other species.

    With a single known key, a spectrum without a species gets that key.
    """
    if list(known_keys) == [""]:
        return np.zeros(spectrum_count, int)
    keys = get_species_keys(
        [None] * spectrum_count if species is None else species, set(known_keys)
    )
    if len(known_keys) == 1:
        keys[keys == ""] = known_keys[0]
    return pd.Index(known_keys).get_indexer(keys) % (len(known_keys) + 1)
