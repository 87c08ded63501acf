"""A stored plugin tree model matches its estimator's `predict_proba`."""

from pkgutil import resolve_name

import numpy as np
import pytest

from amr_models.metrics.thresholds import sigmoid
from amr_models.specialists.classifiers.plugin import PluginClassifier
from amr_models.specialists.params import SpecialistParams
from amr_models.training.microaggregation import microaggregate

XGBOOST = "xgboost:XGBClassifier"
LIGHTGBM = "lightgbm:LGBMClassifier"


@pytest.mark.parametrize(
    ("name", "arguments", "stored_format"),
    [
        (XGBOOST, {}, "trees"),
        (XGBOOST, {"missing": 0.0}, "trees"),
        (XGBOOST, {"objective": "binary:hinge"}, "pickle"),
        (XGBOOST, {"num_parallel_tree": 3}, "trees"),
        (LIGHTGBM, {}, "lightgbm"),
        (LIGHTGBM, {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}, "lightgbm"),
        (LIGHTGBM, {"boosting_type": "dart"}, "lightgbm"),
        (LIGHTGBM, {"zero_as_missing": True}, "lightgbm"),
        (LIGHTGBM, {"sigmoid": 2.0}, "pickle"),
    ],
)
def test_stored_model_matches_predict_proba(name, arguments, stored_format):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(600, 6)) * (rng.random((600, 6)) < 0.6)).astype(np.float32)
    y = (x[:, 0] == 0) ^ (x[:, 1] + 0.3 * rng.normal(size=600) > 0.8)
    params = SpecialistParams(classifier=name, arguments={"classifier": arguments})
    arrays = PluginClassifier(x[:400], y[:400], 1, {}).fit(params, 3).to_arrays()
    estimator = resolve_name(name)(random_state=3, n_jobs=1, **arguments)
    expected = estimator.fit(microaggregate(x[:400]), y[:400]).predict_proba(x[400:])[:, 1]

    actual = sigmoid(PluginClassifier.restore(arrays, params, {}).logits(x[400:]))

    assert stored_format in arrays
    np.testing.assert_allclose(actual, expected, atol=1e-5)
