"""Binary cross-entropy."""

from dataclasses import dataclass
from typing import override

from torch import Tensor
from torch.nn import functional as F

from amr_models.training.losses.base import Loss, compute_margins


@dataclass(frozen=True)
class Bce(Loss):
    @override
    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        return -F.logsigmoid(compute_margins(logits, targets.bool()))

    @override
    def compute_weighted(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Equal to the base method up to rounding, in one fused operation."""
        return F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")
