"""Fused AdamW. `torch.optim.AdamW` takes seconds to load, and slows a small step."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam


class AdamState(NamedTuple):
    """Each list has an entry for each tensor of weights."""

    means: list[Tensor]
    squares: list[Tensor]
    counts: list[Tensor]

    def list_tensors(self) -> list[Tensor]:
        return [*self.means, *self.squares, *self.counts]


class Adam:
    def __init__(
        self, parameters: Iterable[Tensor], weight_decay: float = 0, state: AdamState | None = None
    ) -> None:
        self.parameters = [weights for weights in parameters if weights.requires_grad]
        device = self.parameters[0].device
        self._weight_decay = weight_decay
        self._lr = torch.zeros((), device=device)  # A tensor, so CUDA graphs read updates.
        self._state = state or AdamState(
            [torch.zeros_like(weights) for weights in self.parameters],
            [torch.zeros_like(weights) for weights in self.parameters],
            [torch.zeros((), device=device) for _ in self.parameters],
        )

    def set_lr(self, lr: float) -> None:
        self._lr.fill_(lr)

    def get_state(self) -> AdamState:
        """The tensors that steps update, not copies of them."""
        return self._state

    def load_state(self, tensors: Sequence[Tensor]) -> None:
        """Copy in `tensors`, as saved from `get_state().list_tensors()`."""
        for tensor, saved in zip(self._state.list_tensors(), tensors, strict=True):
            tensor.copy_(saved)

    def step(self, loss: Tensor, factors: Tensor | None = None) -> None:
        """Take one optimiser step on a scalar `loss`, or on the sum of `loss * factors`."""
        gradients = torch.autograd.grad(loss, self.parameters, factors, materialize_grads=True)
        with torch.no_grad():
            adam(
                self.parameters,
                # The fused kernel requires gradients with the memory layout of the weights.
                [gradient.contiguous() for gradient in gradients],
                self._state.means,
                self._state.squares,
                [],
                self._state.counts,
                fused=True,
                capturable=not self._lr.is_cpu,
                decoupled_weight_decay=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self._lr,
                weight_decay=self._weight_decay,
                eps=1e-8,
                maximize=False,
            )
