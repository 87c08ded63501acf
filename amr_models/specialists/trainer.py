"""Training any model family on any kind of data. Classifiers finish at their first check."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from amr_models.specialists.params import ClassifierParams
from amr_models.training.protocol import Diverged, Replicates, TrainingState, ValidationResult


class ClassifierReplicates[Split](ABC):
    """One fit for each split. `networks` is the network trainer, which holds data and metric."""

    def __init__(self, networks: Any, params: Any, seeds: Sequence[int], threads: int) -> None:
        self.networks = networks
        self.training_data = networks.training_data
        self.params = params
        self.threads = threads
        self.splits = self.get_splits(seeds)
        self._fits: dict[int, Any] = {}
        self._logits: list[np.ndarray] = []

    @abstractmethod
    def get_splits(self, seeds: Sequence[int]) -> Mapping[int, Split]:
        """Return each replicate's split, keyed by the seed of its fit."""

    @abstractmethod
    def fit(self, seed: int, split: Split) -> tuple[Any, np.ndarray]:
        """Return a fit that has `to_arrays`, and its logit for each validation label."""

    @abstractmethod
    def compute_score(self, split: Split, val_logits: np.ndarray) -> float: ...

    @abstractmethod
    def save(self, output_directory: Path) -> None: ...

    def train_and_validate(self) -> ValidationResult:
        with threadpool_limits(self.threads):
            results = {seed: self.fit(seed, split) for seed, split in self.splits.items()}
        self._fits = {seed: fit for seed, (fit, _) in results.items()}
        self._logits = [logits for _, logits in results.values()]
        if not all(np.isfinite(logits).all() for logits in self._logits):
            raise Diverged("The classifier's validation logits are NaN or infinite.")
        scores = list(map(self.compute_score, self.splits.values(), self._logits))
        return ValidationResult(scores, scores, float("nan"), len(scores), finished=True)

    def get_val_logits(self) -> list[np.ndarray]:
        return self._logits

    def get_state(self) -> TrainingState:
        return {}

    def load_state(self, state: TrainingState) -> None:  # noqa: B027
        """These fits finish at their first check, so a checkpoint holds nothing."""

    def time_one_check(self) -> tuple[float, int]:
        start_time = time.perf_counter()
        self.train_and_validate()
        return time.perf_counter() - start_time, 1


@dataclass(frozen=True)
class FamilyTrainer:
    networks: Any
    """The `RecommenderTrainer` or `IcuTrainer`."""
    replicates_class: type[ClassifierReplicates]
    threads: int

    def create_replicates(self, params: ClassifierParams, seeds: Sequence[int]) -> Replicates:
        if network := params.get_network():
            from amr_models.training.runtime import dedicate_process  # Imports torch.

            dedicate_process(self.threads)
            return self.networks.create_replicates(network, seeds)
        return self.replicates_class(self.networks, params, seeds, self.threads)
