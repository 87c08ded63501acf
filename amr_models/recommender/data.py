"""The spectra available to training. The test split is included only with partitions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from amr_models.plugins import Code
from amr_models.recommender.params import RecommenderParams
from amr_models.spectra.ensemble import SpectraProvenance
from amr_models.spectra.splits import SplitSource, Subset, TrainVal, get_training_labels
from data_prep.spectra.dataset import Dataset

if TYPE_CHECKING:
    from amr_models.recommender.model import Model

UNTRAINED_PROFILE: Any = None
"""The profile of a model that has yet to be trained."""


@dataclass(frozen=True)
class SpectraData:
    pool: SplitSource
    provenance: SpectraProvenance
    code: Code = field(default_factory=dict)
    source: "Model | None" = None
    """The model that `start: source` fine-tunes."""

    @classmethod
    def load(
        cls, data: Dataset, folds: int | None = None, partitioned: bool = False
    ) -> "SpectraData":
        return cls(
            SplitSource.from_dataset(data, folds, include_test=partitioned),
            SpectraProvenance.from_dataset(data),
        )

    @cached_property
    def split(self) -> TrainVal:
        """The dataset's predefined training and validation splits."""
        return self.pool.create_splits(Subset(), [0])[0]

    def build_provenance(self, splits: Mapping[int, TrainVal]) -> SpectraProvenance:
        drugs = [self.pool.drugs[drug] for drug in np.unique(get_training_labels(splits).drug)]
        return replace(self.provenance, trained_drugs=drugs, reference_drugs=drugs)

    def create_initial_model(
        self, params: RecommenderParams, splits: Mapping[int, TrainVal]
    ) -> "Model":
        """The model before training. It has weights and a profile only if it is the source."""
        from amr_models.recommender.drug_features import compute_drug_features
        from amr_models.recommender.model import Model

        data_provenance = self.build_provenance(splits)
        if params.start == "scratch":
            features = compute_drug_features(
                params, data_provenance.drugs, data_provenance.reference_drugs, self.code
            )
            return Model(data_provenance, {}, UNTRAINED_PROFILE, params, features, self.code)
        assert self.source
        source = self.source.with_drugs(data_provenance.drugs, data_provenance.trained_drugs)
        source_provenance = source.provenance
        provenance = replace(
            source_provenance,
            intermediate=data_provenance.intermediate or source_provenance.intermediate,
            breakpoints=data_provenance.breakpoints or source_provenance.breakpoints,
            simulated=data_provenance.simulated or source_provenance.simulated,
            trained_drugs=[
                *dict.fromkeys(data_provenance.trained_drugs + source_provenance.trained_drugs)
            ],
        )
        return replace(source, provenance=provenance, params=params)
