"""A GRU's recurrence in one launch. Each program runs one direction of one sequence.

Sequences are sorted longest first and end on the last step. A sequence's row at a step is
`step_offsets[step]` plus its index. Its weights stay in registers throughout.
"""

# Triton has no type stubs, and interprets the annotations of a kernel's parameters.
# mypy: disable-error-code="import-untyped, no-untyped-def"

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


def compute_gru_states(
    inputs: Tensor, weights: Tensor, step_offsets: Tensor, lengths: Tensor
) -> Tensor:
    """Return the final states, as directions × sequences × width.

    `inputs` is directions × rows × four blocks of columns: the inputs of the reset and update
    gates, the candidate's recurrent bias, and the candidate's input. `weights` feeds the first
    three.
    """
    return _Recurrence.apply(inputs.contiguous(), weights.contiguous(), step_offsets, lengths)


@triton.jit
def _load_weights(weights_ptr, WIDTH: tl.constexpr):
    units = tl.arange(0, WIDTH)
    rows = tl.program_id(1) * WIDTH + units[:, None]
    pointers = weights_ptr + rows * 3 * WIDTH + units[None, :]
    return tl.load(pointers), tl.load(pointers + WIDTH), tl.load(pointers + 2 * WIDTH)


@triton.jit
def _load_row_index(step_offsets_ptr, step, row_count):
    return tl.program_id(1) * row_count + tl.load(step_offsets_ptr + step) + tl.program_id(0)


@triton.jit
def _forward_kernel(
    inputs_ptr,
    weights_ptr,
    gates_ptr,
    states_ptr,
    final_ptr,
    step_offsets_ptr,
    lengths_ptr,
    step_count,
    row_count,
    WIDTH: tl.constexpr,
):
    units = tl.arange(0, WIDTH)
    reset_weights, update_weights, candidate_weights = _load_weights(weights_ptr, WIDTH)
    state = tl.zeros((WIDTH,), tl.float32)
    for step in range(step_count - tl.load(lengths_ptr + tl.program_id(0)), step_count):
        row = _load_row_index(step_offsets_ptr, step, row_count)
        offsets = row * 4 * WIDTH + units
        reset = tl.load(inputs_ptr + offsets)
        update = tl.load(inputs_ptr + offsets + WIDTH)
        recurrent = tl.load(inputs_ptr + offsets + 2 * WIDTH)
        candidate = tl.load(inputs_ptr + offsets + 3 * WIDTH)
        reset = tl.sigmoid(reset + tl.sum(state[:, None] * reset_weights, 0))
        update = tl.sigmoid(update + tl.sum(state[:, None] * update_weights, 0))
        recurrent += tl.sum(state[:, None] * candidate_weights, 0)
        candidate = 2 * tl.sigmoid(2 * (candidate + reset * recurrent)) - 1  # tanh
        tl.store(states_ptr + row * WIDTH + units, state)
        tl.store(gates_ptr + offsets, reset)
        tl.store(gates_ptr + offsets + WIDTH, update)
        tl.store(gates_ptr + offsets + 2 * WIDTH, recurrent)
        tl.store(gates_ptr + offsets + 3 * WIDTH, candidate)
        state = candidate + update * (state - candidate)
    final_row = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    tl.store(final_ptr + final_row * WIDTH + units, state)


@triton.jit
def _backward_kernel(
    d_inputs_ptr,
    weights_ptr,
    gates_ptr,
    states_ptr,
    d_final_ptr,
    step_offsets_ptr,
    lengths_ptr,
    step_count,
    row_count,
    WIDTH: tl.constexpr,
):
    units = tl.arange(0, WIDTH)
    reset_weights, update_weights, candidate_weights = _load_weights(weights_ptr, WIDTH)
    final_row = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    d_state = tl.load(d_final_ptr + final_row * WIDTH + units)
    for steps_from_end in range(0, tl.load(lengths_ptr + tl.program_id(0))):
        row = _load_row_index(step_offsets_ptr, step_count - 1 - steps_from_end, row_count)
        offsets = row * 4 * WIDTH + units
        state = tl.load(states_ptr + row * WIDTH + units)
        reset = tl.load(gates_ptr + offsets)
        update = tl.load(gates_ptr + offsets + WIDTH)
        recurrent = tl.load(gates_ptr + offsets + 2 * WIDTH)
        candidate = tl.load(gates_ptr + offsets + 3 * WIDTH)
        d_candidate = d_state * (1 - update) * (1 - candidate * candidate)
        d_reset = d_candidate * recurrent * reset * (1 - reset)
        d_update = d_state * (state - candidate) * update * (1 - update)
        d_recurrent = d_candidate * reset
        tl.store(d_inputs_ptr + offsets, d_reset)
        tl.store(d_inputs_ptr + offsets + WIDTH, d_update)
        tl.store(d_inputs_ptr + offsets + 2 * WIDTH, d_recurrent)
        tl.store(d_inputs_ptr + offsets + 3 * WIDTH, d_candidate)
        products = reset_weights * d_reset[None, :] + update_weights * d_update[None, :]
        d_state = d_state * update + tl.sum(products + candidate_weights * d_recurrent[None, :], 1)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weights: Tensor, step_offsets: Tensor, lengths: Tensor
    ) -> Tensor:
        direction_count, row_count, _ = inputs.shape
        width = weights.shape[1]
        ctx.grid = len(lengths), direction_count
        ctx.arguments = step_offsets, lengths, len(step_offsets), row_count, width
        gates = torch.empty_like(inputs)
        states = inputs.new_empty(direction_count, row_count, width)
        final = inputs.new_empty(direction_count, len(lengths), width)
        _forward_kernel[ctx.grid](inputs, weights, gates, states, final, *ctx.arguments)
        ctx.save_for_backward(weights, gates, states)
        return final

    @staticmethod
    def backward(ctx: Any, d_final: Tensor) -> tuple[Tensor | None, ...]:
        weights, gates, states = ctx.saved_tensors
        d_inputs = torch.empty_like(gates)
        tensors = d_inputs, weights, gates, states, d_final.contiguous()
        _backward_kernel[ctx.grid](*tensors, *ctx.arguments)
        return d_inputs, states.mT @ d_inputs[..., : weights.shape[2]], None, None
