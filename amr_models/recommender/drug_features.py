"""The drugs' features for one configuration."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from amr_models.plugins import Code, is_plugin, load_plugin_class
from amr_models.recommender.embedders import get_embedder
from amr_models.recommender.params import RecommenderParams
from data_prep.drugs import features
from data_prep.drugs.features import Structures, require_smiles
from data_prep.errors import InputError


def uses_structures(params: RecommenderParams) -> bool:
    return get_embedder(params.embedder).features != "encode_one_hot"


def compute_drug_features(
    params: RecommenderParams, drugs: Structures, reference_drugs: Sequence[str], code: Code
) -> np.ndarray:
    """Return one row per drug. Alphabets and kernels derive from `reference_drugs` only."""
    if is_plugin(params.embedder):
        plugin_class = load_plugin_class(params.embedder, code)
        if not hasattr(plugin_class, "features"):
            raise InputError(f"{params.embedder} needs a static method features(smiles).")
        return np.array(
            [plugin_class.features(smiles) for smiles in require_smiles(drugs)], np.float32
        )
    embedder = get_embedder(params.embedder)
    options = (getattr(params, name) for name in embedder.options)
    return _compute_built_in_features(
        embedder.features, tuple(drugs.items()), tuple(reference_drugs), *options
    )


@lru_cache(16)
def _compute_built_in_features(
    function_name: str, drugs: tuple, reference: tuple, *options: object
) -> np.ndarray:
    return getattr(features, function_name)(dict(drugs), reference, *options)
