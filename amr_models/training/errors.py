"""Distinguishing device failures from configuration failures."""

from collections.abc import Iterator

import torch

_CUDA_ERROR_MEMORY_ALLOCATION = 2

# torch raises these as a plain RuntimeError, so only their text identifies them.
_ALLOCATION_FAILURES = (
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    "CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED",
    "CUDA driver error: out of memory",
    "CUDA error: out of memory",
    "DefaultCPUAllocator: can't allocate memory",
    "DefaultCPUAllocator: not enough memory",
)
_DEVICE_FAILURES = (
    "CUDA error",
    "CUDA driver",
    "CUDA unknown error",
    "CUBLAS_STATUS_",
    "CUDNN_STATUS_EXECUTION_FAILED",
    "CUDNN_STATUS_INTERNAL_ERROR",
    "CUDNN_STATUS_NOT_INITIALIZED",
    "NVIDIA driver",
    "No CUDA GPUs are available",
)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the same work could succeed with more memory, on the host or on the GPU."""
    return any(map(_is_allocation_failure, _iter_exception_chain(error))) and not is_device_failure(
        error
    )


def is_device_failure(error: BaseException) -> bool:
    """Whether the process's GPU context is unusable.

    Most CUDA errors are sticky: every later call in the process fails too. Out-of-memory errors are
    not. After any other, the process should exit and its trials be rescheduled.
    """
    return any(
        (isinstance(cause, torch.AcceleratorError) or _message_contains(cause, _DEVICE_FAILURES))
        and not _is_allocation_failure(cause)
        for cause in _iter_exception_chain(error)
    )


def _is_allocation_failure(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    if isinstance(error, torch.AcceleratorError) and hasattr(error, "error_code"):
        return error.error_code == _CUDA_ERROR_MEMORY_ALLOCATION
    return _message_contains(error, _ALLOCATION_FAILURES)


def _message_contains(error: BaseException, phrases: tuple[str, ...]) -> bool:
    return isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)


def _iter_exception_chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and its chained causes."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
