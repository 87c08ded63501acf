import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from amr_models.families.pair_models import PairCounts
from amr_models.metrics.registry import SPECTRA_METRICS as METRICS
from amr_models.spectra.antibiogram import Antibiogram
from amr_models.spectra.metrics import SpectraScorer
from data_prep.spectra.dataset import LabelledSpectra


def compute_precision_at_1(resistant, scores):
    return 1 - resistant[scores == scores.min()].mean()


REFERENCES = {
    "spectrum_auc": (["spectrum"], roc_auc_score),
    "prec_at_1": (["spectrum"], compute_precision_at_1),
    "drug_auc": (["drug"], roc_auc_score),
    "micro_auc": (["all"], roc_auc_score),
    "pair_auc": (["species", "drug"], roc_auc_score),
    "weighted_pair_auc": (["species", "drug"], roc_auc_score),
    "pair_ap": (["species", "drug"], average_precision_score),
    "log_loss": (["all"], lambda resistant, logits: log_loss(resistant, expit(logits))),
}


def make_labels(species, spectrum, drug, resistant, isolate=None):
    isolate = range(len(species)) if isolate is None else isolate
    return LabelledSpectra(
        None, *map(np.array, (species, isolate, spectrum, drug)), np.array(resistant, bool)
    )


def test_every_metric_has_a_reference():
    assert tuple(METRICS) == tuple(REFERENCES)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("decimals", [0, 6], ids=["ties", "distinct"])
def test_metric_matches_scikit_learn(metric, decimals):
    rng = np.random.default_rng(0)
    spectrum, drug = np.nonzero(rng.random((80, 9)) < 0.5)
    labels = make_labels(
        rng.integers(5, size=80), spectrum, drug, rng.random(len(drug)) < drug / 12
    )
    scores = (rng.normal(size=len(drug)) + labels.resistant).round(decimals).astype(np.float32)
    table = pd.DataFrame(
        {"spectrum": spectrum, "drug": drug, "species": labels.species[spectrum], "all": 0}
    )
    keys, reference = REFERENCES[metric]
    groups = [
        (labels.resistant[indices], scores[indices])
        for indices in table.groupby(keys).indices.values()
    ]
    expected = [
        reference(y, group_scores.astype(float)) for y, group_scores in groups if 0 < y.mean() < 1
    ]
    precisions = [y.sum() * (~y).sum() / (len(y) + 1) for y, _ in groups if 0 < y.mean() < 1]
    weights = precisions if METRICS[metric].is_weighted else None
    scorer = SpectraScorer(metric, labels)
    assert scorer.group_count == len(expected)
    assert scorer(scores) == pytest.approx(np.average(expected, weights=weights), abs=1e-12)


@pytest.mark.parametrize(
    ("susceptible", "resistant", "auc"),
    [(-0.0, 0.0, 0.5), (0.0, -0.0, 0.5), (-1e-30, 1e-30, 1), (-1, -2, 0), (1 + 2**-23, 1, 0)],
)
def test_close_and_negative_scores_are_ordered_exactly(susceptible, resistant, auc):
    scorer = SpectraScorer("micro_auc", make_labels([0], [0, 0], [0, 1], [0, 1]))
    assert scorer(np.array([susceptible, resistant])) == auc


@pytest.mark.parametrize("metric", METRICS)
def test_spots_of_an_isolate_count_once(metric):
    single_spot = make_labels([0, 0], [0, 0, 1, 1], [0, 1, 0, 1], [1, 0, 0, 1])
    three_spots = make_labels(
        [0] * 4, np.repeat(range(4), 2), [0, 1] * 4, [1, 0] * 3 + [0, 1], [0, 0, 0, 1]
    )
    scores = np.array([9.0, 0, -3, 0, 0, 3, 4, 3])
    assert SpectraScorer(metric, three_spots)(scores) == SpectraScorer(metric, single_spot)(
        np.array([2.0, 1, 4, 3])
    )


def test_score_is_nan_if_no_group_has_both_classes():
    scorer = SpectraScorer("spectrum_auc", make_labels([0, 0], [0, 1], [0, 0], [0, 1]))
    assert scorer.group_count == 0 and np.isnan(scorer(np.zeros(2)))


def fit_antibiogram(rows):
    species, drug, resistant = zip(*rows, strict=True)
    indices = list(range(len(rows)))
    train = make_labels(pd.factorize(pd.Series(species))[0], indices, drug, resistant)
    return Antibiogram.from_labels(train, pd.Series(species), ["a", "b", "c"]), train


COMMON_ROWS = [("E. coli", 0, index < 2) for index in range(5)]
COMMON_ROWS += [("K. oxytoca", 0, True)] * 5 + [("K. oxytoca", 1, False)] * 5


def test_antibiogram_falls_back_to_drug_rate_then_overall_rate():
    antibiogram, _ = fit_antibiogram(COMMON_ROWS)
    rates = antibiogram.predict_rates(
        ["e coli", "S. aureus", "S. aureus", None], ["a", "a", "c", "b"]
    )
    assert rates == pytest.approx([2 / 5, 7 / 10, 7 / 15, 0])


@pytest.mark.parametrize("drug", [0, 2])
def test_stored_rates_do_not_depend_on_single_isolate_result(drug):
    stored_values = []
    for is_resistant in (False, True):
        antibiogram, train = fit_antibiogram([*COMMON_ROWS, ("B. anthracis", drug, is_resistant)])
        rates = PairCounts.from_labels(train, train.species, 3).compute_rate_logits()
        stored_values.append((antibiogram.counts.to_numpy().tolist(), rates.tolist()))
    assert stored_values[0] == stored_values[1]
