"""The base class of the tasks whose `classifier` parameter names a model family."""

from abc import ABC, abstractmethod
from importlib.util import find_spec
from typing import Any, ClassVar, override

from amr_models.metrics.registry import Metric
from amr_models.model_family import get_family
from amr_models.specialists.trainer import ClassifierReplicates, FamilyTrainer
from data_prep.errors import InputError
from search.spec.schema import Spec
from search.spec.space import Point
from search.tasks.base import Task, Trainer


class FamilyTask(Task, ABC):
    """Adds classifiers to the next base class, which loads the data and trains the networks."""

    replicates_class: ClassVar[type[ClassifierReplicates]]

    @override
    def resolve_spec(self, spec: Spec) -> Spec:
        """Raise `InputError` if the optional library of a family in the space is not installed."""
        for family in map(get_family, spec.search_space.get_values("classifier")):
            if family.EXTRA and find_spec(family.LIBRARY) is None:
                raise InputError(
                    f"{family.LIBRARY} is not installed: pip install 'amr-search[{family.EXTRA}]'"
                )
        return spec

    @classmethod
    @override
    def create_trainer(cls, training: Any, metric: Metric, device: str, threads: int) -> Trainer:
        networks = super().create_trainer(training, metric, device, threads)
        return FamilyTrainer(networks, cls.replicates_class, threads)

    @override
    def estimate_cost(self, params: Point) -> float:
        config = self.spec.create_configuration(params)
        if network := config.get_network():
            return config.family.RELATIVE_COST * self.estimate_network_cost(network)
        return self.estimate_classifier_seconds(config)

    @override
    def measure_memory(self, params: Point, device: str) -> float:
        config = self.spec.create_configuration(params)
        if network := config.get_network():
            return self.estimate_network_memory(network, device)
        return self.estimate_classifier_memory(config)

    @abstractmethod
    def estimate_network_cost(self, network: Any) -> float:
        """Estimate the cost of the MLP or the LSTM with the parameters `network`."""

    @abstractmethod
    def estimate_classifier_seconds(self, config: Any) -> float: ...

    @abstractmethod
    def estimate_classifier_memory(self, config: Any) -> float: ...
