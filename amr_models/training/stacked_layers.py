"""Dropout and linear layers for networks that run under `torch.vmap`."""

from collections.abc import Callable, Sequence
from typing import Any, override

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from amr_models.training.dropout import DropoutRng, is_retained


class StackedRng(DropoutRng):
    """Gives each network the numbers that its own `DropoutRng` draws.

    `mapped` is any tensor that `vmap` maps over. It tells `_ScatterRows` which `vmap` is meant.
    """

    def __init__(self, rngs: Sequence[DropoutRng], mapped: Tensor) -> None:
        self.device = rngs[0].device
        self._rngs = rngs
        self._mapped = mapped

    @override
    def draw_integers(self, shape: Sequence[int]) -> Tensor:
        draws = torch.empty(len(self._rngs), *shape, dtype=torch.int16, device=self.device)

        def fill_draws() -> Tensor:
            for rng, row in zip(self._rngs, draws, strict=True):
                rng.fill_tensor(row)
            return draws

        return _ScatterRows.apply(self._mapped, fill_draws)

    @override
    def compute_mask(self, draws: Tensor, rate: float, like: Tensor) -> Tensor:
        return is_retained(draws, rate) * (1 / (1 - rate))  # `vmap` does not support `out=`.


class StackedLinear(TorchFunctionMode):
    """Makes `F.linear` four operations, forwards and backwards, where `vmap` would make it nine."""

    @override
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and len(args) == 3 and args[0].dim() == 2:
            return _Linear.apply(*args)
        return func(*args, **(kwargs or {}))


class _Linear(torch.autograd.Function):
    """`forward` and `backward` get tensors with a leading axis of networks."""

    @staticmethod
    @override
    def forward(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return x.bmm(weight.mT) if bias is None else bias[:, None].baddbmm(x, weight.mT)

    @staticmethod
    @override
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(*inputs[:2])

    @staticmethod
    @override
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight) = ctx.saved_tensors
        (needs_input_gradient, _, needs_bias_gradient) = ctx.needs_input_grad
        return (
            gradient.bmm(weight) if needs_input_gradient else None,
            gradient.mT.bmm(x),  # Laid out as the weights are, which Adam needs.
            gradient.sum(1) if needs_bias_gradient else None,
        )

    @staticmethod
    @override
    def vmap(info: Any, in_dims: Any, *inputs: Tensor | None) -> tuple[Tensor, int]:
        def move_batch_axis_first(tensor: Tensor | None, dim: int | None) -> Tensor | None:
            if tensor is None:
                return None
            if dim is None:
                return tensor.expand(info.batch_size, *tensor.shape)
            return tensor.movedim(dim, 0)

        return _Linear.apply(*map(move_batch_axis_first, inputs, in_dims)), 0


class _ScatterRows(torch.autograd.Function):
    """Calls `create_rows` outside `vmap`, and gives each network its row of the result."""

    @staticmethod
    @override
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """Random numbers have no gradient, so there is nothing to save."""

    @staticmethod
    @override
    def vmap(
        info: Any, in_dims: Any, mapped: Tensor, create_rows: Callable[[], Tensor]
    ) -> tuple[Tensor, int]:
        return create_rows(), 0
