"""Layer normalisation of narrow rows. torch's kernel uses a whole thread block for each row."""

# Triton has no type stubs, and interprets the annotations of a kernel's parameters.
# mypy: disable-error-code="import-untyped, no-untyped-def"

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

BLOCK_ROW_COUNT = 64


def compute_layer_norm(x: Tensor, norm: nn.LayerNorm) -> Tensor:
    return _LayerNorm.apply(x.contiguous(), norm.weight, norm.bias, norm.eps)


def count_row_blocks(x: Tensor) -> tuple[int, int]:
    """Return the number of rows, and of the blocks that cover them."""
    row_count = x.numel() // x.shape[-1]
    return row_count, triton.cdiv(row_count, BLOCK_ROW_COUNT)


@triton.jit
def locate_block(row_count, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    """Return this program's row indices, their mask, and the offsets of their elements."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    return rows, rows < row_count, rows * WIDTH + tl.arange(0, WIDTH)[None, :]


@triton.jit
def standardise_rows(x, eps, WIDTH: tl.constexpr):
    centred = x - tl.sum(x, 1)[:, None] / WIDTH
    inverse_std = tl.rsqrt(tl.sum(centred * centred, 1)[:, None] / WIDTH + eps)
    return centred * inverse_std, inverse_std


@triton.jit
def backpropagate_standardisation(gradient, standardised, inverse_std, WIDTH: tl.constexpr):
    projection = standardised * tl.sum(gradient * standardised, 1)[:, None]
    return (gradient - (projection + tl.sum(gradient, 1)[:, None]) / WIDTH) * inverse_std


@triton.jit
def _forward_kernel(
    x_ptr, weight_ptr, bias_ptr, y_ptr, row_count, eps, WIDTH: tl.constexpr, ROWS: tl.constexpr
):
    _, row_mask, offsets = locate_block(row_count, WIDTH, ROWS)
    columns = tl.arange(0, WIDTH)[None, :]
    standardised, _inverse_std = standardise_rows(tl.load(x_ptr + offsets, row_mask, 0), eps, WIDTH)
    y = standardised * tl.load(weight_ptr + columns) + tl.load(bias_ptr + columns)
    tl.store(y_ptr + offsets, y, row_mask)


@triton.jit
def _backward_kernel(
    x_ptr,
    weight_ptr,
    dy_ptr,
    dx_ptr,
    partial_ptr,
    row_count,
    eps,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
):
    _, row_mask, offsets = locate_block(row_count, WIDTH, ROWS)
    columns = tl.arange(0, WIDTH)
    standardised, inverse_std = standardise_rows(tl.load(x_ptr + offsets, row_mask, 0), eps, WIDTH)
    dy = tl.load(dy_ptr + offsets, row_mask, 0)
    scaled_dy = dy * tl.load(weight_ptr + columns)[None, :]
    dx = backpropagate_standardisation(scaled_dy, standardised, inverse_std, WIDTH)
    tl.store(dx_ptr + offsets, dx, row_mask)
    partial_ptr += tl.program_id(0) * 2 * WIDTH
    tl.store(partial_ptr + columns, tl.sum(dy * standardised, 0))
    tl.store(partial_ptr + WIDTH + columns, tl.sum(dy, 0))


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.eps = eps
        row_count, block_count = count_row_blocks(x)
        y = torch.empty_like(x)
        _forward_kernel[(block_count,)](
            x, weight, bias, y, row_count, eps, len(weight), BLOCK_ROW_COUNT
        )
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        row_count, block_count = count_row_blocks(x)
        dx = torch.empty_like(x)
        partial_sums = x.new_empty(block_count, 2, len(weight))
        tensors = x, weight, dy.contiguous(), dx, partial_sums
        _backward_kernel[(block_count,)](*tensors, row_count, ctx.eps, len(weight), BLOCK_ROW_COUNT)
        return dx, *partial_sums.sum(0), None
