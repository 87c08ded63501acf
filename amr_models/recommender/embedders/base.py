"""Base class of drug embedders."""

from typing import override

import numpy as np
import torch
from torch import Tensor, nn

from amr_models.recommender.branch import Branch
from amr_models.recommender.params import EMBEDDING_SIZE, RecommenderParams
from amr_models.training.dropout import DropoutRng


class DrugEmbedder[Layout](Branch):
    """Turns rows of drug features into vectors of 64, each independent of the others."""

    is_expensive = True
    """Whether encoding only a batch's drugs is faster than encoding all drugs."""
    divisor = EMBEDDING_SIZE**0.5
    """Divisor of the dot product with a spectrum embedding."""

    def __init__(self, features: np.ndarray, params: RecommenderParams) -> None:
        super().__init__()
        self.features = features
        self.origin = nn.Buffer(torch.zeros(0), persistent=False)
        self._full_layouts: dict[torch.device, Layout] = {}

    def build_layout(self, features: np.ndarray, device: torch.device) -> Layout:
        """Convert `features` to input tensors on `device`. Independent of the weights."""
        raise NotImplementedError

    def encode_layout(self, layout: Layout, rng: DropoutRng | None) -> Tensor:
        """Return a row for each drug. Shapes may depend on the layout, but not on the weights."""
        raise NotImplementedError

    @override
    def forward(self, drugs: Tensor | None = None, rng: DropoutRng | None = None) -> Tensor:
        """The embeddings of these drugs, or of all."""
        device = self.origin.device
        if drugs is not None:
            return self.encode_layout(
                self.build_layout(self.features[drugs.cpu().numpy()], device), rng
            )
        if device not in self._full_layouts:
            self._full_layouts[device] = self.build_layout(self.features, device)
        return self.encode_layout(self._full_layouts[device], rng)
