"""A transformer on drug strings, summarised at a leading CLS token."""

from typing import NamedTuple, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amr_models.recommender.embedders.base import DrugEmbedder
from amr_models.recommender.embedders.blocks import (
    FeedForward,
    apply_layer_norm,
    draw_dropout_noise,
)
from amr_models.recommender.embedders.strings import (
    encode_tokens_one_hot,
    get_alphabet_size,
    get_string_lengths,
)
from amr_models.recommender.params import EMBEDDING_SIZE, RecommenderParams
from amr_models.training.acceleration import get_kernels
from amr_models.training.dropout import DropoutRng

WIDTH = 64
HEAD_COUNT = 8
DEPTH = 4
LEARNED_POSITION_COUNT = 512
"""Fixed, so that a trained model accepts longer strings. Later positions use the last embedding."""


class Bucket(NamedTuple):
    """Strings that attend in one call, padded to one length."""

    string_count: int
    length: int
    mask: Tensor | None


class Tokens(NamedTuple):
    """The tokens of all buckets, concatenated, longest strings first."""

    one_hot_tokens: Tensor
    positions: Tensor
    buckets: list[Bucket]
    starts: Tensor
    rank: Tensor
    spans: Tensor
    """For each string, the index of its first token, and its lengths with and without padding."""


class AttentionBlock(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.query = nn.Linear(WIDTH, WIDTH)
        self.key = nn.Linear(WIDTH, WIDTH)
        self.value = nn.Linear(WIDTH, WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)
        self.feed_forward = FeedForward(WIDTH, rate)

    @override
    def forward(self, x: Tensor, tokens: Tokens, rng: DropoutRng | None, only_cls: bool) -> Tensor:
        normed = queries = apply_layer_norm(self.norm, x)
        if only_cls:
            x = x.index_select(0, tokens.starts)
            queries = normed.index_select(0, tokens.starts)
        projections = self.query(queries), self.key(normed), self.value(normed)
        if kernels := get_kernels():
            max_length = tokens.buckets[0].length
            attended = kernels.compute_attention(*projections, tokens.spans, max_length, HEAD_COUNT)
        else:
            attended = _attend_by_bucket(*projections, tokens.buckets, only_cls)
        x = x + self.out(attended)
        return self.feed_forward(x, draw_dropout_noise(x, rng))


def _attend_by_bucket(
    query: Tensor, key: Tensor, value: Tensor, buckets: list[Bucket], only_cls: bool
) -> Tensor:
    sizes = [bucket.string_count * bucket.length for bucket in buckets]
    query_sizes = [bucket.string_count for bucket in buckets] if only_cls else sizes
    parts = query.split(query_sizes), key.split(sizes), value.split(sizes)
    outputs = []
    for bucket, *inputs in zip(buckets, *parts, strict=True):
        q, k, v = (
            tensor.view(bucket.string_count, -1, HEAD_COUNT, WIDTH // HEAD_COUNT).transpose(1, 2)
            for tensor in inputs
        )
        output = F.scaled_dot_product_attention(q, k, v, bucket.mask)
        outputs.append(output.transpose(1, 2).reshape(-1, WIDTH))
    return torch.cat(outputs)


class Transformer(DrugEmbedder[Tokens]):
    small_kernels = True

    def __init__(self, features: np.ndarray, params: RecommenderParams) -> None:
        super().__init__(features, params)
        self.table = nn.Parameter(torch.randn(get_alphabet_size(features), WIDTH))
        self.cls = nn.Parameter(torch.randn(1, WIDTH))
        self.blocks = nn.ModuleList(AttentionBlock(params.dropout) for _ in range(DEPTH))
        self.head = nn.Linear(WIDTH, EMBEDDING_SIZE)
        self.places: Tensor = (
            nn.Parameter(torch.randn(LEARNED_POSITION_COUNT, WIDTH))
            if params.positions == "learned"
            else nn.Buffer(_compute_sinusoids(features.shape[1]), persistent=False)
        )

    @override
    def build_layout(self, features: np.ndarray, device: torch.device, pad: bool = False) -> Tokens:
        # Padding dominates the cost on a CPU, and the number of calls on a GPU.
        min_length_ratio = 0.6 if pad or device.type != "cpu" else 1.0
        lengths = get_string_lengths(features) + 1
        order = np.argsort(-lengths, kind="stable")
        lengths = lengths[order]
        features = np.pad(features[order], ((0, 0), (1, 0)))
        buckets = []
        padded_lengths = np.empty_like(lengths)
        start = 0
        while start < len(lengths):
            stop = (lengths >= min_length_ratio * lengths[start]).sum()
            padded_lengths[start:stop] = length = int(lengths[start])
            valid_mask = np.arange(length) < lengths[start:stop, None, None, None]
            mask = None if valid_mask.all() else torch.tensor(valid_mask, device=device)
            buckets.append(Bucket(int(stop - start), length, mask))
            start = stop
        rows, positions = np.nonzero(np.arange(features.shape[1]) < padded_lengths[:, None])
        starts = padded_lengths.cumsum() - padded_lengths
        return Tokens(
            encode_tokens_one_hot(features[rows, positions], len(self.table), device),
            torch.tensor(positions.clip(max=len(self.places)), device=device),
            buckets,
            torch.tensor(starts, device=device),
            torch.tensor(order.argsort(), device=device),
            torch.tensor(
                np.stack([starts, padded_lengths, lengths], 1), dtype=torch.int32, device=device
            ),
        )

    @override
    def encode_layout(self, layout: Tokens, rng: DropoutRng | None) -> Tensor:
        position_embeddings = torch.cat([self.cls, self.places])
        x = layout.one_hot_tokens @ self.table + position_embeddings.index_select(
            0, layout.positions
        )
        for depth, block in enumerate(self.blocks, 1):
            # Nothing reads the last block's other outputs.
            x = block(x, layout, rng, only_cls=depth == DEPTH)
        return self.head(x.index_select(0, layout.rank))


def _compute_sinusoids(length: int) -> Tensor:
    """Positional encodings (Vaswani et al. 2017)."""
    angles = torch.arange(length)[:, None] / 10000 ** (torch.arange(0, WIDTH, 2) / WIDTH)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
