"""A GRU (Cho et al. 2014) on drug strings.

`nn.GRU` spends its time between operations, over hundreds of time steps. Here the directions
run as one batch, and a step takes five operations forwards and two backwards.
"""

from typing import Any, NamedTuple, override

import numpy as np
import torch
from torch import Tensor, nn

from amr_models.recommender.embedders.base import DrugEmbedder
from amr_models.recommender.embedders.strings import (
    encode_tokens_one_hot,
    get_alphabet_size,
    get_string_lengths,
)
from amr_models.recommender.params import EMBEDDING_SIZE, RecommenderParams
from amr_models.training.acceleration import get_kernels
from amr_models.training.dropout import DropoutRng

WIDTH = 64


class TimeSteps(NamedTuple):
    """Tokens by time step. Strings are sorted longest first, and all end on the last step."""

    one_hot_tokens: Tensor
    active_counts: list[int]
    rank: Tensor
    step_offsets: Tensor
    """The index of each step's first token."""
    lengths: Tensor


class _Recurrence(torch.autograd.Function):
    """The final states. Every tensor has a leading axis of directions.

    `one_hot_tokens @ table` gives four column blocks: the inputs of the reset and update gates,
    the candidate's recurrent bias, and the candidate's input. `weights` feeds the first three.
    """

    @staticmethod
    @override
    def forward(
        ctx: Any, one_hot_tokens: Tensor, table: Tensor, weights: Tensor, active_counts: list[int]
    ) -> Tensor:
        gates = one_hot_tokens @ table
        states = gates.new_zeros(len(gates), sum(active_counts) + active_counts[-1], WIDTH)
        input_states, output_states = _split_step_states(states, active_counts)
        spans = (0, 3), (0, 2), (0, 1), (1, 2), (2, 3), (3, 4)
        views = (
            gates[..., start * WIDTH : stop * WIDTH].split(active_counts, 1)
            for start, stop in spans
        )
        for h, next_state, recurrent, both_gates, reset, update, hidden_candidate, new in zip(
            input_states, output_states, *views, strict=True
        ):
            recurrent.baddbmm_(h, weights)
            both_gates.sigmoid_()
            new.addcmul_(reset, hidden_candidate).tanh_()
            torch.lerp(new, h, update, out=next_state)
        ctx.save_for_backward(one_hot_tokens, weights, gates, states)
        ctx.active = active_counts
        return output_states[-1].clone()

    @staticmethod
    @override
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor, None]:
        one_hot_tokens, weights, gates, states = ctx.saved_tensors
        active_counts = ctx.active
        token_count = gates.shape[1]
        reset, update, hidden_candidate, new = gates.split(WIDTH, -1)
        h = states[:, :token_count]

        # Within a step every gradient is the new state's times a factor that is already known.
        factors = gates.new_empty(len(gates), token_count, 5, WIDTH)
        reset_factor, update_factor, candidate_factor, new_factor, state_factor = factors.unbind(2)
        torch.ops.aten.tanh_backward(1 - update, new, grad_input=new_factor)
        torch.mul(new_factor, reset, out=candidate_factor)
        torch.ops.aten.sigmoid_backward(
            new_factor * hidden_candidate, reset, grad_input=reset_factor
        )
        torch.ops.aten.sigmoid_backward(h - new, update, grad_input=update_factor)
        state_factor.copy_(update)

        recurrent = factors[:, :, :3].flatten(2)
        transposed = weights.mT.contiguous()
        steps = zip(
            *(tensor.split(active_counts, 1) for tensor in (factors, recurrent, state_factor)),
            strict=True,
        )
        gradient = gradient[:, :, None]
        for step, gate_gradient, state_gradient in reversed(list(steps)):
            step.mul_(gradient[:, : step.shape[1]])
            gradient = torch.baddbmm(state_gradient, gate_gradient, transposed)[:, :, None]
        return None, one_hot_tokens.mT @ factors[:, :, :4].flatten(2), h.mT @ recurrent, None


def _split_step_states(
    states: Tensor, active_counts: list[int]
) -> tuple[list[Tensor], list[Tensor]]:
    """Each step's states. A string that starts at a later step starts from zeros."""
    slots = states.split([*active_counts, active_counts[-1]], 1)
    output_states = [
        slot if slot.shape[1] == count else slot[:, :count]
        for slot, count in zip(slots[1:], active_counts, strict=True)
    ]
    return list(slots[:-1]), output_states


class Gru(DrugEmbedder[TimeSteps]):
    small_kernels = True

    def __init__(self, features: np.ndarray, params: RecommenderParams) -> None:
        super().__init__(features, params)
        self.directions = 2 if params.bidirectional else 1

        def create_uniform_parameter(rows: int) -> nn.Parameter:
            bound = WIDTH**-0.5
            return nn.Parameter(
                torch.empty(self.directions, rows, 3 * WIDTH).uniform_(-bound, bound)
            )

        self.input_weights = create_uniform_parameter(get_alphabet_size(features))
        self.input_bias = create_uniform_parameter(1)
        self.state_weights = create_uniform_parameter(WIDTH)
        self.state_bias = create_uniform_parameter(1)
        self.head = nn.Linear(WIDTH, EMBEDDING_SIZE)

    @override
    def build_layout(self, features: np.ndarray, device: torch.device) -> TimeSteps:
        lengths = get_string_lengths(features)
        order = np.argsort(-lengths, kind="stable")
        steps_remaining = np.arange(lengths.max())[::-1]
        step, string = np.nonzero(steps_remaining[:, None] < lengths[order])
        drug = order[string]
        remaining = steps_remaining[step]
        tokens = features[drug, lengths[drug] - 1 - remaining], features[drug, remaining]
        rows = encode_tokens_one_hot(
            np.stack(tokens[: self.directions]), self.input_weights.shape[1], device
        )
        active_counts = np.bincount(step)
        return TimeSteps(
            nn.functional.pad(rows, (0, 1), value=1.0),  # The last column takes the biases.
            active_counts.tolist(),
            torch.tensor(order.argsort(), device=device),
            torch.tensor(active_counts.cumsum() - active_counts, dtype=torch.int32, device=device),
            torch.tensor(lengths[order], dtype=torch.int32, device=device),
        )

    @override
    def encode_layout(self, layout: TimeSteps, rng: DropoutRng | None) -> Tensor:
        inputs = torch.cat([self.input_weights, self.input_bias], 1)
        bias = nn.functional.pad(self.state_bias, (0, 0, inputs.shape[1] - 1, 0))
        gates, new = inputs.split(2 * WIDTH, -1)
        gate_bias, hidden_candidate = bias.split(2 * WIDTH, -1)
        table = torch.cat([gates + gate_bias, hidden_candidate, new], -1)
        if kernels := get_kernels():
            final_states = kernels.compute_gru_states(
                layout.one_hot_tokens @ table,
                self.state_weights,
                layout.step_offsets,
                layout.lengths,
            )
        else:
            final_states = _Recurrence.apply(
                layout.one_hot_tokens, table, self.state_weights, layout.active_counts
            )
        return self.head(final_states.mean(0).index_select(0, layout.rank))
