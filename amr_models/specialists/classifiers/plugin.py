"""Any classifier with scikit-learn's interface."""

import math
import pickle
from collections.abc import Iterable
from pkgutil import resolve_name
from typing import Any, NamedTuple, override

import numpy as np

from amr_models.metrics.thresholds import logit, sigmoid
from amr_models.model_family import get_family
from amr_models.plugins import Code, get_keyword_arguments, get_plugin_file, load_plugin_class
from amr_models.serialization import Arrays
from amr_models.specialists.classifiers.base import Classifier, FittedClassifier
from amr_models.specialists.classifiers.forest import Forest
from amr_models.training.microaggregation import microaggregate

PICKLE = "pickle"
"""The name of a stored array that runs code when it is loaded."""
MIN_PROBABILITY = 1e-7
_FORMATS = {"trees": "xgboost", "lightgbm": "lightgbm", "roots": "random_forest"}
"""The classifier that reads each format, by an array that only this format has."""
TREE_MODULES = ("sklearn.tree.", "sklearn.ensemble.", "xgboost.", "lightgbm.")
"""Estimators from these store thresholds, and so are fitted to microaggregated features."""
CHECKED_ROW_COUNT = 512
PROBABILITY_TOLERANCE = 1e-5


class Estimator(NamedTuple):
    estimator: Any

    def logits(self, x: np.ndarray) -> np.ndarray:
        if not hasattr(self.estimator, "predict_proba"):
            return np.asarray(self.estimator.decision_function(x), np.float32)
        probability = np.asarray(self.estimator.predict_proba(x), float)[:, 1]
        return logit(probability.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)).astype(np.float32)

    def to_arrays(self) -> Arrays:
        """Serialise with skops if it contains only trusted types, and otherwise with pickle."""
        import skops.io
        from skops.io.exceptions import UnsupportedTypeException

        try:
            serialized = skops.io.dumps(self.estimator)
            is_safe = not skops.io.get_untrusted_types(data=serialized)
        except (UnsupportedTypeException, TypeError):
            is_safe = False
        name, serialized = (
            ("skops", serialized) if is_safe else (PICKLE, pickle.dumps(self.estimator))
        )
        return {name: np.frombuffer(serialized, np.uint8)}


class PluginClassifier(Classifier):
    @classmethod
    @override
    def estimate_bytes_per_label(cls, params: Any, feature_count: int) -> float:
        """Assume a float64 copy of the training rows. A fit to measure it may never return."""
        return 8 * feature_count

    @override
    def fit(self, params: Any, seed: int) -> FittedClassifier:
        seed %= 2**32  # NumPy and scikit-learn take 32 bits; seed * folds + fold can be larger.
        estimator_class = load_plugin_class(params.classifier, self.code)
        arguments = params.get_plugin_arguments("classifier")
        accepted_arguments = get_keyword_arguments(estimator_class)
        injected_arguments = {"random_state": seed, "n_jobs": self.threads}
        estimator = estimator_class(
            **{
                name: value
                for name, value in injected_arguments.items()
                if name in accepted_arguments
            }
            | arguments
        )
        has_trees = any(
            base.__module__.startswith(TREE_MODULES) for base in estimator_class.__mro__
        )
        x = microaggregate(self.x) if has_trees else self.x.copy()
        # Some libraries draw from NumPy's global generator.
        state = np.random.get_state()
        np.random.seed(seed)
        try:
            estimator.fit(x, self.y.astype(int))
        finally:
            np.random.set_state(state)
        converted = _convert_trees(estimator)
        sample = self.x[:: math.ceil(len(self.x) / CHECKED_ROW_COUNT)]
        if converted and _matches_predict_proba(converted, estimator, sample):
            return converted
        return Estimator(estimator)

    @staticmethod
    @override
    def restore(arrays: Arrays, params: Any, code: Code) -> FittedClassifier:
        for marker, name in _FORMATS.items():
            if marker in arrays:
                return get_family(name).restore(arrays, params, code)
        if PICKLE not in arrays:
            import skops.io

            return Estimator(skops.io.loads(arrays["skops"].tobytes()))
        if get_plugin_file(params.classifier):
            load_plugin_class(params.classifier, code)  # Pickle must find the module.
        return Estimator(pickle.loads(arrays[PICKLE].tobytes()))


def _convert_trees(estimator: Any) -> FittedClassifier | None:
    """Convert a supported library's trees to the built-in format. Otherwise return None."""
    library = type(estimator).__module__.partition(".")[0]
    if library == "xgboost":
        return resolve_name(f"{__package__}.xgboost:BoostedTrees").from_estimator(estimator)
    if library == "lightgbm":
        return resolve_name(f"{__package__}.lightgbm:LightTrees").from_estimator(estimator)
    return Forest.from_estimator(estimator) if Forest.can_convert(estimator) else None


def _matches_predict_proba(converted: FittedClassifier, estimator: Any, x: np.ndarray) -> bool:
    """Options such as another objective change predictions in ways that conversion omits."""
    if isinstance(converted, Forest):  # Its logits are smoothed.
        actual = converted.count_votes(x) / len(converted.roots)
    else:
        actual = sigmoid(converted.logits(x))
    expected = estimator.predict_proba(x)[:, 1]
    return actual.shape == expected.shape and np.allclose(
        actual, expected, rtol=0, atol=PROBABILITY_TOLERANCE
    )


def get_pickled_plugins(classifier: str, fits: Iterable[Arrays]) -> list[str]:
    """`[classifier]` if any of its fits is stored by pickle, and so needs `trust_code`."""
    return [classifier] if any(PICKLE in name for arrays in fits for name in arrays) else []
