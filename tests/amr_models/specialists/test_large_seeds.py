"""A replicate's seed is `seed * folds + fold`, which can exceed 32 bits."""

import numpy as np
import pytest

from amr_models.model_family import get_family, list_families
from amr_models.specialists.classifiers.base import Classifier
from amr_models.specialists.params import SpecialistParams


@pytest.mark.parametrize(
    "name", [*list_families(Classifier), "sklearn.ensemble:ExtraTreesClassifier"]
)
def test_seed_above_32_bits_is_reproducible(name):
    features = np.random.default_rng(0).normal(size=(80, 5)).astype(np.float32)
    params = SpecialistParams(classifier=name)
    first, second = (
        get_family(name)(features, features[:, 0] > 0, 1, {})
        .fit(params, 2**31 * 5 + 4)
        .logits(features)
        for _ in range(2)
    )
    assert np.isfinite(first).all()
    assert np.array_equal(first, second)
