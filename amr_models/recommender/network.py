"""The two branches, and their scaled dot product."""

from collections.abc import Iterable
from pkgutil import resolve_name
from typing import override

import numpy as np
import torch
from torch import Tensor, nn

from amr_models.plugins import Code, is_plugin
from amr_models.recommender.embedders import get_embedder
from amr_models.recommender.embedders.base import DrugEmbedder
from amr_models.recommender.noise import Jitter
from amr_models.recommender.params import EMBEDDING_SIZE, NO_EMBEDDER, RecommenderParams
from amr_models.recommender.plugin_networks import PluginDrugEmbedder, PluginNetwork
from amr_models.recommender.spectrum_embedders import SPECTRUM_EMBEDDERS
from amr_models.recommender.spectrum_embedders.base import SpectrumEmbedder
from amr_models.training.dropout import DropoutRng
from amr_models.training.runtime import use_seed

CHUNK_ROW_COUNT = 2048


class Scaler(nn.Module):
    def __init__(self, feature_count: int, kind: str) -> None:
        super().__init__()
        self.kind = kind
        if kind != "none":
            self.shift = nn.Buffer(torch.zeros(feature_count))
            self.scale = nn.Buffer(torch.ones(feature_count))

    def fit(self, mean: np.ndarray, variance: np.ndarray) -> None:
        """Set the shift and scale: per feature for `standard`, and one shared scale otherwise.

        `standard` zeroes a feature with infinite `variance`. The others count it as constant.
        """
        if self.kind != "standard":
            variance = np.where(np.isinf(variance), 0, variance)
        if self.kind == "centred":
            variance = np.full_like(mean, np.mean(variance))
        if self.kind == "global":
            variance = np.full_like(mean, np.mean(variance + mean**2))
            mean = 0 * mean
        self.shift.copy_(torch.from_numpy(mean))
        self.scale.copy_(torch.from_numpy(np.where(variance > 0, variance, 1) ** -0.5))

    @override
    def forward(self, x: Tensor) -> Tensor:
        return x if self.kind == "none" else (x - self.shift).mul_(self.scale)


class Recommender(nn.Module):
    """Dropout applies where a `DropoutRng` is passed. There is no training mode."""

    def __init__(
        self,
        params: RecommenderParams,
        feature_count: int,
        drug_features: np.ndarray,
        seed: int,
        code: Code,
    ) -> None:
        super().__init__()
        output_count = drug_features.shape[1] if params.embedder == NO_EMBEDDER else EMBEDDING_SIZE
        self.scaler = Scaler(feature_count, params.scaling)
        self.input_dropout = params.input_dropout
        self.jitter = Jitter(params.shift, params.height_noise)
        with use_seed(seed):
            self.spectra: SpectrumEmbedder = (
                PluginNetwork("spectrum_embedder", params, code, feature_count, output_count)
                if params.spectrum_embedder not in SPECTRUM_EMBEDDERS
                else resolve_name(SPECTRUM_EMBEDDERS[params.spectrum_embedder])(
                    feature_count, output_count, params
                )
            )
            self.drugs: DrugEmbedder = (
                PluginDrugEmbedder(drug_features, params, code)
                if is_plugin(params.embedder)
                else resolve_name(get_embedder(params.embedder).network)(drug_features, params)
            )
        self.capturable = self.spectra.capturable and self.drugs.capturable
        self.stackable = self.spectra.stackable and self.drugs.stackable
        self.small_kernels = self.spectra.small_kernels and self.drugs.small_kernels

    @override
    def forward(
        self,
        intensities: Tensor,
        drugs: Tensor,
        rng: DropoutRng | None = None,
        rows: Tensor | None = None,
    ) -> Tensor:
        """Logits of resistance for each of `intensities[rows]`, and its row of `drugs`."""
        unique_drugs = None
        # The CPU encodes only the batch's drugs. A CUDA graph needs fixed shapes, and encodes all.
        if self.drugs.is_expensive and drugs.is_cpu:
            unique_drugs, drugs = drugs.unique(return_inverse=True)
        if rng and (self.input_dropout or any(self.jitter)):
            # Each repeat of a spectrum gets its own noise.
            x = intensities if rows is None else intensities[rows]
            rows = None
            x = self.scaler(self.jitter(x, rng))
            x = rng.apply_dropout(x, self.input_dropout) if self.input_dropout else x
        else:
            x = self.scaler(intensities)
        logits = self.spectra(x, rng, rows) @ self.drugs(unique_drugs, rng).T
        return logits.gather(1, drugs) / self.drugs.divisor

    @torch.no_grad()
    def embed_spectra(self, intensities: Tensor, rows: Tensor | None = None) -> Tensor:
        """The embeddings of these rows, or of all."""
        blocks: Iterable[Tensor] = intensities.split(CHUNK_ROW_COUNT)
        if rows is not None:
            blocks = (
                intensities.index_select(0, block_rows)
                for block_rows in rows.split(CHUNK_ROW_COUNT)
            )
        return torch.cat([self.spectra(self.scaler(block)) for block in blocks])

    @torch.no_grad()
    def score_all(self, intensities: Tensor, rows: Tensor | None = None) -> Tensor:
        """Logits of resistance, spectra by drugs."""
        return self.embed_spectra(intensities, rows) @ self.drugs().T / self.drugs.divisor
