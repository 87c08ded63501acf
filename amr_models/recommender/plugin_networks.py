"""Adapters for plugin embedders, which are plain torch modules."""

from typing import override

import numpy as np
from torch import Tensor

from amr_models.plugins import Code
from amr_models.recommender.embedders.linear import VectorEmbedder
from amr_models.recommender.params import EMBEDDING_SIZE, RecommenderParams
from amr_models.recommender.spectrum_embedders.base import SpectrumEmbedder
from amr_models.training.dropout import DropoutRng
from amr_models.training.plugin_modules import build_network, require_shape
from amr_models.training.runtime import use_seed


class PluginNetwork(SpectrumEmbedder):
    """Sets a plugin module's training mode, and seeds it from the fit's RNG."""

    capturable = False  # A plugin may synchronise, use dynamic shapes or branch in Python.

    def __init__(
        self, param_name: str, params: RecommenderParams, code: Code, inputs: int, outputs: int
    ) -> None:
        super().__init__()
        self.name = getattr(params, param_name)
        self.outputs = outputs
        self.module = build_network(param_name, params, code, inputs, outputs)

    @override
    def forward(
        self, x: Tensor, rng: DropoutRng | None = None, rows: Tensor | None = None
    ) -> Tensor:
        x = x.clone() if rows is None else x.index_select(0, rows)  # It may mutate `x`.
        if self.module.training != (rng is not None):
            self.module.train(rng is not None)
        with use_seed(rng.draw_seed() if rng else 0, x.device):
            return require_shape(self.name, self.module(x), len(x), self.outputs)


class PluginDrugEmbedder(VectorEmbedder):
    capturable = stackable = False

    def __init__(self, features: np.ndarray, params: RecommenderParams, code: Code) -> None:
        super().__init__(features, params)
        self.network = PluginNetwork("embedder", params, code, features.shape[1], EMBEDDING_SIZE)

    @override
    def encode_layout(self, layout: Tensor, rng: DropoutRng | None) -> Tensor:
        return self.network(layout, rng)
