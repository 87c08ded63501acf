"""One epoch of many ICU fits, trained as one stack."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from amr_models.icu.model import predict_rows
from amr_models.icu.replicates import IcuReplicates
from amr_models.training.cuda_graph import GraphRunner, Stream
from amr_models.training.dropout import compute_dropout_mask
from amr_models.training.optim import Adam, AdamState
from amr_models.training.runtime import to_device

CHUNK_STEP_COUNT = 64
"""Dropout is drawn for this many steps at a time, which bounds its memory."""


class IcuStack:
    """The running fits of configurations that have the same `stack_key`."""

    def __init__(self, members: Sequence[IcuReplicates], inputs: Tensor, mdr: Tensor) -> None:
        self._members = members
        self._inputs = inputs
        self._mdr = mdr
        self._fits = [(member, fit) for member in members for fit in member.running]
        first = members[0]
        self._params = first.params
        self._step_count = first.steps_per_epoch
        self._network = first.network
        self._augment = first.augment
        self._seed_generators = (
            [
                np.random.default_rng([*member.fit_keys[fit], member.epoch + 1, 1])
                for member, fit in self._fits
            ]
            if first.params.has_plain_modules
            else []
        )
        """One generator per fit, which seeds plugin modules."""

        def stack_arrays(name: str) -> Tensor:
            rows = [member.arrays[name][member.running] for member in members]
            return to_device(np.concatenate(rows), inputs.device)

        self._weights = stack_arrays("weights").requires_grad_()
        step_count = inputs.new_full((), first.epoch * first.steps_per_epoch)
        state = AdamState([stack_arrays("means")], [stack_arrays("squares")], [step_count])
        self._adam = Adam([self._weights], state=state)
        self._adam.set_lr(first.params.lr)
        self._loss_totals = inputs.new_zeros(len(self._fits))
        runs = groupby(member.loss for member, _ in self._fits)
        self._losses = [(loss, len(list(run))) for loss, run in runs]
        """Each loss, and the number of consecutive fits that have it."""

    def iter_steps(self, stream: Stream) -> Iterator[None]:
        """Enqueue one training step per iteration, for one epoch."""
        params = self._params
        inputs = self._inputs
        runner = GraphRunner(stream)
        rngs = [
            np.random.default_rng([*member.fit_keys[fit], member.epoch + 1])
            for member, fit in self._fits
        ]
        batch_rows = [
            np.resize(rng.permutation(member.train[fit]), (self._step_count, params.batch_size))
            for (member, fit), rng in zip(self._fits, rngs, strict=True)
        ]
        for batches in to_device(np.stack(batch_rows, 1), inputs.device).split(CHUNK_STEP_COUNT):
            # One mask serves all of a window's slots, and never drops the presence input.
            mask_shape = len(batches), params.batch_size, inputs.shape[-1]
            draws = np.stack(
                [rng.integers(-(2**15), 2**15, mask_shape, np.int16) for rng in rngs], 1
            )
            masks = compute_dropout_mask(to_device(draws, inputs.device), params.dropout, inputs)
            masks[..., -1].fill_(1)
            for rows, mask, mdr in zip(batches, masks, self._mdr[batches], strict=True):
                runner.run(self.run_step, rows, mask, mdr)
                yield
        stream.wait_for_steps()  # The runner's graph must outlive its replays.

    def run_step(self, rows: Tensor, mask: Tensor, mdr: Tensor) -> None:
        x = self._inputs.index_select(1, rows.flatten()).view(-1, *mask.shape).mul_(mask)
        if self._augment:  # It takes one fit's windows at a time, as batch × slots × inputs.
            pairs = zip(x.permute(1, 2, 0, 3), self._next_seeds(), strict=True)
            x = (
                torch.stack([self._augment(*pair) for pair in pairs])
                .permute(2, 0, 1, 3)
                .contiguous()
            )
        fit_losses = self._compute_loss(
            self._network.logits(self._weights, x, self._next_seeds()), mdr
        ).mean(1)
        self._adam.step(fit_losses.sum())
        self._loss_totals += fit_losses.detach()

    def finish_epoch(self) -> None:
        """Validate the fits, and copy their state back to their configurations."""
        weights = self._weights.detach()
        state = self._adam.get_state()
        val_rows = [member.val[fit] for member, fit in self._fits]
        logits = predict_rows(self._network, weights, self._inputs, val_rows)
        results = {
            "weights": weights,
            "means": state.means[0],
            "squares": state.squares[0],
            "loss": self._loss_totals / self._step_count,
        }
        arrays = {name: tensor.cpu().numpy() for name, tensor in results.items()}
        start = 0
        for member in self._members:
            member_rows = slice(start, start := start + len(member.running))
            member.finish_epoch(
                {name: array[member_rows] for name, array in arrays.items()}, logits[member_rows]
            )

    def _next_seeds(self) -> list[int]:
        return [int(rng.integers(2**63)) for rng in self._seed_generators]

    def _compute_loss(self, logits: Tensor, mdr: Tensor) -> Tensor:
        losses, sizes = zip(*self._losses, strict=True)
        if len(losses) == 1:
            return losses[0](logits, mdr)
        parts = zip(losses, logits.split(sizes), mdr.split(sizes), strict=True)
        return torch.cat([loss(loss_logits, targets) for loss, loss_logits, targets in parts])
