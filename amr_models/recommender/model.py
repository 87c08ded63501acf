"""A trained recommender, stored as safetensors and JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self, override

import numpy as np
from torch import Tensor

from amr_models.plugins import Code
from amr_models.recommender.drug_features import compute_drug_features, uses_structures
from amr_models.recommender.network import Recommender
from amr_models.recommender.params import BRANCHES, RecommenderParams
from amr_models.serialization import Arrays, StoredModel
from amr_models.spectra.ensemble import Species, SpectraEnsemble
from amr_models.spectra.transform import Transform
from amr_models.training.runtime import to_device
from data_prep.drugs.features import Structures


@dataclass(frozen=True, eq=False)
class Model(SpectraEnsemble):
    KIND = "recommender"

    params: RecommenderParams
    drug_features: np.ndarray
    """Stored, because RDKit's drawings change between its releases."""
    code: Code
    """Source code of plugin classes, by file name."""

    @classmethod
    @override
    def restore(cls, stored: StoredModel, trust_code: bool) -> Self:
        params = RecommenderParams(**stored.fields["params"])
        features = stored.read_arrays("drugs")["features"]
        return cls(*cls._read(stored), params, features, stored.fields["code"])

    @override
    def get_plugin_names(self) -> list[str]:
        return self.params.get_plugin_names(*BRANCHES)

    def save(self, out: str | Path) -> None:
        """Write the model.

        Args:
            out: the output directory.
        """
        self._write(out, {"drugs": {"features": self.drug_features}})

    @override
    def logits(self, intensities: np.ndarray, species: Species = None) -> np.ndarray:
        """Return uncalibrated logits, as replicates × spectra × drugs.

        Args:
            intensities: Spectra preprocessed with the model's recipe, one per row.
            species: The species name of each spectrum. This model ignores it.
        """
        x = self._prepare_inputs(intensities)
        return np.stack([network.score_all(x).numpy() for network in self._networks])

    def embeddings(self, intensities: np.ndarray) -> np.ndarray:
        """Return the first replicate's embeddings.

        Replicates have different embedding spaces, so they are not averaged.

        Args:
            intensities: Preprocessed spectra, one per row.
        """
        return self._networks[0].embed_spectra(self._prepare_inputs(intensities)).numpy()

    def with_drugs(self, drugs: Structures, to_learn: Sequence[str] = ()) -> "Model":
        """Return a copy with rows for `drugs` first. Existing drugs and structures are retained.

        Args:
            drugs: SMILES by drug name.
            to_learn: Drugs to train. If the embedder uses no structures, the weights of each new
                one are initialised to the mean of the others.
        """
        old_provenance = self.provenance
        params = self.params
        all_drugs = {
            **drugs,
            **{
                name: smiles
                for name, smiles in old_provenance.drugs.items()
                if smiles or name not in drugs
            },
        }
        reference_drugs = old_provenance.reference_drugs
        if not uses_structures(params):
            reference_drugs = [*dict.fromkeys([*reference_drugs, *to_learn])]
        features = compute_drug_features(params, all_drugs, reference_drugs, self.code).copy()
        if params.embedder == "image":
            features[[list(all_drugs).index(name) for name in old_provenance.drugs]] = (
                self.drug_features
            )
        shapes = self.network(0, features).state_dict()
        weights = {
            seed: {
                name: _pad_with_mean(array, shapes[name].shape) for name, array in arrays.items()
            }
            for seed, arrays in self.weights.items()
        }
        provenance = replace(old_provenance, drugs=all_drugs, reference_drugs=reference_drugs)
        return replace(self, provenance=provenance, weights=weights, drug_features=features)

    def network(self, seed: int, drug_features: np.ndarray | None = None) -> Recommender:
        """Create a network of this architecture, with newly initialised weights.

        Args:
            seed: Seed for weight initialisation.
            drug_features: One row per drug. Defaults to the model's.
        """
        drugs = self.drug_features if drug_features is None else drug_features
        feature_count = Transform.from_params(self.params).get_output_width(
            self.provenance.features
        )
        return Recommender(self.params, feature_count, drugs, seed, self.code)

    def _prepare_inputs(self, intensities: np.ndarray) -> Tensor:
        return to_device(
            Transform.from_params(self.params)(np.asarray(intensities, np.float32)), "cpu"
        )

    @cached_property
    def _networks(self) -> list[Recommender]:
        networks = [self.network(seed) for seed in self.weights]
        for network, arrays in zip(networks, self.weights.values(), strict=True):
            network.load_state_dict(as_tensors(arrays), assign=True)
        return networks


def as_tensors(arrays: Arrays) -> dict:
    return {name: to_device(array, "cpu") for name, array in arrays.items()}


def _pad_with_mean(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    padding = [
        (0, new_size - old_size) for old_size, new_size in zip(array.shape, shape, strict=True)
    ]
    return array if array.shape == tuple(shape) else np.pad(array, padding, "mean")
