"""No stored threshold or weight reveals one row's value."""

import re

import numpy as np
import pytest
import xgboost

from amr_models.model_family import get_family, list_families
from amr_models.specialists.classifiers.base import Classifier
from amr_models.specialists.params import SpecialistParams

TREE_CLASSIFIERS = [
    "random_forest",
    "xgboost",
    "lightgbm",
    "sklearn.ensemble:RandomForestClassifier",
    "sklearn.tree:DecisionTreeClassifier",
    "xgboost:XGBClassifier",
    "lightgbm:LGBMClassifier",
]


@pytest.fixture(scope="module")
def sparse_table():
    rng = np.random.default_rng(0)
    is_present = rng.random((300, 60)) < np.geomspace(0.004, 0.5, 60)
    x = (rng.lognormal(size=(300, 60)) * is_present).astype(np.float32)
    return x, rng.random(300) < 0.5


def fit_classifier(name, x, y):
    params = SpecialistParams(classifier=name, min_samples_leaf=1)
    return get_family(name)(x, y, 1, {}).fit(params, 0)


def read_thresholds(fitted):
    """Return the feature and the threshold of every split."""
    arrays = fitted.to_arrays()
    if "roots" in arrays:
        return zip(arrays["feature"], arrays["value"], strict=True)
    if "pickle" in arrays:
        return zip(fitted.estimator.tree_.feature, fitted.estimator.tree_.threshold, strict=True)
    if "lightgbm" in arrays:
        text = arrays["lightgbm"].tobytes().decode()
        features = " ".join(re.findall(r"^split_feature=(.*)", text, re.M)).split()
        thresholds = " ".join(re.findall(r"^threshold=(.*)", text, re.M)).split()
        return zip(map(int, features), map(float, thresholds), strict=True)
    dumps = xgboost.Booster(model_file=bytearray(arrays["trees"])).get_dump()
    return [
        (int(feature), float(threshold))
        for feature, threshold in re.findall(r"\[f(\d+)<(.*?)\]", "".join(dumps))
    ]


@pytest.mark.parametrize("name", TREE_CLASSIFIERS)
def test_thresholds_differ_from_values_halves_and_midpoints(sparse_table, name):
    x, y = sparse_table
    splits = {split for split in read_thresholds(fit_classifier(name, x, y)) if split[0] >= 0}
    assert len(splits) > 20
    for feature, threshold in splits:
        values = np.unique(x[:, feature])[1:].astype(float)
        revealing = np.r_[values, values / 2, (values[1:] + values[:-1]) / 2]
        assert not np.isclose(revealing, threshold, rtol=3e-7, atol=0).any()


@pytest.mark.parametrize("name", list_families(Classifier))
def test_model_is_independent_of_single_row_value(sparse_table, name):
    x, y = sparse_table
    models = []
    for secret in (3.7, 9125.0):
        column = np.zeros((len(x), 1), np.float32)
        column[17] = secret
        models.append(fit_classifier(name, np.hstack([column, x]), y).to_arrays())
    np.testing.assert_equal(*models)
