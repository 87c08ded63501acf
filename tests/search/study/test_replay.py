"""The default pruning, on recorded learning curves."""

import pytest

from benchmarks.pruning import build_pruning_spec, load_learning_rate_groups, replay_mixed_searches
from benchmarks.replay import replay_curves

HELD_OUT = "recommender-600-*[02468]-*"


@pytest.mark.parametrize("workers", [1, 8])
def test_pruning_retains_winner_with_one_third_of_steps(workers):
    outcome = replay_curves(build_pruning_spec(), load_learning_rate_groups(HELD_OUT), workers)
    assert len(outcome.regrets) >= 5 and outcome.regrets.max() <= 1
    assert outcome.speedup >= 3


def test_pruning_retains_winner_across_model_kinds():
    outcome = replay_mixed_searches("[02468]", worker_count=1)
    assert len(outcome.regrets) >= 90 and (outcome.regrets <= 1).mean() >= 0.95
    assert outcome.speedup > 1.4


def test_disabled_pruning_has_no_saving_or_regret():
    outcome = replay_curves(build_pruning_spec("none"), load_learning_rate_groups(HELD_OUT), 8)
    assert outcome.speedup == 1 and not outcome.regrets.any()
