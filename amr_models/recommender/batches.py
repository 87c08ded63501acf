"""Training examples on the device, and the schedule of batches and checks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from amr_models.recommender.params import RecommenderParams
from amr_models.training.runtime import to_device
from data_prep.spectra.dataset import LabelledSpectra

WARM_UP_STEPS = 250
CHECKS_PER_EPOCH = 10
MIN_INTERVAL = {"pairs": 50, "spectra": 10}


@dataclass(frozen=True, eq=False)
class Examples:
    """Each row is a spectrum with one label (`pairs`), or with all of them (`spectra`).

    Rows are padded with labels of zero weight, and a last row of zero weight fills short batches.
    """

    spectrum: Tensor
    drugs: Tensor
    targets: Tensor
    weights: Tensor

    @property
    def count(self) -> int:
        return len(self.spectrum) - 1

    @classmethod
    def from_labels(cls, train: LabelledSpectra, batching: str, device: torch.device) -> "Examples":
        labels = np.arange(len(train.drug))
        first_labels = (
            labels if batching == "pairs" else np.unique(train.spectrum, return_index=True)[1]
        )
        sizes = np.r_[np.diff(first_labels, append=len(labels)), 0]
        first_labels = np.r_[first_labels, 0]
        slots = np.arange(sizes.max())
        valid_mask = slots < sizes[:, None]
        label_indices = first_labels[:, None] + slots * valid_mask
        return cls(
            to_device(train.spectrum[first_labels], device),
            to_device(train.drug[label_indices], device),
            to_device(train.resistant[label_indices].astype(np.float32), device),
            to_device(valid_mask.astype(np.float32), device),
        )

    @classmethod
    def concatenate_tables(cls, parts: Sequence["Examples"]) -> tuple["Examples", list[int]]:
        """Concatenate the distinct `parts`. Also return the row offset of each part."""
        distinct = list(dict.fromkeys(parts))
        if len(distinct) == 1:
            return parts[0], [0] * len(parts)
        width = max(part.drugs.shape[1] for part in distinct)

        def pad_and_concatenate(tables: Iterable[Tensor]) -> Tensor:
            return torch.cat([F.pad(table, (0, width - table.shape[1])) for table in tables])

        starts = np.cumsum([0, *(len(part.spectrum) for part in distinct)]).tolist()
        combined = cls(
            torch.cat([part.spectrum for part in distinct]),
            pad_and_concatenate(part.drugs for part in distinct),
            pad_and_concatenate(part.targets for part in distinct),
            pad_and_concatenate(part.weights for part in distinct),
        )
        return combined, [starts[distinct.index(part)] for part in parts]


@dataclass(frozen=True)
class Schedule:
    """The paper's schedule: 250 warm-up steps, and validation every tenth of an epoch.

    On small datasets a tenth of an epoch is one or two steps, and early stopping would end a fit
    before it improved. So validations are at least `MIN_INTERVAL` steps apart, unless `total_steps`
    is under ten such intervals or `checks_per_epoch` is set. Warm-up takes at most a fifth of
    `total_steps`.
    """

    example_count: int
    batch_size: int
    steps_per_epoch: int
    total_steps: int
    warm_up_steps: int
    validation_interval: int

    @classmethod
    def from_params(cls, example_count: int, params: RecommenderParams) -> "Schedule":
        steps_per_epoch = math.ceil(example_count / params.batch_size)
        total_steps = steps_per_epoch * params.max_epochs
        interval = max(
            math.ceil(steps_per_epoch / CHECKS_PER_EPOCH),
            min(MIN_INTERVAL[params.batching], total_steps // 10),
        )
        if params.checks_per_epoch:
            interval = math.ceil(steps_per_epoch / params.checks_per_epoch)
        warm_up_steps = max(1, min(WARM_UP_STEPS, total_steps // 5))
        return cls(
            example_count,
            min(params.batch_size, example_count),
            steps_per_epoch,
            total_steps,
            warm_up_steps,
            interval,
        )

    def get_batches(self, seed: int, start: int, stop: int) -> np.ndarray:
        """Row indices of `Examples` for steps `start` to `stop`, shuffled by `seed` and epoch."""
        first_epoch = start // self.steps_per_epoch
        last_epoch = (stop - 1) // self.steps_per_epoch
        order = np.full(
            (last_epoch - first_epoch + 1, self.steps_per_epoch * self.batch_size),
            self.example_count,
        )
        for epoch, row in enumerate(order, first_epoch):
            row[: self.example_count] = _get_permutation(self.example_count, seed, epoch)
        return order.reshape(-1, self.batch_size)[start - first_epoch * self.steps_per_epoch :][
            : stop - start
        ]


@lru_cache(32)
def _get_permutation(example_count: int, seed: int, epoch: int) -> np.ndarray:
    """Cached, because shuffling takes as long as dozens of steps on a GPU."""
    return np.random.default_rng([seed, epoch]).permutation(example_count).astype(np.int32)
