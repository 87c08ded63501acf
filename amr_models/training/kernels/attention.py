"""Attention within sequences of different lengths, in one launch (Dao et al. 2022).

Each program takes one tile of one head of one sequence. `spans` has a row for each sequence: the
index of its first token, its length with padding, and its length without.
"""

# Triton has no type stubs, and interprets the annotations of a kernel's parameters.
# mypy: disable-error-code="import-untyped, no-untyped-def"

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = tl.constexpr(32)
MIN_DOT_SIZE = tl.constexpr(16)
"""`tl.dot` needs this many columns, so a head is padded with zeros. It may not have more."""


def compute_attention(
    query: Tensor, key: Tensor, value: Tensor, spans: Tensor, max_length: int, head_count: int
) -> Tensor:
    """The inputs are tokens × channels. `query` may instead have one row for each sequence."""
    grid = len(spans), head_count, triton.cdiv(max_length, TILE.value)
    return _Attention.apply(query.contiguous(), key.contiguous(), value.contiguous(), spans, grid)


@triton.jit
def _load_span(spans_ptr, ONE_QUERY: tl.constexpr):
    sequence = tl.program_id(0)
    start = tl.load(spans_ptr + 3 * sequence)
    padded_length = tl.load(spans_ptr + 3 * sequence + 1)
    length = tl.load(spans_ptr + 3 * sequence + 2)
    query_start = tl.where(ONE_QUERY, sequence, start)
    query_count = tl.where(ONE_QUERY, 1, padded_length)
    return start, padded_length, length, query_start, query_count


@triton.jit
def _locate_tile(start, first, count, HEADS: tl.constexpr, HEAD_WIDTH: tl.constexpr):
    """Return the offsets and the mask of this head's elements, from position `first` on."""
    positions = first + tl.arange(0, TILE)[:, None]
    channels = tl.arange(0, MIN_DOT_SIZE)[None, :]
    offsets = ((start + positions) * HEADS + tl.program_id(1)) * HEAD_WIDTH + channels
    return offsets, (positions < count) & (channels < HEAD_WIDTH)


@triton.jit
def _locate_statistics(start, first, count, HEADS: tl.constexpr):
    positions = first + tl.arange(0, TILE)
    return (start + positions) * HEADS + tl.program_id(1), positions < count


@triton.jit
def _compute_scores(query, key, first_key, length, scale):
    is_real = first_key + tl.arange(0, TILE)[None, :] < length
    return tl.where(is_real, tl.dot(query, tl.trans(key)) * scale, -float("inf"))


@triton.jit
def _forward_kernel(
    query_ptr,
    key_ptr,
    value_ptr,
    y_ptr,
    logsumexp_ptr,
    spans_ptr,
    scale,
    HEADS: tl.constexpr,
    HEAD_WIDTH: tl.constexpr,
    ONE_QUERY: tl.constexpr,
):
    start, _, length, query_start, query_count = _load_span(spans_ptr, ONE_QUERY)
    first = tl.program_id(2) * TILE
    if first < query_count:
        offsets, mask = _locate_tile(query_start, first, query_count, HEADS, HEAD_WIDTH)
        query = tl.load(query_ptr + offsets, mask, 0)
        maximum = tl.full((TILE,), -float("inf"), tl.float32)
        total = tl.zeros((TILE,), tl.float32)
        y = tl.zeros((TILE, MIN_DOT_SIZE), tl.float32)
        for first_key in range(0, length, TILE):
            key_offsets, key_mask = _locate_tile(start, first_key, length, HEADS, HEAD_WIDTH)
            key = tl.load(key_ptr + key_offsets, key_mask, 0)
            value = tl.load(value_ptr + key_offsets, key_mask, 0)
            scores = _compute_scores(query, key, first_key, length, scale)
            new_maximum = tl.maximum(maximum, tl.max(scores, 1))
            weights = tl.exp(scores - new_maximum[:, None])
            decay = tl.exp(maximum - new_maximum)
            total = total * decay + tl.sum(weights, 1)
            y = y * decay[:, None] + tl.dot(weights, value)
            maximum = new_maximum
        tl.store(y_ptr + offsets, y / total[:, None], mask)
        row_offsets, row_mask = _locate_statistics(query_start, first, query_count, HEADS)
        tl.store(logsumexp_ptr + row_offsets, maximum + tl.log(total), row_mask)


@triton.jit
def _backpropagate_tile(
    saved_ptrs, span, first_query, first_key, scale, HEADS: tl.constexpr, HEAD_WIDTH: tl.constexpr
):
    """Return what one tile of scores adds to the gradients of the query, key and value."""
    query_ptr, key_ptr, value_ptr, y_ptr, logsumexp_ptr, dy_ptr = saved_ptrs
    start, _, length, query_start, query_count = span
    offsets, mask = _locate_tile(query_start, first_query, query_count, HEADS, HEAD_WIDTH)
    key_offsets, key_mask = _locate_tile(start, first_key, length, HEADS, HEAD_WIDTH)
    row_offsets, row_mask = _locate_statistics(query_start, first_query, query_count, HEADS)
    query = tl.load(query_ptr + offsets, mask, 0)
    dy = tl.load(dy_ptr + offsets, mask, 0)
    key = tl.load(key_ptr + key_offsets, key_mask, 0)
    value = tl.load(value_ptr + key_offsets, key_mask, 0)
    scores = _compute_scores(query, key, first_key, length, scale)
    weights = tl.exp(scores - tl.load(logsumexp_ptr + row_offsets, row_mask, 0)[:, None])
    mean_gradient = tl.sum(dy * tl.load(y_ptr + offsets, mask, 0), 1)[:, None]
    d_scores = weights * (tl.dot(dy, tl.trans(value)) - mean_gradient) * scale
    return tl.dot(d_scores, key), tl.dot(tl.trans(d_scores), query), tl.dot(tl.trans(weights), dy)


@triton.jit
def _backward_kernel(
    saved_ptrs,
    d_query_ptr,
    d_key_ptr,
    d_value_ptr,
    spans_ptr,
    scale,
    HEADS: tl.constexpr,
    HEAD_WIDTH: tl.constexpr,
    ONE_QUERY: tl.constexpr,
):
    span = _load_span(spans_ptr, ONE_QUERY)
    start, padded_length, length, query_start, query_count = span
    first = tl.program_id(2) * TILE
    if first < query_count:
        d_query = tl.zeros((TILE, MIN_DOT_SIZE), tl.float32)
        for first_key in range(0, length, TILE):
            d_query += _backpropagate_tile(
                saved_ptrs, span, first, first_key, scale, HEADS, HEAD_WIDTH
            )[0]
        offsets, mask = _locate_tile(query_start, first, query_count, HEADS, HEAD_WIDTH)
        tl.store(d_query_ptr + offsets, d_query, mask)
    if first < padded_length:
        d_key = tl.zeros((TILE, MIN_DOT_SIZE), tl.float32)
        d_value = tl.zeros((TILE, MIN_DOT_SIZE), tl.float32)
        for first_query in range(0, query_count, TILE):
            gradients = _backpropagate_tile(
                saved_ptrs, span, first_query, first, scale, HEADS, HEAD_WIDTH
            )
            d_key += gradients[1]
            d_value += gradients[2]
        key_offsets, key_mask = _locate_tile(start, first, padded_length, HEADS, HEAD_WIDTH)
        tl.store(d_key_ptr + key_offsets, d_key, key_mask)
        tl.store(d_value_ptr + key_offsets, d_value, key_mask)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, spans: Tensor, grid: tuple[int, ...]
    ) -> Tensor:
        head_count = grid[1]
        head_width = query.shape[1] // head_count
        ctx.grid = grid
        ctx.arguments = spans, head_width**-0.5, head_count, head_width, len(query) == len(spans)
        y = torch.empty_like(query)
        saved = query, key, value, y, query.new_empty(len(query), head_count)
        _forward_kernel[grid](*saved, *ctx.arguments, num_warps=2, num_stages=1)
        ctx.save_for_backward(*saved)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        saved = *ctx.saved_tensors, dy.contiguous()
        gradients = [torch.empty_like(tensor) for tensor in saved[:3]]
        _backward_kernel[ctx.grid](saved, *gradients, *ctx.arguments, num_warps=2, num_stages=1)
        return *gradients, None, None
