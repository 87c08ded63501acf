import pytest
import torch

from amr_models.training.errors import is_device_failure, is_out_of_memory


def create_cuda_error(text, code=None):
    error = torch.AcceleratorError(text)
    if code:
        error.error_code = code
    return error


def set_cause(cause, error):
    error.__cause__ = cause
    return error


def create_cublas_error(status):
    return RuntimeError(f"CUDA error: CUBLAS_STATUS_{status} when calling `cublasCreate(handle)`")


ILLEGAL_ADDRESS = create_cuda_error("CUDA error: an illegal memory access was encountered", 700)


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        torch.OutOfMemoryError("CUDA out of memory."),
        create_cuda_error("CUDA error: out of memory"),
        create_cuda_error("CUDA error: in other words", 2),
        create_cublas_error("ALLOC_FAILED"),
        set_cause(MemoryError(), ValueError("in a user's module")),
    ],
)
def test_allocation_failures_are_out_of_memory(error):
    assert is_out_of_memory(error) and not is_device_failure(error)


def test_cpu_allocator_error_is_out_of_memory():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(raised.value)


@pytest.mark.parametrize(
    "error",
    [
        ILLEGAL_ADDRESS,
        create_cuda_error(
            "CUDA error: no kernel image is available for execution on the device", 209
        ),
        create_cublas_error("EXECUTION_FAILED"),
        RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"),
        RuntimeError("The NVIDIA driver on your system is too old (found version 12020)."),
        set_cause(ILLEGAL_ADDRESS, create_cublas_error("ALLOC_FAILED")),
    ],
)
def test_cuda_errors_are_device_failures(error):
    assert is_device_failure(error) and not is_out_of_memory(error)


@pytest.mark.parametrize("error", [ValueError("CUDA error: out of memory"), RuntimeError("shapes")])
def test_other_errors_are_not_classified(error):
    assert not is_device_failure(error) and not is_out_of_memory(error)
