"""Many small LSTMs as one stack, with the fits on the leading axis and the batch on the last.

Slots before admission have all inputs zero, the bias's included. From a zero state such a slot
leaves the state at zero, so the network in effect starts at admission.
"""

from functools import cache
from typing import Any, override

import numpy as np
import torch
from torch import Tensor

from data_prep.icu.dataset import Windows

# Named overloads, since choosing one at each call costs more than a small stack's arithmetic.
_tanh_backward = torch.ops.aten.tanh_backward.default
_sigmoid_backward = torch.ops.aten.sigmoid_backward.grad_input


def build_inputs(windows: Windows, features: str) -> np.ndarray:
    """Slots × windows × inputs. The last input is the presence mask, which carries the bias."""
    channels = windows.exposure if features == "all" else windows.exposure[..., :-1]
    present = windows.present[..., None]
    return np.concatenate([channels & present, present], -1).swapaxes(0, 1).astype(np.float32, "C")


def initialize_weights(rng: np.random.Generator, input_size: int, hidden_size: int) -> np.ndarray:
    """Return one fit's initial weights as a vector. The forget gate's bias is raised by 1."""
    weights = (
        rng.uniform(-1, 1, 4 * hidden_size * (input_size + hidden_size) + hidden_size + 1)
        / hidden_size**0.5
    )
    weights[: 4 * hidden_size * input_size].reshape(4, hidden_size, input_size)[1, :, -1] += 1
    return weights.astype(np.float32)


def unpack_weights(
    weights: Tensor, input_size: int, hidden_size: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Input and recurrent weights, with gates in torch's order; the output's weights and bias."""
    parts = weights.split(
        [4 * hidden_size * input_size, 4 * hidden_size * hidden_size, hidden_size, 1], 1
    )
    fit_count = len(weights)
    return (
        parts[0].view(fit_count, -1, input_size),
        parts[1].view(fit_count, -1, hidden_size),
        parts[2],
        parts[3],
    )


def compute_logits(weights: Tensor, x: Tensor, hidden_size: int) -> Tensor:
    """Fits × batch, from `x` as slots × fits × batch × inputs."""
    input_weights, recurrent_weights, output_weights, bias = unpack_weights(
        weights, x.shape[-1], hidden_size
    )
    state = _Recurrence.apply(x, input_weights, recurrent_weights)
    return (output_weights[..., None] * state).sum(1) + bias


@cache
def _get_constants(hidden_size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return per-row gate factors (2 for the candidate, otherwise 1), and the scalar -1."""
    factors = torch.tensor([1.0, 1, 2, 1], device=device).repeat_interleave(hidden_size)
    return factors[:, None], factors.new_full((), -1)


class _Recurrence(torch.autograd.Function):
    """The last hidden state. tanh(a) is computed as 2·sigmoid(2a) - 1, in a third of the time."""

    @staticmethod
    @override
    def forward(ctx: Any, x: Tensor, input_weights: Tensor, recurrent_weights: Tensor) -> Tensor:
        (slot_count, fit_count, batch_size, _) = x.shape
        hidden_size = recurrent_weights.shape[-1]
        gate_factors, minus_one = _get_constants(hidden_size, x.device)
        input_weights = input_weights * gate_factors
        recurrent_weights = recurrent_weights * gate_factors
        gates = x.new_empty(slot_count, fit_count, 4 * hidden_size, batch_size)
        cells, tanh_cells, states = x.new_empty(3, slot_count, fit_count, hidden_size, batch_size)
        cell = state = None
        for x_t, all_gates, input_gate, forget_gate, candidate, output_gate, *results in zip(
            x.mT, gates, *gates.split(hidden_size, 2), cells, tanh_cells, states, strict=True
        ):
            torch.bmm(input_weights, x_t, out=all_gates)
            if state is not None:
                all_gates.baddbmm_(recurrent_weights, state)
            all_gates.sigmoid_()
            partial_cell = -input_gate if cell is None else (forget_gate * cell).sub_(input_gate)
            cell = torch.addcmul(partial_cell, input_gate, candidate, value=2, out=results[0])
            tanh = torch.add(cell, cell, out=results[1]).sigmoid_()
            state = torch.mul(
                output_gate, torch.add(minus_one, tanh, alpha=2, out=tanh), out=results[2]
            )
        ctx.save_for_backward(x, recurrent_weights, gate_factors, gates, cells, tanh_cells, states)
        return states[-1].clone()

    @staticmethod
    @override
    def backward(ctx: Any, grad_state: Tensor) -> tuple[None, Tensor, Tensor]:
        x, recurrent_weights, gate_factors, gates, cells, tanh_cells, states = ctx.saved_tensors
        hidden_size = recurrent_weights.shape[-1]
        # Transposed, because small products are faster with the longer axis last.
        grad_input_weights, grad_recurrent_weights = (
            x.new_zeros(len(recurrent_weights), width, 4 * hidden_size)
            for width in (x.shape[-1], hidden_size)
        )
        grad_cell = torch.zeros_like(grad_state)
        grad_gates = torch.empty_like(gates[0])
        grad_input_gate, grad_forget_gate, grad_candidate, grad_output_gate = grad_gates.split(
            hidden_size, 1
        )
        steps = zip(x.mT, gates, *gates.split(hidden_size, 2), tanh_cells, strict=True)
        previous_states = [(None, None), *zip(cells[:-1], states[:-1], strict=True)]
        recurrent_weights_t = recurrent_weights.mT
        grad_gates_t = grad_gates.mT
        for step, (cell, state) in reversed(list(zip(steps, previous_states, strict=True))):
            x_t, all_gates, input_gate, forget_gate, candidate, output_gate, tanh = step
            torch.mul(grad_state, tanh, out=grad_output_gate)
            grad_cell += _tanh_backward(grad_state * output_gate, tanh)
            doubled_grad_cell = grad_cell + grad_cell
            torch.mul(doubled_grad_cell, candidate, out=grad_input_gate).sub_(grad_cell)
            torch.mul(doubled_grad_cell, input_gate, out=grad_candidate)
            if cell is None:
                grad_forget_gate.zero_()
            else:
                torch.mul(grad_cell, cell, out=grad_forget_gate)
            _sigmoid_backward(grad_gates, all_gates, grad_input=grad_gates)
            grad_input_weights.baddbmm_(x_t, grad_gates_t)
            if state is not None:
                grad_recurrent_weights.baddbmm_(state, grad_gates_t)
                grad_state = torch.bmm(recurrent_weights_t, grad_gates)
                grad_cell *= forget_gate
        return None, grad_input_weights.mT * gate_factors, grad_recurrent_weights.mT * gate_factors
