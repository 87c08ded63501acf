"""Dropout with a separate random number generator for each fit."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from amr_models.training.protocol import TrainingState


class DropoutRng:
    """Makes masks from 16-bit integers, which on a CPU is ten times faster than `F.dropout`."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.device = device
        self._bit_generator = np.random.SFC64(seed)
        # The meta device has no generator of its own.
        self.generator = torch.Generator("cpu" if device.type == "meta" else device)
        self.generator.manual_seed(seed)

    def draw_integers(self, shape: Sequence[int]) -> Tensor:
        """Uniform 16-bit integers."""
        if self.device.type != "cpu":
            return self.fill_tensor(
                torch.empty(tuple(shape), dtype=torch.int16, device=self.device)
            )
        count = math.prod(shape)
        words = self._bit_generator.random_raw(math.ceil(count / 4))
        return torch.from_numpy(words.view(np.int16)[:count]).view(*shape)

    def fill_tensor(self, out: Tensor) -> Tensor:
        """Write into `out` what `draw_integers` would return."""
        if out.is_cpu:
            return out.copy_(self.draw_integers(out.shape))
        return out.random_(-(2**15), 2**15, generator=self.generator)

    def draw_seed(self) -> int:
        """A fresh seed, for code that draws from torch's default generators."""
        return int(self._bit_generator.random_raw())

    def get_state(self) -> TrainingState:
        return {
            "cpu": self._bit_generator.state["state"]["state"],
            "gpu": self.generator.get_state().numpy(),
        }

    def load_state(self, state: TrainingState) -> None:
        self._bit_generator.state = self._bit_generator.state | {"state": {"state": state["cpu"]}}
        self.generator.set_state(torch.from_numpy(state["gpu"]))

    def apply_dropout(self, x: Tensor, rate: float) -> Tensor:
        return x * self.compute_mask(self.draw_integers(x.shape), rate, x)

    def compute_mask(self, draws: Tensor, rate: float, like: Tensor) -> Tensor:
        """`compute_dropout_mask`, in a form that also works when networks are stacked."""
        return compute_dropout_mask(draws, rate, like)


def compute_dropout_threshold(rate: float) -> int:
    """The smallest 16-bit draw for which a unit is kept."""
    return round(rate * 2**16) - 2**15


def is_retained(draws: Tensor, rate: float, out: Tensor | None = None) -> Tensor:
    """Whether dropout retains each unit."""
    return torch.ge(draws, compute_dropout_threshold(rate), out=out)


def compute_keep_mask(draws: Tensor, rate: float, like: Tensor) -> Tensor:
    """One where dropout retains a unit, else zero."""
    return is_retained(draws, rate, like.new_empty(draws.shape))


def compute_dropout_mask(draws: Tensor, rate: float, like: Tensor) -> Tensor:
    """`compute_keep_mask`, scaled so that its mean is one."""
    return compute_keep_mask(draws, rate, like).div_(1 - rate)
