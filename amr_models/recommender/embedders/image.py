"""A 2-D CNN on drawings of drugs.

Max-pooling passes a gradient to one pixel of each channel. So the whole image goes through
without a gradient, and then only those pixels' receptive fields go through again with one,
under the same dropout masks. The result and its gradient are those of the plain network.
"""

from typing import override

import numpy as np
import torch
from torch import Tensor, nn

from amr_models.recommender.embedders.base import DrugEmbedder
from amr_models.recommender.embedders.blocks import EXPANSION, ConvBlock
from amr_models.recommender.params import EMBEDDING_SIZE, RecommenderParams
from amr_models.training.dropout import DropoutRng

STRIDE = 2
DEPTH = 2

Draws = list[Tensor | None]
"""Dropout's random numbers, for each block."""


class ImageCnn(DrugEmbedder[Tensor]):
    def __init__(self, features: np.ndarray, params: RecommenderParams) -> None:
        super().__init__(features, params)
        assert params.width and params.kernel
        self.width = params.width
        self.kernel = params.kernel
        # A convolution whose stride equals its kernel is a linear layer on tiles.
        self.stem = nn.Linear(STRIDE * STRIDE * 3, self.width)
        self.blocks = nn.ModuleList(
            ConvBlock(self.width, (self.kernel, self.kernel), params.dropout) for _ in range(DEPTH)
        )
        self.head = nn.Linear(self.width, EMBEDDING_SIZE)

    @override
    def build_layout(self, features: np.ndarray, device: torch.device) -> Tensor:
        image_count = len(features)
        side_length = features.shape[1] // STRIDE
        tiles = features.reshape(image_count, side_length, STRIDE, side_length, STRIDE, 3).swapaxes(
            2, 3
        )
        return (
            torch.tensor(tiles.reshape(image_count, side_length, side_length, -1), device=device)
            / 255
        )

    @override
    def encode_layout(self, layout: Tensor, rng: DropoutRng | None) -> Tensor:
        # A few images at a time stay in a CPU's cache.
        chunks = layout.split(2) if layout.is_cpu else [layout]
        return self.head(
            torch.cat([self._compute_pooled_features(images, rng) for images in chunks])
        )

    def _compute_pooled_features(self, images: Tensor, rng: DropoutRng | None) -> Tensor:
        shape = (*images.shape[:-1], EXPANSION * self.width)
        draws = [rng.draw_integers(shape) if rng else None for _ in self.blocks]
        patches_are_cheaper = self.width * self.kernel**2 < images.shape[1] * images.shape[2] / 2
        if not (torch.is_grad_enabled() and patches_are_cheaper):
            return self.compute_feature_map(images, draws).max(1).values
        with torch.no_grad():
            peaks = self.compute_feature_map(images, draws).max(1).indices
        return self._compute_peak_features(peaks, images, draws)

    def compute_feature_map(self, images: Tensor, draws: Draws) -> Tensor:
        """Return activations of shape images × pixels × channels."""
        x = self.stem(images)
        for block, block_draws in zip(self.blocks, draws, strict=True):
            x = block(x, block_draws)
        return x.flatten(1, 2)

    def _compute_peak_features(self, peaks: Tensor, images: Tensor, draws: Draws) -> Tensor:
        """Compute each channel at its pixel index in `peaks` (images × channels)."""
        image_count, side_length = images.shape[:2]

        def get_patch_indices(radius: int) -> tuple[Tensor, Tensor]:
            """Pixel indices around each peak, and whether each lies inside its image."""
            offsets = torch.arange(-radius, radius + 1, device=peaks.device)
            rows = (peaks // side_length)[..., None, None] + offsets[:, None]
            columns = (peaks % side_length)[..., None, None] + offsets
            valid_mask = (
                (rows >= 0) & (rows < side_length) & (columns >= 0) & (columns < side_length)
            )
            image_offsets = (
                torch.arange(image_count, device=peaks.device)[:, None, None, None] * side_length**2
            )
            pixels = (image_offsets + rows * side_length + columns) * valid_mask
            return pixels.flatten(0, 1), valid_mask.flatten(0, 1)[..., None]

        def gather_pixels(source: Tensor, pixels: Tensor) -> Tensor:
            return nn.functional.embedding(pixels, source.flatten(0, 2))

        pixels, valid_mask = get_patch_indices(DEPTH * (self.kernel // 2))
        x = self.stem(gather_pixels(images, pixels))
        for depth, (block, block_draws) in enumerate(zip(self.blocks, draws, strict=True), 1):
            pixels, next_valid_mask = get_patch_indices((DEPTH - depth) * (self.kernel // 2))
            x = block(
                x,
                None if block_draws is None else gather_pixels(block_draws, pixels),
                valid_mask,
                pad=False,
            )
            valid_mask = next_valid_mask
        return x.view(image_count, self.width, self.width).diagonal(dim1=1, dim2=2)
