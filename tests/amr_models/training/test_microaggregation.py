import numpy as np
import pytest

from amr_models.training.microaggregation import (
    find_rare_features,
    microaggregate,
    suppress_rare_features,
)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2, 4, 9, 1e6], [5] * 5),
        ([1, 2, 4, 9, 10, 11, 12, 13, 15, 16, 30], [5] * 5 + [14] * 6),
        ([0] * 5 + [7], [0] * 5 + [2**-20]),
        ([0] * 5 + [1], [0] * 5 + [1]),
        ([-3] + [2] * 5 + [3, 8] + [9] * 5, [2 - 2**-9] + [2] * 5 + [5.5] * 2 + [9] * 5),
        ([0] * 5 + [2, 3, 5, 10, 11], [0] * 5 + [6] * 5),
        ([1, 2, 3, 7, 7, 7, 8, 9, 13, 20], [4] * 6 + [10] * 4),
        ([3, 4], [0, 0]),
    ],
)
def test_microaggregate_exact_values(values, expected):
    order = np.random.default_rng(0).permutation(len(values))
    x = np.array(values, np.float32)[order, None]
    np.testing.assert_array_equal(microaggregate(x)[:, 0], np.array(expected)[order])


def test_features_are_aggregated_independently_and_monotonically():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(300, 500)) * (rng.random((300, 500)) < rng.random(500) ** 3)
    x[:, ::2] = x[:, ::2].round(1)
    aggregated = microaggregate(x)
    by_feature = np.hstack([microaggregate(x[:, [column]]) for column in range(500)])
    np.testing.assert_array_equal(aggregated, by_feature)
    assert (np.diff(np.take_along_axis(aggregated, x.argsort(0), 0), axis=0) >= -1e-12).all()


def test_rare_features_become_constant():
    x = np.zeros((30, 5))
    x[0, 0] = 7.5
    x[:, 1] = [4, 5, 6, 7] + [3] * 26
    x[25:, 2] = [4, 5, 6, 7, 8]
    x[3, 3] = 1
    expected = x.copy()
    expected[:, :2] = [0, 3]
    np.testing.assert_array_equal(suppress_rare_features(x), expected)
    assert find_rare_features(np.split(x, 3))[0].tolist() == [True, True, False, False, False]
