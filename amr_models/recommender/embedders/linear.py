"""At most one linear layer on a vector of drug features."""

from typing import override

import numpy as np
import torch
from torch import Tensor, nn

from amr_models.recommender.embedders.base import DrugEmbedder
from amr_models.recommender.params import EMBEDDING_SIZE, RecommenderParams
from amr_models.training.dropout import DropoutRng


class VectorEmbedder(DrugEmbedder[Tensor]):
    is_expensive = False
    stackable = True

    @override
    def build_layout(self, features: np.ndarray, device: torch.device) -> Tensor:
        return torch.tensor(features, device=device)


class IdentityEmbedder(VectorEmbedder):
    """No embedding: a one-hot row selects the drug's output node of the spectrum network."""

    divisor = 1

    @override
    def encode_layout(self, layout: Tensor, rng: DropoutRng | None) -> Tensor:
        return layout


class Projection(VectorEmbedder):
    def __init__(self, features: np.ndarray, params: RecommenderParams) -> None:
        super().__init__(features, params)
        self.layer = nn.Linear(features.shape[1], EMBEDDING_SIZE)

    @override
    def encode_layout(self, layout: Tensor, rng: DropoutRng | None) -> Tensor:
        return self.layer(layout)


class Lookup(Projection):
    """For one-hot rows: each drug starts as a standard normal vector, as in an embedding table."""

    def __init__(self, features: np.ndarray, params: RecommenderParams) -> None:
        super().__init__(features, params)
        self.layer = nn.Linear(features.shape[1], EMBEDDING_SIZE, bias=False)
        nn.init.normal_(self.layer.weight)
