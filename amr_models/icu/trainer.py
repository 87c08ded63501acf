"""Training ICU models an epoch at a time.

Every fit keeps its own weights and optimiser state. For each epoch, the running fits of all
configurations of the same shape are gathered into one stack.
"""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from amr_models.icu.data import IcuData
from amr_models.icu.lstm import build_inputs
from amr_models.icu.params import IcuParams
from amr_models.icu.replicates import IcuReplicates
from amr_models.icu.stack import IcuStack
from amr_models.metrics.registry import Metric
from amr_models.training.cuda_graph import open_stream, run_steps
from amr_models.training.runtime import to_device


class IcuTrainer:
    """State shared by a process's trials. `capture` runs GPU steps as CUDA graphs."""

    def __init__(
        self,
        training_data: IcuData,
        metric: str | Metric,
        device: str = "cpu",
        capture: bool = True,
    ) -> None:
        self.training_data = training_data
        self.metric = metric
        self.inputs = {
            features: to_device(build_inputs(training_data.windows, features), device)
            for features in ("all", "antibiotics")
        }
        self.mdr = to_device(training_data.windows.mdr.astype(np.float32), device)
        self.stream = open_stream(self.mdr.device, captures=capture)
        self._eager_stream = open_stream(self.mdr.device, captures=False)
        self._active_replicates: WeakKeyDictionary[IcuReplicates, None] = WeakKeyDictionary()

    def create_replicates(self, params: IcuParams, seeds: Sequence[int]) -> IcuReplicates:
        width = self.inputs[params.features].shape[-1]
        replicates = IcuReplicates(
            self.training_data, self.metric, params, seeds, width, self.run_epoch
        )
        self._active_replicates[replicates] = None
        return replicates

    def create_stack(self, replicates: IcuReplicates) -> IcuStack:
        """Stack `replicates` with all other ready replicates that have the same `stack_key`."""
        members = [
            member
            for member in self._active_replicates
            if member.is_ready and member.stack_key == replicates.stack_key
        ]
        return IcuStack(members, self.inputs[replicates.params.features], self.mdr)

    def run_epoch(self, replicates: IcuReplicates) -> None:
        """Train and validate one epoch."""
        stack = self.create_stack(replicates)
        # Plugin classes may use operations that CUDA graph capture forbids.
        stream = self._eager_stream if replicates.params.has_plain_modules else self.stream
        run_steps({stream: stack.iter_steps(stream)})
        stack.finish_epoch()
        replicates.note = stream.failure
