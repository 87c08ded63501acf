"""The classifiers for single species-drug pairs as a search task."""

from typing import override

import numpy as np

from amr_models.model_family import get_family
from amr_models.recommender.params import RecommenderParams
from amr_models.specialists.params import SpecialistParams
from amr_models.specialists.replicates import SpecialistReplicates
from amr_models.spectra.splits import Subset
from data_prep.errors import InputError
from search.spec.schema import Spec
from search.spec.space import Point
from search.tasks.family_task import FamilyTask
from search.tasks.spectra import GIGAFLOPS_PER_SECOND, SpectraTask


class BaselinesTask(FamilyTask, SpectraTask):
    """Classifiers are estimated at their default options, so that `plan` times each family once."""

    replicates_class = SpecialistReplicates

    @override
    def resolve_spec(self, spec: Spec) -> Spec:
        if None in spec.search_space.get_values("pair"):
            raise InputError("The baselines need space.pair: such as top200, or 'SPECIES + DRUG'.")
        return super().resolve_spec(spec)

    @override
    def estimate_network_cost(self, network: RecommenderParams) -> float:
        return self.estimate_epoch_gigaflops(network) / GIGAFLOPS_PER_SECOND

    @override
    def estimate_classifier_seconds(self, config: SpecialistParams) -> float:
        default_params = SpecialistParams(classifier=config.classifier)
        row_counts = np.full(self._split_count, self.sizes[Subset.from_params(vars(config))].train)
        feature_count = self.data.manifest.features
        return config.family.estimate_seconds(default_params, row_counts, feature_count).sum()

    @override
    def estimate_classifier_memory(self, config: SpecialistParams) -> float:
        row_count = self.sizes[Subset.from_params(vars(config))].train
        return config.family.estimate_memory_bytes(
            SpecialistParams(classifier=config.classifier),
            self._split_count * row_count,
            self.data.manifest.features,
            self.spec.replicates * row_count,
        )

    @override
    def shares_computation(self, params: Point) -> bool:
        return get_family(params["classifier"]).SHARES_COMPUTATION

    @property
    def _split_count(self) -> int:
        """Without folds, all replicates have the same training set."""
        return self.spec.replicates if self.spec.folds else 1
