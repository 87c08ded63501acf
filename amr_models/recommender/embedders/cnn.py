"""A 1-D CNN on drug strings."""

from typing import NamedTuple, override

import numpy as np
import torch
from torch import Tensor, nn

from amr_models.recommender.embedders.base import DrugEmbedder
from amr_models.recommender.embedders.blocks import ConvBlock, draw_dropout_noise
from amr_models.recommender.embedders.strings import (
    encode_tokens_one_hot,
    get_alphabet_size,
    get_string_lengths,
)
from amr_models.recommender.params import EMBEDDING_SIZE, RecommenderParams
from amr_models.training.dropout import DropoutRng
from data_prep.drugs.features import PADDING_TOKEN

DEPTH = 4


class PackedStrings(NamedTuple):
    """All strings concatenated, with enough padding that no kernel window spans two."""

    one_hot_tokens: Tensor
    valid_mask: Tensor
    token_indices: Tensor
    """Each drug's token indices, padded by repeating the last index."""


class Cnn(DrugEmbedder[PackedStrings]):
    small_kernels = True

    def __init__(self, features: np.ndarray, params: RecommenderParams) -> None:
        super().__init__(features, params)
        assert params.width and params.kernel
        width = params.width
        kernel = params.kernel
        self.gap = kernel // 2
        self.stem = nn.Linear(get_alphabet_size(features), width)
        self.blocks = nn.ModuleList(
            ConvBlock(width, (1, kernel), params.dropout) for _ in range(DEPTH)
        )
        self.head = nn.Linear(width, EMBEDDING_SIZE)

    @override
    def build_layout(self, features: np.ndarray, device: torch.device) -> PackedStrings:
        lengths = get_string_lengths(features)
        ends = (lengths + self.gap).cumsum()
        offsets = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
        token_indices = (ends - lengths - self.gap)[:, None] + offsets
        tokens = np.full(ends[-1], PADDING_TOKEN)
        tokens[token_indices] = np.take_along_axis(features, offsets, 1)
        return PackedStrings(
            encode_tokens_one_hot(tokens, self.stem.in_features, device),
            torch.tensor(tokens[:, None] != PADDING_TOKEN, dtype=torch.float32, device=device),
            torch.tensor(token_indices, device=device),
        )

    @override
    def encode_layout(self, layout: PackedStrings, rng: DropoutRng | None) -> Tensor:
        x = self.stem(layout.one_hot_tokens)
        for block in self.blocks:
            x = block(x, draw_dropout_noise(x, rng), layout.valid_mask)
        peaks = nn.functional.embedding(layout.token_indices, x.detach()).max(1).indices
        return self.head(x.gather(0, layout.token_indices.gather(1, peaks)))
