"""Creating replicates of recommender configurations for one dataset and one device.

Classifiers share its splits and transformed features, so only starting a network imports torch.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from amr_models.metrics.registry import Metric
from amr_models.metrics.thresholds import sigmoid
from amr_models.recommender.data import SpectraData
from amr_models.recommender.params import RecommenderParams
from amr_models.spectra.splits import Subset, TrainVal
from amr_models.spectra.training_profile import TrainingProfile
from amr_models.spectra.transform import Transform, TransformCache

if TYPE_CHECKING:
    import torch

    from amr_models.recommender.replicates import RecommenderReplicates


class RecommenderTrainer:
    """Holds the data shared by all trials of one process.

    `stack` enables batching seeds with `torch.vmap` where the network supports it. It defaults to
    true on a GPU only: on the CPU it is no faster, and rounding would depend on the other seeds in
    the stack. `capture` enables CUDA graphs on a GPU.
    """

    def __init__(
        self,
        training_data: SpectraData,
        metric: str | Metric,
        device: str = "cpu",
        stack: bool | None = None,
        capture: bool = True,
    ) -> None:
        self.training_data = training_data
        self.metric = metric
        self.device = device
        self._stack = device != "cpu" if stack is None else stack
        self._capture = capture
        self._cached_splits: tuple[object, dict[int, TrainVal]] = None, {}
        self._cached_profile: tuple[object, TrainingProfile] | None = None
        self.transformed = TransformCache(training_data.pool.labels.intensities)
        self._device_spectra: dict[Transform, torch.Tensor] = {}

    def get_device_spectra(self, params: RecommenderParams) -> "torch.Tensor":
        """Return the spectra transformed for `params`. The latest tensor is cached on the
        device."""
        from amr_models.training.runtime import to_device

        if (transform := Transform.from_params(params)) not in self._device_spectra:
            self._device_spectra.clear()
            self._device_spectra[transform] = to_device(self.transformed(transform), self.device)
        return self._device_spectra[transform]

    def create_replicates(
        self, params: RecommenderParams, seeds: Sequence[int]
    ) -> "RecommenderReplicates":
        from amr_models.recommender.fit import DeviceSplit
        from amr_models.recommender.replicates import RecommenderReplicates

        splits = self.get_splits(Subset.from_params(vars(params)), seeds)
        device_splits = {
            split: DeviceSplit(self.get_device_spectra(params), split, params.batching, self.metric)
            for split in set(splits.values())
        }
        return RecommenderReplicates(
            self.training_data.create_initial_model(params, splits),
            {seed: device_splits[split] for seed, split in splits.items()},
            partial(self.build_profile, splits),
            self._stack,
            self._capture,
        )

    def get_splits(self, subset: Subset, seeds: Sequence[int]) -> dict[int, TrainVal]:
        """Return splits by seed. The latest are cached, so the next trial reuses derived data."""
        if self._cached_splits[0] != (key := (subset, [*seeds])):
            self._cached_splits = key, self.training_data.pool.create_splits(subset, seeds)
        return self._cached_splits[1]

    def build_profile(
        self, splits: Mapping[int, TrainVal], val_logits: list[np.ndarray]
    ) -> TrainingProfile:
        if self._cached_profile is None or self._cached_profile[0] is not splits:
            self._cached_profile = (
                splits,
                TrainingProfile.from_splits(self.training_data.pool, splits),
            )
        return self._cached_profile[1].with_threshold(splits, [*map(sigmoid, val_logits)])
