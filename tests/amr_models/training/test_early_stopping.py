import numpy as np
import pytest

from amr_models.training.early_stopping import EarlyStopping


@pytest.mark.parametrize("sign", [1, -1])
def test_fits_stop_independently_and_store_unsigned_scores(sign):
    stopping = EarlyStopping(2, patience=2, sign=sign)
    curves = sign * np.array([[-3, 5], [-2, 5], [-4, 4]])
    assert [stopping.record_scores([0, 1], scores).tolist() for scores in curves] == [
        [0, 1],
        [0],
        [],
    ]
    assert stopping.stopped.tolist() == [False, True]
    assert stopping.record_scores([0], [sign * 9]).tolist() == [0]
    assert stopping.best.tolist() == [sign * 9, sign * 5]
    assert stopping.score.tolist() == [sign * 9, sign * 4]


def test_warm_up_checks_do_not_count_towards_early_stopping():
    stopping = EarlyStopping(1, patience=1, sign=1)
    for score in (3, 2, 1):
        stopping.record_scores([0], [score], warming_up=True)
    assert not stopping.stopped[0] and stopping.best[0] == 3


def test_checks_at_the_floor_count_only_after_the_first_improvement():
    stopping = EarlyStopping(1, patience=1, sign=1, floor=0)
    assert [stopping.record_scores([0], [score]).size for score in (0, 0, 0.5, 0)] == [1, 1, 1, 0]
    assert stopping.stopped[0]


def test_nan_score_is_never_the_best():
    stopping = EarlyStopping(1, patience=5, sign=-1)
    assert [stopping.record_scores([0], [score]).size for score in (np.nan, 1, np.nan)] == [0, 1, 0]
