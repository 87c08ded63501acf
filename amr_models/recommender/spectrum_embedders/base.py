"""Base class of spectrum embedders."""

from typing import override

from torch import Tensor

from amr_models.recommender.branch import Branch
from amr_models.training.dropout import DropoutRng


class SpectrumEmbedder(Branch):
    """Turns each spectrum into a vector. The constructor takes `(inputs, outputs, params)`."""

    @override
    def forward(
        self, x: Tensor, rng: DropoutRng | None = None, rows: Tensor | None = None
    ) -> Tensor:
        """The vectors of `x[rows]`, or of all of `x`. Dropout applies only if `rng` is given."""
        raise NotImplementedError
