"""Adapter for a plugin loss."""

from typing import override

import torch
from torch import Tensor, nn

from amr_models.training.losses.base import Loss
from data_prep.errors import InputError


class PluginLoss(Loss):
    """Calls a plugin loss with one fit's labels at a time, as flat tensors without padding.

    It may return a loss for each label, or their mean.
    """

    def __init__(self, name: str, function: nn.Module) -> None:
        self._name = name
        self._function = function

    @override
    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        """`logits` and `targets` have the shape fits × labels."""
        return torch.stack(
            [self._compute_label_losses(*fit) for fit in zip(logits, targets, strict=True)]
        )

    @override
    def compute_weighted(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        valid_mask = weights.bool()
        label_losses = (
            self._compute_label_losses(logits[valid_mask], targets[valid_mask])
            * weights[valid_mask]
        )
        return torch.zeros_like(logits).masked_scatter(valid_mask, label_losses)

    def _compute_label_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        if isinstance(self._function, nn.Module):
            self._function.to(logits.device)
        loss = self._function(logits, targets)
        if loss.shape not in ((), logits.shape):
            raise InputError(
                f"{self._name} must return one number, or one for each of {len(logits)} labels; "
                f"got shape {tuple(loss.shape)}."
            )
        return loss.expand_as(logits)
