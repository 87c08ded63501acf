"""The recommender's training step, for one fit or for several at once."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from amr_models.plugins import is_plugin
from amr_models.recommender.batches import Examples
from amr_models.recommender.fit import Fit
from amr_models.training.cuda_graph import GraphRunner, Stream
from amr_models.training.losses import make_loss
from amr_models.training.optim import Adam
from amr_models.training.plugin_modules import PluginAugmentation
from amr_models.training.runtime import to_device
from amr_models.training.stacking import StackedNetworks


def get_stack_key(fit: Fit) -> tuple[int, ...]:
    """Fits of one configuration can share a stack up to their next check if this is equal."""
    return fit.steps, fit.next_validation_step, fit.schedule.batch_size, fit.schedule.warm_up_steps


class Stack:
    """Fits that train in lockstep, each with separate batches, dropout and loss."""

    def __init__(self, fits: Sequence[Fit], stream: Stream) -> None:
        self.fits = fits
        self.stream = stream
        first_fit = fits[0]
        self._spectra = first_fit.device_split.spectra
        self._loss = make_loss(first_fit.params.loss, first_fit.params, first_fit.code)
        self._augment = None
        if is_plugin(first_fit.params.augmentation):
            self._augment = PluginAugmentation(first_fit.params, first_fit.code)
        self._examples, self._offsets = Examples.concatenate_tables(
            [fit.device_split.examples for fit in fits]
        )
        self._stacked = None
        if len(fits) > 1:
            self._stacked = StackedNetworks(
                [fit.network for fit in fits],
                [fit.adam for fit in fits],
                [fit.rng for fit in fits],
                first_fit.params.weight_decay,
            )
        self._runner = GraphRunner(stream, [fit.rng.generator for fit in fits])
        self._totals = self._spectra.new_zeros(2, len(fits))
        """Each fit's summed loss and number of labels since its last check."""

    def iter_steps(self, count: int | None = None) -> Iterator[None]:
        """Queue one step per iteration: `count` steps, or all up to the next validation."""
        first_fit = self.fits[0]
        start = first_fit.steps
        warm_up_steps = first_fit.schedule.warm_up_steps
        stop = first_fit.next_validation_step
        if count:
            stop = min(start + count, *(fit.schedule.total_steps for fit in self.fits))
        rows = [
            fit.schedule.get_batches(fit.seed, start, stop) + offset
            for fit, offset in zip(self.fits, self._offsets, strict=True)
        ]
        batches = to_device(np.stack(rows, 1) if self._stacked else rows[0], self._spectra.device)
        self._totals.zero_()
        for step, batch in enumerate(batches, start + 1):
            if step <= warm_up_steps or step == start + 1:
                self._adam.set_lr(first_fit.params.lr * min(step, warm_up_steps) / warm_up_steps)
            self._runner.run(self.run_step, batch)
            for fit in self.fits:
                fit.steps = step
            yield

    def run_step(self, batch: Tensor) -> None:
        """`batch` has rows of the examples, and a leading axis of fits if there are several."""
        examples = self._examples
        logits = self._compute_logits(examples.spectrum[batch], examples.drugs[batch])
        weights = examples.weights[batch]
        loss_sum = self._loss.compute_weighted(logits, examples.targets[batch], weights).sum(
            (-2, -1)
        )
        label_count = weights.sum((-2, -1))
        self._adam.step(loss_sum, label_count.reciprocal())
        self._totals += torch.stack([loss_sum.detach(), label_count]).view_as(self._totals)

    def run_validation(self) -> None:
        losses = (self._totals[0] / self._totals[1]).tolist()
        for fit, loss in zip(self.fits, losses, strict=True):
            fit.run_validation(loss)

    def unstack_fits(self) -> None:
        """Call before the fits join other stacks. This one is unusable afterwards."""
        if self._stacked:
            self._stacked.unstack_networks()

    @property
    def _adam(self) -> Adam:
        return (self._stacked or self.fits[0]).adam

    def _compute_logits(self, spectra: Tensor, drugs: Tensor) -> Tensor:
        if self._stacked:
            intensities = self._spectra.index_select(0, spectra.flatten())
            return self._stacked(intensities.unflatten(0, spectra.shape), drugs)
        rows = None
        if spectra.is_cpu:  # Elsewhere shapes must be fixed, for a CUDA graph.
            spectra, rows = spectra.unique(return_inverse=True)
        fit = self.fits[0]
        intensities = self._spectra.index_select(0, spectra)
        if self._augment:
            intensities = self._augment(intensities, fit.rng.draw_seed())
        return fit.network(intensities, drugs, fit.rng, rows)
