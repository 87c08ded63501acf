"""Comparing a drug embedder's Triton kernels with torch's operations, before a trial uses them."""

import torch
from torch import Tensor

from amr_models.recommender.embedders.base import DrugEmbedder
from amr_models.training.acceleration import Acceleration, accelerate
from amr_models.training.dropout import DropoutRng
from amr_models.training.errors import is_device_failure, is_out_of_memory

OUTPUT_TOLERANCE = 0.01
GRADIENT_TOLERANCE = 0.1
"""Relative errors. Rounding can move a max-pooling's index, which changes only the gradient."""


def find_kernel_failure(embedder: DrugEmbedder) -> str | None:
    """Return a note for the user if the kernels do not run on this machine, or are inaccurate."""
    try:
        output_error, gradient_error = measure_kernel_errors(embedder)
    except Exception as error:  # Triton may be missing, lack a C compiler, or not support the GPU.
        if is_device_failure(error) or is_out_of_memory(error):
            raise
        first_line = str(error).strip().partition("\n")[0]
        reason = f"{type(error).__name__}: {first_line}"
    else:
        if output_error <= OUTPUT_TOLERANCE and gradient_error <= GRADIENT_TOLERANCE:
            return None
        reason = f"relative error {output_error:.2g} in outputs, {gradient_error:.2g} in gradients"
    return (
        f"The Triton kernels failed their check ({reason}). Training uses torch's operations, "
        "which are slower."
    )


def measure_kernel_errors(embedder: DrugEmbedder) -> tuple[float, float]:
    """Return the relative errors of the embeddings and of the parameters' gradient."""
    expected = _run_embedder(embedder, Acceleration.TF32)
    actual = _run_embedder(embedder, Acceleration.KERNELS)
    output_error, gradient_error = (
        ((result - reference).norm() / reference.norm()).item()
        for result, reference in zip(actual, expected, strict=True)
    )
    return output_error, gradient_error


def _run_embedder(embedder: DrugEmbedder, level: Acceleration) -> tuple[Tensor, Tensor]:
    # Triton launches on the current device.
    with torch.cuda.device_of(embedder.origin), accelerate(level):
        embeddings = embedder(None, DropoutRng(0, embedder.origin.device))
        gradients = torch.autograd.grad(embeddings.square().sum(), list(embedder.parameters()))
    return embeddings.detach(), torch.cat([gradient.flatten() for gradient in gradients])
