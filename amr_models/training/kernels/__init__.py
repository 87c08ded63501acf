"""Triton kernels that replace groups of torch operations, forwards and backwards.

They take float32 tensors and use no atomic additions, so their results are reproducible.
"""

from amr_models.training.kernels.attention import compute_attention
from amr_models.training.kernels.feed_forward import compute_feed_forward
from amr_models.training.kernels.layer_norm import compute_layer_norm
from amr_models.training.kernels.recurrence import compute_gru_states

SUPPORTED_WIDTHS = (16, 32, 64)
"""Of `compute_feed_forward` and `compute_layer_norm`, which hold a block of rows in registers."""

__all__ = [
    "SUPPORTED_WIDTHS",
    "compute_attention",
    "compute_feed_forward",
    "compute_gru_states",
    "compute_layer_norm",
]
