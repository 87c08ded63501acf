"""Selection of an ensemble's members and weights."""

import numpy as np
import pytest

from amr_models.families.selection import select_ensemble
from amr_models.metrics.registry import SPECTRA_METRICS
from amr_models.metrics.selection import MAX_MEMBER_COUNT
from amr_models.metrics.thresholds import sigmoid
from amr_models.spectra.metrics import SpectraScorer
from data_prep.spectra.dataset import LabelledSpectra

METRIC = SPECTRA_METRICS["weighted_pair_auc"]


def make_single_drug_labels(species, rng):
    rows = np.arange(len(species))
    return LabelledSpectra(np.empty(0), species, rows, rows, 0 * rows, rng.random(len(rows)) < 0.4)


def select_from_logits(logits, labels, metric=METRIC):
    return select_ensemble(sigmoid(logits), labels, labels.spectrum, labels.species, 1, metric)


@pytest.mark.parametrize("metric", ["weighted_pair_auc", "log_loss"])
def test_averages_independent_errors_and_excludes_noise(metric):
    rng = np.random.default_rng(0)
    labels = make_single_drug_labels(np.zeros(3000, int), rng)
    logits = np.outer([2, 2, 0], labels.resistant - 0.5) + 1.5 * rng.standard_normal((3, 3000))
    members, weights = select_from_logits(logits, labels, SPECTRA_METRICS[metric])
    global_weights = np.bincount(members, weights[-1, 0], 3)
    assert global_weights[:2].min() > 0.35 and global_weights[2] < 0.1


def test_per_pair_weights_require_minimum_label_count():
    rng = np.random.default_rng(0)
    labels = make_single_drug_labels(np.repeat([0, 1, 2], [2000, 2000, 30]), rng)
    is_expert = np.array([labels.species == 0, labels.species > 0])
    logits = 2 * is_expert * (labels.resistant - 0.5) + rng.standard_normal(is_expert.shape)
    weights = select_from_logits(logits, labels).weights[:, 0]
    assert weights[0, 0] > 0.8 and weights[1, 1] > 0.8
    np.testing.assert_array_equal(weights[2], weights[-1])
    np.testing.assert_allclose(weights.sum(1), 1, 1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_ensemble_is_never_worse_than_best_candidate(seed):
    rng = np.random.default_rng(seed)
    labels = make_single_drug_labels(np.zeros(60, int), rng)
    scorer = SpectraScorer(METRIC, labels)
    logits = rng.standard_normal((20, 60))
    logits = logits[np.argsort([-scorer(row) for row in logits])]
    members, weights = select_from_logits(logits, labels)
    assert len(members) <= MAX_MEMBER_COUNT
    assert scorer(weights[0, 0] @ sigmoid(logits[members])) >= scorer(logits[0])
