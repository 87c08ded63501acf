"""Convolutions along the m/z axis, before the multi-layer perceptron."""

import math
from typing import override

from torch import Tensor, nn
from torch.nn import functional as F

from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.spectrum_embedders.base import SpectrumEmbedder
from amr_models.recommender.spectrum_embedders.mlp import Mlp
from amr_models.training.dropout import DropoutRng

CHANNELS = (8, 4)
KERNEL = 7
STRIDE = 2


class Cnn(SpectrumEmbedder):
    """Preserves feature positions, because a peak's meaning depends on its m/z."""

    def __init__(self, inputs: int, outputs: int, params: RecommenderParams) -> None:
        super().__init__()
        self.first = nn.Conv1d(1, CHANNELS[0], KERNEL, STRIDE, KERNEL // 2)
        self.second = nn.Conv1d(*CHANNELS, KERNEL, STRIDE, KERNEL // 2)
        self.head = Mlp(CHANNELS[1] * math.ceil(inputs / STRIDE**2), outputs, params)

    @override
    def forward(
        self, x: Tensor, rng: DropoutRng | None = None, rows: Tensor | None = None
    ) -> Tensor:
        features = self.second(F.gelu(self.first(x[:, None])))
        return self.head(features.flatten(1), rng, rows)
