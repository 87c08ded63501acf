"""The error rates of calls hold for any number of spots."""

import numpy as np
import pandas as pd
import pytest

from amr_models.metrics.breakdown import build_pair_table, compute_rates
from amr_models.metrics.calls import ErrorLimits
from amr_models.metrics.spots import SpotLogits
from amr_models.spectra.predictions import SpectraPredictions

PAIR_COUNT = 60
ISOLATE_COUNT = 1000


def simulate_predictions(seed, spot_counts, noise="normal", resistance_rate=0.5):
    """Normal spot noise is as large as the spread of isolates. Outliers affect 2% of spots."""
    rng = np.random.default_rng(seed)
    isolate = np.arange(ISOLATE_COUNT).repeat(rng.choice(spot_counts, ISOLATE_COUNT))
    resistant = (rng.random((ISOLATE_COUNT, PAIR_COUNT)) < resistance_rate)[isolate]
    logits = rng.normal(size=(ISOLATE_COUNT, PAIR_COUNT))[isolate] + 2.5 * resistant
    if noise == "normal":
        logits += rng.normal(size=logits.shape)
    else:
        logits += rng.choice([-20, 0, 20], logits.shape, p=[0.01, 0.98, 0.01])
    labels = pd.DataFrame(
        {
            "isolate": isolate.repeat(PAIR_COUNT),
            "unit": isolate.repeat(PAIR_COUNT),
            "species": "Escherichia coli",
            "drug": np.tile(np.arange(PAIR_COUNT).astype(str), len(isolate)),
            "resistant": resistant.ravel(),
            "baseline": 0.5,
        }
    )
    return SpectraPredictions(labels, logits.reshape(1, -1), np.full(len(labels), 0.5))


@pytest.mark.parametrize("noise", ["normal", "outliers"])
@pytest.mark.parametrize("validation_counts", [[1], [3], [1, 2, 2, 3, 3, 3, 3, 4]])
def test_error_rates_hold_for_every_spot_count(validation_counts, noise):
    rules = simulate_predictions(0, validation_counts, noise).fit_rules(ErrorLimits(), False)
    for spot_count in (1, 2, 3, 5):
        results = simulate_predictions(spot_count, [spot_count], noise).with_rules(rules).results
        very_major = results.query("resistant")["call"].eq("S").mean()
        major = results.query("not resistant")["call"].eq("R").mean()
        assert max(very_major, major) < 0.033, spot_count
        if spot_count == 1 or [spot_count] == validation_counts:
            assert min(very_major, major) > 0.024, spot_count


def test_spot_averages_of_interleaved_results():
    spots = SpotLogits(np.array([4.0, 10, 1, 7, 20]), np.array([0, 1, 0, 0, 1]))
    np.testing.assert_array_equal(spots.average_first(2), [2.5, 15])
    np.testing.assert_array_equal(spots.average_first(3), [4, np.nan])
    np.testing.assert_array_equal(spots.average_extremes(np.array([2, 1])), [[2.5, 10], [5.5, 20]])


@pytest.mark.parametrize(("resistance_rate", "error"), [(0.01, "very_major"), (0.99, "major")])
def test_call_that_is_never_made_has_no_error_rate(resistance_rate, error):
    rare = simulate_predictions(0, [1], resistance_rate=resistance_rate)
    rare_results = rare.with_rules(rare.fit_rules(ErrorLimits(), False)).results
    table = build_pair_table(rare_results[rare_results["drug"] == "0"])
    assert table[[error, f"{error}_low", f"{error}_high"]].isna().all(axis=None)

    common = simulate_predictions(1, [1])
    common_results = common.with_rules(common.fit_rules(ErrorLimits(), False)).results
    pooled = compute_rates(pd.concat([rare_results, common_results]), ["species"])
    assert pooled[error].item() == compute_rates(common_results, ["species"])[error].item()
