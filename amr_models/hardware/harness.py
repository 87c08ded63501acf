"""Running each type of network on synthetic data, to measure and check it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, override

import numpy as np
import torch

from amr_models.hardware.devices import Network
from amr_models.hardware.synthetic_data import (
    ICU_FOLD_COUNT,
    VAL_SPECTRUM_COUNT,
    DataShape,
    generate_random_spectra,
    generate_random_windows,
)
from amr_models.icu.params import IcuParams
from amr_models.icu.stack import CHUNK_STEP_COUNT
from amr_models.icu.trainer import IcuTrainer
from amr_models.plugins import is_plugin
from amr_models.recommender.network import CHUNK_ROW_COUNT
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.spectrum_embedders import SPECTRUM_EMBEDDERS
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.training.acceleration import Acceleration
from amr_models.training.counting import ResourceCounter
from amr_models.training.dropout import DropoutRng

STEP_COUNT = 4


class FitMemory(NamedTuple):
    """Bytes for one fit."""

    persistent_bytes: int
    """The weights, the best weights and the optimiser state."""
    step_bytes: int
    """Peak additional memory of a training step."""
    validation_bytes: int = 0
    example_bytes: int = 0
    """The table of training labels, which fits on the same split share."""
    is_stacked: bool = False
    uses_parallel_streams: bool = False
    is_captured: bool = False


@dataclass(frozen=True)
class TrainingResult:
    """A network's predictions or weights, before and after a few steps."""

    before: np.ndarray
    after: np.ndarray
    note: str | None

    def compute_distance(self, reference: "TrainingResult") -> float:
        # The second term is for a network that these steps hardly change.
        change = np.linalg.norm(reference.after - reference.before)
        scale = change + 1e-3 * np.linalg.norm(reference.after) + np.finfo(np.float32).tiny
        return float(np.linalg.norm(self.after - reference.after) / scale)


@dataclass(frozen=True)
class Harness[Params](ABC):
    """One network, and the shape of the synthetic data that it runs on."""

    FITS_PER_SEED: ClassVar[int] = 1

    params: Params
    shape: DataShape

    @abstractmethod
    def measure_fit(self, on_cpu: bool) -> FitMemory: ...

    @abstractmethod
    def run_training(self, device: str, is_optimized: bool) -> TrainingResult:
        """Train two seeds for `STEP_COUNT` steps.

        `is_optimized` stacks, captures and accelerates the steps as a search does.
        """

    @abstractmethod
    def iter_training(self, device: str, seed_count: int) -> Iterator[int]:
        """Train indefinitely, and yield each iteration's steps per fit."""

    def is_stochastic(self) -> bool:
        """Whether the forward pass draws random numbers that depend on the device."""
        return False


class IcuHarness(Harness[IcuParams]):
    FITS_PER_SEED = ICU_FOLD_COUNT

    @override
    def measure_fit(self, on_cpu: bool) -> FitMemory:
        """The step is the same on every device, and always stacked."""
        params = self.params
        device = "cpu" if params.has_plain_modules else "meta"  # Plain modules may read values.
        trainer = self._create_trainer(16, device)
        replicates = trainer.create_replicates(params, [0])
        inputs = trainer.inputs[params.features]
        with ResourceCounter() as counter:
            stack = trainer.create_stack(replicates)
            rows = torch.zeros(
                CHUNK_STEP_COUNT, ICU_FOLD_COUNT, params.batch_size, device=device
            ).long()
            masks = inputs.new_ones(*rows.shape, inputs.shape[-1])
            stack.run_step(rows[0], masks[0], trainer.mdr[rows][0])
        persistent_bytes = sum(array.nbytes for array in replicates.get_state().values())
        return FitMemory(
            persistent_bytes // ICU_FOLD_COUNT,
            counter.peak_bytes // ICU_FOLD_COUNT,
            is_stacked=True,
            is_captured=True,
        )

    @override
    def run_training(self, device: str, is_optimized: bool) -> TrainingResult:
        trainer = self._create_trainer(STEP_COUNT * self.params.batch_size, device, is_optimized)
        replicates = trainer.create_replicates(self.params, [0, 1])
        before = replicates.arrays["weights"].copy()
        note = replicates.train_and_validate().note
        return TrainingResult(before, replicates.arrays["weights"], note)

    @override
    def iter_training(self, device: str, seed_count: int) -> Iterator[int]:
        trainer = self._create_trainer(64 * self.params.batch_size, device)
        replicates = trainer.create_replicates(self.params, range(seed_count))
        while True:
            replicates.train_and_validate()
            yield replicates.steps_per_epoch

    def _create_trainer(self, row_count: int, device: str, capture: bool = True) -> IcuTrainer:
        windows = generate_random_windows(row_count, self.shape)
        return IcuTrainer(windows, "roc_auc", device, capture)


class RecommenderHarness(Harness[RecommenderParams]):
    @override
    def measure_fit(self, on_cpu: bool) -> FitMemory:
        params = self.params
        if on_cpu:
            return self._count_memory(params, "cpu")
        try:
            return self._count_memory(params, "meta")
        except (RuntimeError, TypeError):  # What torch raises when a meta tensor's value is read.
            if not params.get_plugin_names() and params.spectrum_embedder in SPECTRUM_EMBEDDERS:
                raise
        cpu_memory = self._count_memory(params, "cpu")
        if is_plugin(params.embedder):
            return cpu_memory
        # The CPU encodes only a batch's drugs, and a GPU all of them.
        built_in_options = {"loss": "bce", "augmentation": "none"}
        drug_branch_params = params.model_copy(
            update={"spectrum_embedder": "mlp", "size": "Linear"} | built_in_options
        )
        return cpu_memory._replace(
            step_bytes=cpu_memory.step_bytes
            + self._count_memory(drug_branch_params, "meta").step_bytes
        )

    @override
    def run_training(self, device: str, is_optimized: bool) -> TrainingResult:
        params = self.params
        row_count = STEP_COUNT * params.batch_size
        row_count //= len(self.shape.drugs) if params.batching == "pairs" else 1
        trainer = self._create_trainer(row_count, device, stack=is_optimized, capture=is_optimized)
        replicates = trainer.create_replicates(params, [0, 1])
        if not is_optimized:
            replicates.max_acceleration = Acceleration.NONE

        def compute_logits() -> np.ndarray:
            x = trainer.get_device_spectra(params)
            return torch.stack([fit.network.score_all(x) for fit in replicates.fits]).cpu().numpy()

        before = compute_logits()
        replicates.train_steps(STEP_COUNT)
        return TrainingResult(before, compute_logits(), replicates.note)

    @override
    def iter_training(self, device: str, seed_count: int) -> Iterator[int]:
        row_count = min(4 * self.params.batch_size, self.shape.spectrum_count)
        trainer = self._create_trainer(row_count, device)
        replicates = trainer.create_replicates(self.params, range(seed_count))
        step_count = 1 if device == "cpu" else 32
        while True:
            replicates.train_steps(step_count)
            yield step_count

    @override
    def is_stochastic(self) -> bool:
        trainer = self._create_trainer(self.params.batch_size, "cpu")
        network = trainer.create_replicates(self.params, [0]).fits[0].network
        x = trainer.get_device_spectra(self.params)
        drugs = torch.zeros(len(x), 1, dtype=torch.long)
        first, second = (network(x, drugs, DropoutRng(seed, x.device)) for seed in (0, 1))
        return not torch.equal(first, second)

    def _create_trainer(self, row_count: int, device: str, **options: bool) -> RecommenderTrainer:
        spectra = generate_random_spectra(self.shape, row_count)
        return RecommenderTrainer(spectra, "micro_auc", device, **options)

    def _count_memory(self, params: RecommenderParams, device: str) -> FitMemory:
        shape = self.shape
        by_pairs = params.batching == "pairs"
        example_count = shape.label_count if by_pairs else shape.spectrum_count
        batch_size = min(params.batch_size, example_count)
        trainer = self._create_trainer(min(batch_size, shape.spectrum_count), device)
        spectra = trainer.get_device_spectra(params)
        with ResourceCounter() as setup:
            replicates = trainer.create_replicates(params, [0])
            (stack,) = replicates.update_stacks()
            (fit,) = replicates.fits
        table = fit.device_split.examples
        # As many distinct spectra and drugs as a batch can hold.
        stride = len(shape.drugs) + 1 if by_pairs else 1
        batch = (torch.arange(batch_size) * stride % table.count).to(device)
        with ResourceCounter() as step:
            stack.run_step(batch)
        with ResourceCounter() as validation:
            fit.network.embed_spectra(spectra, fit.device_split.val_rows)
        row_bytes = sum(column[0].nbytes for column in vars(table).values())
        return FitMemory(
            persistent_bytes=setup.allocated_bytes + step.allocated_bytes,
            step_bytes=step.peak_bytes - step.allocated_bytes,
            validation_bytes=validation.peak_bytes
            * min(CHUNK_ROW_COUNT, shape.spectrum_count)
            // VAL_SPECTRUM_COUNT,
            example_bytes=row_bytes * example_count,
            is_stacked=replicates.is_stacked,
            uses_parallel_streams=fit.network.small_kernels and not replicates.is_stacked,
            is_captured=replicates.is_captured,
        )


_HARNESSES: dict[type, type[Harness]] = {
    IcuParams: IcuHarness,
    RecommenderParams: RecommenderHarness,
}


def create_harness(params: Network, shape: DataShape) -> Harness:
    return _HARNESSES[type(params)](params, shape)
