"""The paper's multi-layer perceptron."""

from collections.abc import Iterable
from itertools import pairwise
from typing import cast, override

from torch import Tensor, nn
from torch.nn import functional as F

from amr_models.recommender.params import SIZES, RecommenderParams
from amr_models.recommender.spectrum_embedders.base import SpectrumEmbedder
from amr_models.training.dropout import DropoutRng


class Mlp(SpectrumEmbedder):
    stackable = small_kernels = True

    def __init__(self, inputs: int, outputs: int, params: RecommenderParams) -> None:
        super().__init__()
        widths = (inputs, *SIZES[params.size], outputs)
        self.layers = nn.ModuleList(nn.Linear(*shape) for shape in pairwise(widths))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in SIZES[params.size])
        self.rate = params.dropout

    @override
    def forward(
        self, x: Tensor, rng: DropoutRng | None = None, rows: Tensor | None = None
    ) -> Tensor:
        first_layer, *later_layers = cast(Iterable[nn.Linear], self.layers)
        # BLAS is faster with the large matrix on the left.
        x = (first_layer.weight @ x.T).T.contiguous() + first_layer.bias
        # No dropout precedes the first layer, so a repeated spectrum passes through it only once.
        x = x if rows is None else x.index_select(0, rows)
        # One draw and one mask serve all layers, because on a GPU each operation is a kernel.
        sizes = [len(x) * layer.in_features for layer in later_layers]
        masks = (
            rng.compute_mask(rng.draw_integers([sum(sizes)]), self.rate, x).split(sizes)
            if rng and sizes
            else []
        )
        for depth, (norm, layer) in enumerate(zip(self.norms, later_layers, strict=True)):
            x = F.gelu(x)
            if rng:
                x = x * masks[depth].view_as(x)
            x = layer(norm(x))
        return x
