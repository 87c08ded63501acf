import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from amr_models.specialists.classifiers.base import Target
from amr_models.specialists.classifiers.kernel_ridge import LOGIT_SLOPE, FeatureMap, KernelRidge

OPTIONS = KernelRidge.Options()


def draw_rows(row_count, feature_count):
    return np.random.default_rng(0).standard_normal((row_count, feature_count), np.float32)


def compute_features(feature_map, x):
    return np.concatenate([*feature_map.iter_chunks(x)])


def test_features_approximate_the_gaussian_kernel():
    x = draw_rows(300, 500)
    features = compute_features(FeatureMap.fit(x, 1.5, seed=0), x)
    expected = np.exp(-cdist(x, x, "sqeuclidean") / (2 * 1.5**2 * x.var(0).sum()))
    np.testing.assert_allclose(features @ features.T / (features.shape[1] / 2), expected, atol=0.02)


@pytest.mark.parametrize("is_binary", [False, True], ids=["kernel", "gram"])
def test_solution_matches_scikit_learn(is_binary):
    x = draw_rows(200, 30)
    y = x[:, 0] > 0.5
    x = (x > 0).astype(np.float32) if is_binary else x
    model = KernelRidge(x, y, 1, {}).fit(OPTIONS, 0)
    features = compute_features(model.feature_map, x).astype(float)
    assert (features.shape[1] < len(x)) == is_binary
    reference = Ridge(alpha=OPTIONS.ridge_penalty * features.var(0).sum()).fit(features, y)
    np.testing.assert_allclose(model.weights / LOGIT_SLOPE, reference.coef_, atol=1e-3)


def test_learns_an_interaction():
    x = draw_rows(1000, 4)
    y = x[:, 0] * x[:, 1] > 0
    model = KernelRidge(x[:700], y[:700], 1, {}).fit(OPTIONS, 0)
    assert roc_auc_score(y[700:], model.logits(x[700:])) > 0.9


def test_result_of_a_target_does_not_depend_on_the_others():
    x = draw_rows(120, 50)
    targets = [
        Target(rows, np.arange(50), x[rows, index] > 0)
        for index, rows in enumerate([np.arange(120), np.arange(120), np.arange(30, 100)])
    ]
    together = list(KernelRidge.fit_targets(x, targets, OPTIONS, 0, 1, {}))
    for target, model in zip(targets, together, strict=True):
        (alone,) = KernelRidge.fit_targets(x, [target], OPTIONS, 0, 1, {})
        np.testing.assert_array_equal(model.logits(x), alone.logits(x))


def test_stores_far_fewer_weights_than_training_values():
    continuous = draw_rows(100, 10)
    genes = (draw_rows(400, 80) > 1.5).astype(np.float32)
    for x, max_weight_count in ((continuous, 1000 / 8), (genes, 2 * 80)):
        model = KernelRidge(x, np.arange(len(x)) % 2 == 0, 1, {}).fit(OPTIONS, 0)
        assert len(model.weights) <= max_weight_count


def test_constant_features_give_the_resistance_rate():
    x = np.ones((20, 3), np.float32)
    logits = KernelRidge(x, np.arange(20) < 10, 1, {}).fit(OPTIONS, 0).logits(x)
    np.testing.assert_allclose(logits, 0, atol=1e-6)
