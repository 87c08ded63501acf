"""An upper bound on a small network's memory, which needs neither torch nor a training step."""

import math
from itertools import pairwise

from amr_models.hardware.synthetic_data import DataShape
from amr_models.recommender.embedders import get_embedder
from amr_models.recommender.params import EMBEDDING_SIZE, SIZES, RecommenderParams
from amr_models.spectra.transform import Transform

BYTES_PER_WEIGHT = 24
"""The weights, their best and averaged copies, Adam's two moments, and the gradient."""
BYTES_PER_ACTIVATION = {"mlp": 32, "cnn": 96}
"""For each row and each input or hidden unit, by spectrum embedder."""
BYTES_PER_LABEL = 32


def compute_cpu_memory_bound(
    params: RecommenderParams, shape: DataShape, replicate_count: int
) -> float:
    """Upper bound on `MemoryCounter.estimate_trial_bytes` on the CPU.

    It is infinite for plugins and for embedders that the bound does not model.
    """
    has_linear_embedder = get_embedder(params.embedder).gigaflops == 0
    bytes_per_activation = BYTES_PER_ACTIVATION.get(params.spectrum_embedder)
    if params.get_plugin_names() or not has_linear_embedder or bytes_per_activation is None:
        return math.inf
    transform = Transform.from_params(params)
    drug_count = len(shape.drugs)
    widths = (
        transform.get_output_width(shape.feature_count),
        *SIZES[params.size],
        max(EMBEDDING_SIZE, drug_count),
    )
    weight_count = sum(inputs * outputs for inputs, outputs in pairwise(widths))
    weight_count += max(params.bits or 0, drug_count) * EMBEDDING_SIZE
    replicate_bytes = (
        BYTES_PER_WEIGHT * weight_count + BYTES_PER_LABEL * shape.spectrum_count * drug_count
    )
    row_count = max(params.batch_size, shape.spectrum_count)
    return (
        replicate_count * replicate_bytes
        + row_count * sum(widths) * bytes_per_activation
        + transform.estimate_copy_bytes(shape.spectrum_count, shape.feature_count)
    )
