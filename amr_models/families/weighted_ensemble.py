"""An ensemble of different trials' models: a weighted mean of their probabilities."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self, override

import numpy as np

from amr_models.families.selection import select_ensemble
from amr_models.families.trainer import encode_species
from amr_models.metrics.registry import Metric
from amr_models.metrics.selection import Candidates, compute_weighted_logits
from amr_models.metrics.thresholds import sigmoid
from amr_models.recommender.data import SpectraData
from amr_models.serialization import StoredModel, write_model
from amr_models.spectra.antibiogram import get_species_indices
from amr_models.spectra.ensemble import Species, SpectraEnsemble, SpectraProvenance
from amr_models.spectra.params import SubsetParams
from amr_models.spectra.splits import Subset, TrainVal, get_validation_labels
from amr_models.spectra.training_profile import TrainingProfile


@dataclass(frozen=True, eq=False)
class WeightedEnsemble(SpectraEnsemble):
    """The replicate for a seed is the weighted mean of the members' replicates for that seed."""

    KIND = "ensemble"

    params: SubsetParams
    parts: list[SpectraEnsemble]
    species: list[str]
    member_weights: np.ndarray
    """Species × drugs × members, with a last row for other species."""

    @classmethod
    @override
    def restore(cls, stored: StoredModel, trust_code: bool) -> Self:
        fields = stored.fields
        return cls(
            SpectraProvenance(**fields["data"]),
            {seed: {} for seed in fields["seeds"]},
            TrainingProfile.from_stored(stored),
            SubsetParams(**fields["params"]),
            [cls.from_stored(part, trust_code) for part in stored.iter_parts()],
            fields["species"],
            stored.read_arrays("shares")["shares"],
        )

    @property
    @override
    def needs_species(self) -> bool:
        return any(part.needs_species for part in self.parts)

    @override
    def logits(self, intensities: np.ndarray, species: Species = None) -> np.ndarray:
        weights = self.member_weights[get_species_indices(species, self.species, len(intensities))]
        # A fine-tuned member outputs its source model's extra drugs after the dataset's.
        member_logits = (
            member.logits(intensities, species)[..., : weights.shape[1]] for member in self.parts
        )
        return compute_weighted_logits(member_logits, np.moveaxis(weights, -1, 0))


def write_weighted_ensemble(
    output_directory: Path,
    training_data: SpectraData,
    subset: Subset,
    splits: Mapping[int, TrainVal],
    metric: Metric,
    candidates: Candidates,
) -> np.ndarray:
    """Select an ensemble from trials, write it, and return its validation logits."""
    pool = training_data.pool
    labels, label_indices = get_validation_labels(splits)
    candidate_logits = candidates.compute_logits(label_indices)
    species_names, species = encode_species(pool)
    units = pool.metadata["unit"].to_numpy()
    members, weights = select_ensemble(
        sigmoid(candidate_logits), labels, units, species, len(pool.drugs), metric
    )
    label_weights = weights[species[labels.spectrum], labels.drug]
    logits = compute_weighted_logits(candidate_logits[members], label_weights.T)[label_indices]

    with candidates.open_members(members) as models:
        parts = list(models.values())
        # A fine-tuned member's profile lists the most datasets, and covers all members'.
        profile_source = max(parts, key=lambda part: len(part.fields["profile"]["datasets"]))
        profile = TrainingProfile.from_stored(profile_source).with_threshold(
            splits, [sigmoid(logits)]
        )
        profile_fields, files = profile.to_stored()
        simulated = any(part.fields["data"]["simulated"] for part in parts)
        fields = {
            "params": SubsetParams(**subset._asdict()).model_dump(exclude_none=True),
            "seeds": list(splits),
            "data": asdict(replace(training_data.build_provenance(splits), simulated=simulated)),
            "profile": profile_fields,
            "species": species_names,
            "trials": dict(zip(models, weights[-1, 0].tolist(), strict=True)),
        }
        files |= {"shares": {"shares": weights}}
        write_model(output_directory, WeightedEnsemble.KIND, fields, files, parts=parts)
    return logits
