"""Base class of losses."""

from torch import Tensor, where


class Loss:
    """Subclasses are frozen dataclasses, so that fits with equal losses can share one call."""

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The loss of each logit. `targets` has the same shape: 1.0 for resistant, else 0.0."""
        raise NotImplementedError

    def compute_weighted(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        return self(logits, targets) * weights


def compute_margins(logits: Tensor, positive: Tensor) -> Tensor:
    """The logit of each label's true class."""
    return where(positive, logits, -logits)
