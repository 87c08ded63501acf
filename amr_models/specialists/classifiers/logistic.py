"""Logistic regression, by scikit-learn. Fits of one training set follow a regularisation path."""

import math
import warnings
from copy import deepcopy
from functools import cached_property
from typing import Any, Literal, NamedTuple, override

import numpy as np
from pydantic import BaseModel, Field

from amr_models.plugins import Code
from amr_models.serialization import Arrays
from amr_models.specialists.classifiers.base import Classifier
from amr_models.training.microaggregation import suppress_rare_features

MAX_ITERATIONS = 500
MIN_C_EXPONENT = -3


class Linear(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray

    def logits(self, x: np.ndarray) -> np.ndarray:
        return (x @ self.weights + self.bias).astype(np.float32)

    def to_arrays(self) -> Arrays:
        return self._asdict()


class Logistic(Classifier):
    LIBRARY = "sklearn.linear_model"
    SHARES_COMPUTATION = True

    class Options(BaseModel):
        scaling: Literal["none", "standard"] = "standard"
        C: float = Field(1.0, ge=1e-9, le=1e12)

    @override
    def fit(self, params: Any, seed: int) -> Linear:
        regression = self._fit_regression(standardise := params.scaling != "none", params.C)
        weights = regression.coef_[0].astype(np.float64)
        bias = regression.intercept_
        if standardise:
            scaler = self._standardised[0]
            weights = weights / scaler.scale_
            bias = bias - weights @ scaler.mean_
        return Linear(weights, bias.astype(np.float64))

    @staticmethod
    @override
    def restore(arrays: Arrays, params: Any, code: Code) -> Linear:
        return Linear(**arrays)

    def _fit_regression(self, standardise: bool, c: float) -> Any:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        if (standardise, c) not in self._regularisation_path:
            model = LogisticRegression(max_iter=MAX_ITERATIONS, warm_start=True)
            previous_exponent = math.ceil(math.log10(c) - 1e-9) - 1
            # Unscaled bins are so small that a warm start meets the tolerance immediately, so every
            # C would get the first C's weights.
            if standardise and previous_exponent >= MIN_C_EXPONENT:
                model = deepcopy(self._fit_regression(standardise, float(f"1e{previous_exponent}")))
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.set_params(alpha=1 / c).fit(
                    self._standardised[1] if standardise else self._suppressed_x, self.y
                )
            self._regularisation_path[standardise, c] = model
        return self._regularisation_path[standardise, c]

    @cached_property
    def _regularisation_path(self) -> dict[tuple[bool, float], Any]:
        return {}

    @cached_property
    def _suppressed_x(self) -> np.ndarray:
        return suppress_rare_features(self.x)

    @cached_property
    def _standardised(self) -> tuple[Any, np.ndarray]:
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler()
        return scaler, scaler.fit_transform(self._suppressed_x)
