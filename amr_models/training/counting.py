"""Counting the memory of torch code, on any device."""

import weakref
from collections.abc import Iterator
from typing import Any, override

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


class ResourceCounter(TorchDispatchMode):
    """Counts the allocations inside its `with` blocks. The meta device computes nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.allocated_bytes = 0
        """Bytes of the tensors that were made here and are still alive."""
        self.peak_bytes = 0

    @classmethod
    @override
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing here is compiled, and importing dynamo takes seconds.

    @override
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Fused Adam has no meta kernel. It is in-place, so it needs no mock output.
        skipped = func is torch.ops.aten._fused_adamw_.tensor_lr and args[0][0].is_meta
        result = None if skipped else func(*args, **(kwargs or {}))
        known_storages = [tensor.untyped_storage() for tensor in iter_tensors([args, kwargs])]
        for storage in (tensor.untyped_storage() for tensor in iter_tensors(result)):
            if not any(storage is other for other in known_storages):
                known_storages.append(storage)
                self._record_allocation(storage.nbytes())
                weakref.finalize(storage, self._record_allocation, -storage.nbytes())
        return result

    def _record_allocation(self, size: int) -> None:
        self.allocated_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.allocated_bytes)


def iter_tensors(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        if value.layout == torch.strided:
            yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_tensors(item)
