"""Cross-entropy with a weight for each class."""

from dataclasses import dataclass
from typing import override

from torch import Tensor, where
from torch.nn.functional import logsigmoid

from amr_models.training.losses.base import Loss, compute_margins


@dataclass(frozen=True)
class Balanced(Loss):
    alpha: float
    """The weight of positive labels. Negative ones get 1 - alpha."""

    @override
    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        positive = targets.bool()
        return -where(positive, self.alpha, 1 - self.alpha) * logsigmoid(
            compute_margins(logits, positive)
        )
