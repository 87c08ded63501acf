"""Screening keeps each drug's most correlated features."""

import numpy as np
import pytest

from amr_models.families.trainer import screen_features
from data_prep.spectra.dataset import LabelledSpectra

ROW_COUNT, FEATURE_COUNT = 200, 30


@pytest.fixture
def labels():
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((ROW_COUNT, FEATURE_COUNT))
    x = ((latent + 5) * np.logspace(-3, 3, FEATURE_COUNT)).astype(np.float32)
    resistant = np.r_[latent[:, 2] > 0.5, latent[:, 7] < 0]
    rows = np.arange(ROW_COUNT)
    return LabelledSpectra(
        x, 0 * rows, rows, np.tile(rows, 2), np.repeat([0, 1], ROW_COUNT), resistant
    )


def test_screening_ranks_by_absolute_pearson_correlation(labels):
    x = labels.intensities
    selected = screen_features(x, labels.spectrum, labels, 5)
    for drug, marker in enumerate([2, 7]):
        correlations = np.corrcoef(labels.resistant[labels.drug == drug], x.T)[0, 1:]
        assert selected[drug].tolist() == sorted(np.argsort(-abs(correlations))[:5])
        assert marker in selected[drug]


@pytest.mark.parametrize("count", [None, 0, FEATURE_COUNT, 1000])
def test_screening_without_a_limit_keeps_all_features(labels, count):
    selected = screen_features(labels.intensities, labels.spectrum, labels, count)
    assert selected.tolist() == [list(range(FEATURE_COUNT))] * 2
