"""The focal loss (Lin et al. 2017)."""

from dataclasses import dataclass
from typing import override

from torch import Tensor, where
from torch.nn.functional import logsigmoid

from amr_models.training.losses.base import Loss, compute_margins


@dataclass(frozen=True)
class Focal(Loss):
    alpha: float
    """The weight of positive labels. Negative ones get 1 - alpha."""
    gamma: float
    """The focusing exponent. Larger values reduce the weight of well-classified labels."""

    @override
    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        positive = targets.bool()
        margin = compute_margins(logits, positive)
        # Through logarithms, because the gradient of `(1 - p) ** gamma` is not finite at p = 1.
        modulating_factor = (self.gamma * logsigmoid(-margin)).exp()
        return -where(positive, self.alpha, 1 - self.alpha) * modulating_factor * logsigmoid(margin)
