"""A residual, gated feed-forward layer whose hidden activations are never written to memory.

The backward kernel recomputes them. Each of its programs writes its rows' contribution to every
parameter's gradient, and one reduction adds those.
"""

# Triton has no type stubs, and interprets the annotations of a kernel's parameters.
# mypy: disable-error-code="import-untyped, no-untyped-def"

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from amr_models.training.dropout import compute_dropout_threshold
from amr_models.training.kernels.layer_norm import (
    BLOCK_ROW_COUNT,
    backpropagate_standardisation,
    count_row_blocks,
    locate_block,
    standardise_rows,
)

CHUNK_UNIT_COUNT = 32
"""Hidden units in each iteration of a kernel's loop."""


def compute_feed_forward(
    x: Tensor, norm: nn.LayerNorm, layers: Sequence[nn.Linear], draws: Tensor, rate: float
) -> Tensor:
    """`x + out(dropout(gelu(gate(norm(x))) * value(norm(x))))`, for `layers` gate, value, out."""
    parameters = [tensor for layer in (norm, *layers) for tensor in (layer.weight, layer.bias)]
    scalars = norm.eps, compute_dropout_threshold(rate), 1 / (1 - rate)
    return _FeedForward.apply(x.contiguous(), draws.contiguous(), scalars, *parameters)


@triton.jit
def _apply_linear(x, weight_ptr, bias_ptr, units, WIDTH: tl.constexpr):
    transposed = tl.load(weight_ptr + units[None, :] * WIDTH + tl.arange(0, WIDTH)[:, None])
    return tl.dot(x, transposed) + tl.load(bias_ptr + units)[None, :]


@triton.jit
def _compute_normal_cdf(x):
    return 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)


@triton.jit
def _forward_kernel(
    x_ptr,
    draws_ptr,
    y_ptr,
    parameter_ptrs,
    row_count,
    eps,
    threshold,
    scale,
    WIDTH: tl.constexpr,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    CHUNK: tl.constexpr,
):
    norm_weight, norm_bias, gate_weight, gate_bias = parameter_ptrs[:4]
    value_weight, value_bias, out_weight, out_bias = parameter_ptrs[4:]
    rows, row_mask, offsets = locate_block(row_count, WIDTH, ROWS)
    columns = tl.arange(0, WIDTH)[None, :]
    x = tl.load(x_ptr + offsets, row_mask, 0)
    standardised, _ = standardise_rows(x, eps, WIDTH)
    normed = standardised * tl.load(norm_weight + columns) + tl.load(norm_bias + columns)
    y = x + tl.load(out_bias + columns)
    for start in range(0, HIDDEN, CHUNK):
        units = start + tl.arange(0, CHUNK)
        gate = _apply_linear(normed, gate_weight, gate_bias, units, WIDTH)
        value = _apply_linear(normed, value_weight, value_bias, units, WIDTH)
        draws = tl.load(draws_ptr + rows * HIDDEN + units[None, :], row_mask, 0)
        keep = tl.where(draws >= threshold, scale, 0.0)
        hidden = gate * _compute_normal_cdf(gate) * value * keep
        y += tl.dot(hidden, tl.load(out_weight + columns * HIDDEN + units[:, None]))
    tl.store(y_ptr + offsets, y, row_mask)


@triton.jit
def _backpropagate_linear(dy, x, weight_ptr, partial_ptr, units, WIDTH: tl.constexpr, HIDDEN):
    """Store the gradients of the weight and the bias at `partial_ptr`, and return that of `x`."""
    offsets = units[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    tl.store(partial_ptr + offsets, tl.dot(tl.trans(dy), x))
    tl.store(partial_ptr + HIDDEN * WIDTH + units, tl.sum(dy, 0))
    return tl.dot(dy, tl.load(weight_ptr + offsets))


@triton.jit
def _backward_kernel(
    x_ptr,
    draws_ptr,
    dy_ptr,
    dx_ptr,
    partial_ptr,
    parameter_ptrs,
    row_count,
    eps,
    threshold,
    scale,
    WIDTH: tl.constexpr,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    CHUNK: tl.constexpr,
):
    norm_weight, norm_bias, gate_weight, gate_bias = parameter_ptrs[:4]
    value_weight, value_bias, out_weight = parameter_ptrs[4:7]
    # A program's partial sums are laid out in the order of the parameters.
    norm_partial = partial_ptr + tl.program_id(0).to(tl.int64) * (
        3 * WIDTH + 2 * HIDDEN + 3 * HIDDEN * WIDTH
    )
    gate_partial = norm_partial + 2 * WIDTH
    value_partial = gate_partial + HIDDEN * (WIDTH + 1)
    out_partial = value_partial + HIDDEN * (WIDTH + 1)

    rows, row_mask, offsets = locate_block(row_count, WIDTH, ROWS)
    columns = tl.arange(0, WIDTH)
    standardised, inverse_std = standardise_rows(tl.load(x_ptr + offsets, row_mask, 0), eps, WIDTH)
    norm_scale = tl.load(norm_weight + columns)[None, :]
    normed = standardised * norm_scale + tl.load(norm_bias + columns)[None, :]
    dy = tl.load(dy_ptr + offsets, row_mask, 0)
    d_normed = tl.zeros((ROWS, WIDTH), tl.float32)
    for start in range(0, HIDDEN, CHUNK):
        units = start + tl.arange(0, CHUNK)
        gate = _apply_linear(normed, gate_weight, gate_bias, units, WIDTH)
        value = _apply_linear(normed, value_weight, value_bias, units, WIDTH)
        draws = tl.load(draws_ptr + rows * HIDDEN + units[None, :], row_mask, 0)
        keep = tl.where(draws >= threshold, scale, 0.0)
        cdf = _compute_normal_cdf(gate)
        density = 0.3989422804014327 * tl.exp(-0.5 * gate * gate)
        out_offsets = columns[:, None] * HIDDEN + units[None, :]
        tl.store(out_partial + out_offsets, tl.dot(tl.trans(dy), gate * cdf * value * keep))
        d_hidden = tl.dot(dy, tl.load(out_weight + out_offsets)) * keep
        d_gate = d_hidden * value * (cdf + gate * density)
        d_normed += _backpropagate_linear(
            d_gate, normed, gate_weight, gate_partial, units, WIDTH, HIDDEN
        )
        d_normed += _backpropagate_linear(
            d_hidden * gate * cdf, normed, value_weight, value_partial, units, WIDTH, HIDDEN
        )
    tl.store(out_partial + HIDDEN * WIDTH + columns, tl.sum(dy, 0))
    tl.store(norm_partial + columns, tl.sum(d_normed * standardised, 0))
    tl.store(norm_partial + WIDTH + columns, tl.sum(d_normed, 0))
    dx = backpropagate_standardisation(d_normed * norm_scale, standardised, inverse_std, WIDTH)
    tl.store(dx_ptr + offsets, dy + dx, row_mask)


class _FeedForward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, draws: Tensor, scalars: tuple, *parameters: Tensor) -> Tensor:
        ctx.save_for_backward(x, draws, *parameters)
        row_count, ctx.block_count = count_row_blocks(x)
        sizes = x.shape[-1], draws.shape[-1], BLOCK_ROW_COUNT, CHUNK_UNIT_COUNT
        ctx.arguments = row_count, *scalars, *sizes
        y = torch.empty_like(x)
        _forward_kernel[(ctx.block_count,)](x, draws, y, parameters, *ctx.arguments, num_stages=2)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, draws, *parameters = ctx.saved_tensors
        sizes = [parameter.numel() for parameter in parameters]
        dx = torch.empty_like(x)
        partial_sums = x.new_empty(ctx.block_count, sum(sizes))
        tensors = x, draws, dy.contiguous(), dx, partial_sums, tuple(parameters)
        _backward_kernel[(ctx.block_count,)](*tensors, *ctx.arguments, num_stages=1)
        gradients = partial_sums.sum(0).split(sizes)
        return dx, None, None, *map(Tensor.view_as, gradients, parameters)
