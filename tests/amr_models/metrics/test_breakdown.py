import pytest
from scipy.stats import betabinom

from amr_models.metrics.breakdown import compute_beta_binomial_tail


@pytest.mark.parametrize(
    "arguments", [(-1, 10, 1.5, 40), (0, 1, 1, 30), (3, 200, 3.03, 97.97), (50, 50, 2, 9)]
)
def test_beta_binomial_tail_matches_scipy(arguments):
    assert compute_beta_binomial_tail(*arguments) == pytest.approx(betabinom.sf(*arguments))
