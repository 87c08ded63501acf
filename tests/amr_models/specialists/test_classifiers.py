"""Contract tests, which run for every classifier in `FAMILIES`."""

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.metrics import roc_auc_score

from amr_models import predict
from amr_models.metrics.thresholds import sigmoid
from amr_models.model_family import get_family, list_families
from amr_models.specialists.classifiers.base import Classifier
from amr_models.specialists.classifiers.forest import Forest, RandomForest, ReferenceForest
from amr_models.specialists.params import SpecialistParams
from data_prep import InputError
from tests.helpers import run_and_export

PLUGIN_FORMATS = {
    "sklearn.linear_model:RidgeClassifier": "skops",
    "sklearn.naive_bayes:GaussianNB": "skops",
    "sklearn.ensemble:ExtraTreesClassifier": "roots",
    "xgboost:XGBClassifier": "trees",
    "lightgbm:LGBMClassifier": "lightgbm",
}
CENTROID_SOURCE = """
import numpy as np

class Centroid:
    def __init__(self, scale: float = 1):
        self.scale = scale

    def fit(self, x, y):
        self.direction = x[y == 1].mean(0) - x[y == 0].mean(0)

    def decision_function(self, x):
        return self.scale * x @ self.direction
"""


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((600, 12), np.float32)
    y = x[:, 0] - x[:, 1] + 0.3 * rng.standard_normal(600) > 0
    return x[:400], y[:400], x[400:], y[400:]


@pytest.mark.parametrize("name", [*list_families(Classifier), *PLUGIN_FORMATS])
def test_fit_is_accurate_reproducible_and_stored_without_pickle(rows, name):
    x, y, test_x, test_y = rows
    family = get_family(name)
    params = SpecialistParams(classifier=name)
    fitted, refitted = (family(x, y, 1, {}).fit(params, 3) for _ in range(2))
    logits = fitted.logits(test_x)
    assert roc_auc_score(test_y, logits) > 0.9
    np.testing.assert_array_equal(logits, refitted.logits(test_x))

    arrays = fitted.to_arrays()
    assert "pickle" not in arrays and PLUGIN_FORMATS.get(name, next(iter(arrays))) in arrays
    np.testing.assert_array_equal(logits, family.restore(arrays, params, {}).logits(test_x))


@pytest.mark.parametrize(
    "estimator_class", [ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier]
)
def test_stored_forest_matches_scikit_learn(rows, estimator_class):
    x, y, test_x, _ = rows
    estimator = estimator_class(20, min_samples_leaf=3, random_state=0).fit(x, y)
    all_x = np.concatenate([x, test_x])
    votes = sigmoid(Forest.from_estimator(estimator).logits(all_x)) * 21 - 0.5
    np.testing.assert_allclose(votes / 20, estimator.predict_proba(all_x)[:, 1], atol=1e-6)


def test_tree_with_cycle_is_rejected():
    zero = np.zeros(1, int)
    with pytest.raises(InputError, match="loop"):
        RandomForest.restore(Forest(zero, zero, zero, zero).to_arrays(), None, {})


def test_only_pickled_classifier_requires_trust(small_dataset_path, tmp_path):
    (tmp_path / "centroid.py").write_text(CENTROID_SOURCE)

    def export_classifier(name, classifier):
        space = {"pair": "top1", "classifier": classifier}
        return run_and_export(
            {"task": "baselines", "space": space, "seeds": 1}, small_dataset_path, tmp_path / name
        )

    safe = export_classifier("safe", {"sklearn.linear_model:RidgeClassifier": {"alpha": [0.1, 1]}})
    pickled = export_classifier("pickled", {f"{tmp_path}/centroid.py:Centroid": {"scale": 2}})
    (tmp_path / "centroid.py").unlink()
    with pytest.raises(InputError, match="--trust-code"):
        predict(pickled, small_dataset_path)
    assert (
        len(predict(pickled, small_dataset_path, trust_code=True))
        == len(predict(safe, small_dataset_path))
        > 0
    )


def test_reference_forest_is_scikit_learns_default(rows):
    x, y, test_x, _ = rows
    params = SpecialistParams(classifier="random_forest")
    logits = ReferenceForest(x, y, 1, {}).fit(params, 0).logits(test_x)
    expected = ensemble.RandomForestClassifier(random_state=0).fit(x, y).predict_proba(test_x)
    np.testing.assert_allclose((sigmoid(logits) * 101 - 0.5) / 100, expected[:, 1], atol=1e-6)
