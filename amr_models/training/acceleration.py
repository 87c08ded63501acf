"""Selecting faster arithmetic for a GPU's training steps. Weights stay in float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntEnum
from importlib import import_module
from types import ModuleType

import torch


class Acceleration(IntEnum):
    """Each level includes the ones below it."""

    NONE = 0
    TF32 = 1
    """Matrix products use tensor cores, which keep 10 bits of each operand's mantissa."""
    KERNELS = 2
    """Layers use the Triton kernels of `amr_models.training.kernels`."""


DEFAULT_ACCELERATION = Acceleration.NONE
"""The limit for searches. The higher levels have not yet run on a GPU."""

_kernels: ContextVar[ModuleType | None] = ContextVar("kernels", default=None)


def get_supported_acceleration(device: torch.device) -> Acceleration:
    """TF32 needs compute capability 8.0, and so do the kernels' matrix products."""
    is_supported = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return Acceleration.KERNELS if is_supported else Acceleration.NONE


def get_kernels() -> ModuleType | None:
    """The `kernels` package inside `accelerate(Acceleration.KERNELS)`, and None elsewhere."""
    return _kernels.get()


@contextmanager
def accelerate(level: Acceleration) -> Iterator[None]:
    """Apply `level` to the forward and backward passes inside the block."""
    if level == Acceleration.NONE:
        yield
        return
    # Imported here because Triton is installed only with torch's CUDA builds for Linux.
    kernels = import_module(f"{__package__}.kernels") if level == Acceleration.KERNELS else None
    token = _kernels.set(kernels)
    previous_precision = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = previous_precision
        _kernels.reset(token)
