"""One recommender configuration's fits, trained from one validation check to the next."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from statistics import fmean

import numpy as np

from amr_models.recommender.fit import DeviceSplit, Fit
from amr_models.recommender.kernel_check import find_kernel_failure
from amr_models.recommender.model import Model
from amr_models.recommender.stack import Stack, get_stack_key
from amr_models.spectra.training_profile import TrainingProfile
from amr_models.training.acceleration import (
    DEFAULT_ACCELERATION,
    Acceleration,
    accelerate,
    get_supported_acceleration,
)
from amr_models.training.cuda_graph import Stream, open_stream, run_steps
from amr_models.training.protocol import TrainingState, ValidationResult

MAX_STREAMS = 8
TIMING_SECONDS = 0.3


class RecommenderReplicates:
    """A configuration's replicates. Each has its own random state, and stops independently."""

    def __init__(
        self,
        initial_model: Model,
        splits: Mapping[int, DeviceSplit],
        build_profile: Callable[[list[np.ndarray]], TrainingProfile],
        stack: bool,
        capture: bool,
    ) -> None:
        """`splits` is keyed by seed. `build_profile` takes each fit's validation logits."""
        self.initial_model = initial_model
        self._build_profile = build_profile
        self.fits = [Fit(split, initial_model, seed) for seed, split in splits.items()]
        network = self.fits[0].network
        device = self.fits[0].rng.device
        # A plugin loss or augmentation may be incompatible with stacking or CUDA graphs.
        is_built_in = not initial_model.params.get_plugin_names()
        self.is_stacked = stack and network.stackable and is_built_in
        self.is_captured = capture and network.capturable and is_built_in
        self.max_acceleration = DEFAULT_ACCELERATION if is_built_in else Acceleration.NONE
        """It can be changed before the first step. Validation is never accelerated."""
        self._kernel_failure: str | None = None
        overlaps = network.small_kernels and not self.is_stacked and device.type != "cpu"
        self.streams = [
            open_stream(device, index, self.is_captured)
            for index in range(min(len(self.fits), MAX_STREAMS) if overlaps else 1)
        ]
        self._stacks: dict[tuple[Fit, ...], Stack] = {}

    @cached_property
    def acceleration(self) -> Acceleration:
        """The highest level that the device supports, and whose kernels pass their check."""
        fit = self.fits[0]
        level = min(self.max_acceleration, get_supported_acceleration(fit.rng.device))
        # Only drug embedders with `is_expensive` have kernels.
        if level == Acceleration.KERNELS and fit.network.drugs.is_expensive:
            self._kernel_failure = find_kernel_failure(fit.network.drugs)
            if not self._kernel_failure:
                return level
        return min(level, Acceleration.TF32)

    @property
    def note(self) -> str | None:
        failures = [*(stream.failure for stream in self.streams), self._kernel_failure]
        return " ".join(dict.fromkeys(filter(None, failures))) or None

    def train_and_validate(self) -> ValidationResult:
        self.train_steps()
        return self.run_validation()

    def train_steps(self, step_count: int | None = None) -> None:
        """Train each running fit for `step_count` steps, or up to its next validation."""
        _train_stacks(self.update_stacks(), step_count, self.acceleration)

    def run_validation(self) -> ValidationResult:
        """Validate the fits that were just trained."""
        for stack in self._stacks.values():
            stack.run_validation()
        return ValidationResult(
            scores=[fit.score for fit in self.fits],
            best=[fit.best_score for fit in self.fits],
            loss=fmean(fit.loss for fit in self.fits),
            steps=sum(fit.steps for fit in self.fits),
            finished=all(fit.finished for fit in self.fits),
            note=self.note,
        )

    def update_stacks(self) -> list[Stack]:
        """Group the running fits into stacks. A stack and its graph last until its fits change."""
        groups: dict[object, list[Fit]] = {}
        for fit in self.fits:
            if not fit.finished:
                groups.setdefault(get_stack_key(fit) if self.is_stacked else fit, []).append(fit)
        required_groups = [tuple(group) for group in groups.values()]
        for members in self._stacks.keys() - required_groups:
            self._stacks.pop(members).unstack_fits()
        for members in required_groups:
            if members not in self._stacks:
                stream = self.streams[self.fits.index(members[0]) % len(self.streams)]
                self._stacks[members] = Stack(members, stream)
        return list(self._stacks.values())

    def get_state(self) -> TrainingState:
        return {
            f"{index}/{name}": array
            for index, fit in enumerate(self.fits)
            for name, array in fit.get_state().items()
        }

    def load_state(self, state: TrainingState) -> None:
        while self._stacks:
            self._stacks.popitem()[1].unstack_fits()
        for index, fit in enumerate(self.fits):
            fit_keys = (name for name in state if name.startswith(f"{index}/"))
            fit.load_state({name.partition("/")[2]: state[name] for name in fit_keys})

    def time_one_check(self) -> tuple[float, int]:
        # Stacks on one stream run sequentially, so time only the first of each and extrapolate.
        stacks = self.update_stacks()[: len(self.streams)]
        fits = [fit for stack in stacks for fit in stack.fits]
        schedule = self.fits[0].schedule

        def measure_step_seconds(step_count: int) -> float:
            for fit in fits:
                fit.steps = 0
            start_time = time.perf_counter()
            _train_stacks(stacks, step_count, self.acceleration)
            return (time.perf_counter() - start_time) / fits[0].steps

        measure_step_seconds(1)
        step_seconds = measure_step_seconds(
            min(math.ceil(TIMING_SECONDS / measure_step_seconds(1)), schedule.validation_interval)
        )
        start_time = time.perf_counter()
        for stack in stacks:
            stack.run_validation()
        interval_seconds = (
            step_seconds * schedule.validation_interval + time.perf_counter() - start_time
        )
        return interval_seconds * len(self.fits) / len(fits), math.ceil(
            schedule.total_steps / schedule.validation_interval
        )

    def get_val_logits(self) -> list[np.ndarray]:
        return [fit.compute_best_logits() for fit in self.fits]

    def build_model(self) -> Model:
        weights = {
            fit.seed: {name: tensor.cpu().numpy() for name, tensor in fit.best_weights.items()}
            for fit in self.fits
        }
        profile = self._build_profile(self.get_val_logits())
        if source_profile := self.initial_model.profile:
            profile = profile.merge_source(source_profile)
        return replace(self.initial_model, weights=weights, profile=profile)

    def save(self, output_directory: Path) -> None:
        self.build_model().save(output_directory)


def _train_stacks(
    stacks: Sequence[Stack], step_count: int | None, acceleration: Acceleration
) -> None:
    queues: dict[Stream, list[Iterator[None]]] = {}
    for stack in stacks:
        queues.setdefault(stack.stream, []).append(stack.iter_steps(step_count))
    with accelerate(acceleration):
        run_steps({stream: chain(*queue) for stream, queue in queues.items()})
