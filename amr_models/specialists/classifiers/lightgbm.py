"""LightGBM."""

from functools import cached_property
from typing import Any, NamedTuple, override

import numpy as np
from pydantic import BaseModel, Field

from amr_models.model_family import Fraction, LearningRate, TreeCount
from amr_models.plugins import Code
from amr_models.serialization import Arrays
from amr_models.specialists.classifiers.base import TreeEnsemble
from amr_models.training.microaggregation import microaggregate

BIN_COUNT = 31
"""Histogram bins per feature. More bins are slower, and no more accurate on spectra."""


class LightTrees(NamedTuple):
    booster: Any
    scale: float = 1
    """Multiplies the raw score, which is always the sum over the trees, to give the logit."""

    @classmethod
    def from_estimator(cls, estimator: Any) -> "LightTrees":
        booster = estimator.booster_
        is_averaged = "average_output" in booster.model_to_string(num_iteration=1).splitlines()
        return cls(booster, 1 / booster.num_trees() if is_averaged else 1)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "LightTrees":
        import lightgbm

        booster = lightgbm.Booster(model_str=arrays["lightgbm"].tobytes().decode())
        return cls(booster, float(arrays.get("scale", 1)))

    def logits(self, x: np.ndarray) -> np.ndarray:
        if not len(x):
            return np.empty(0, np.float32)
        raw_scores = np.asarray(self.booster.predict(x, raw_score=True, num_threads=1))
        return (self.scale * raw_scores).astype(np.float32)

    def to_arrays(self) -> Arrays:
        model_text = np.frombuffer(
            _serialize_without_feature_ranges(self.booster).encode(), np.uint8
        )
        return {"lightgbm": model_text, "scale": np.array(self.scale, np.float64)}


class LightGbm(TreeEnsemble):
    LIBRARY = "lightgbm"
    SCRATCH_BYTES = 1e8

    class Options(BaseModel):
        lr: LearningRate = 0.1
        trees: TreeCount = 100
        leaves: int = Field(31, ge=2, le=4096)
        min_samples_leaf: int = Field(20, ge=1)
        colsample_bytree: Fraction = 1.0
        reg_lambda: float = Field(0.0, ge=0)

    @classmethod
    @override
    def estimate_seconds(
        cls, params: Any, row_counts: np.ndarray, feature_count: int
    ) -> np.ndarray:
        leaf_count = np.minimum(params.leaves, row_counts / params.min_samples_leaf)
        column_count = feature_count * params.colsample_bytree
        seconds_per_tree = 5e-5 + column_count * (
            1e-9 * row_counts * np.log2(leaf_count + 1) + 4e-7 * leaf_count
        )
        return feature_count * (2e-5 + 1e-7 * row_counts) + seconds_per_tree * params.trees

    @override
    def fit(self, params: Any, seed: int) -> LightTrees:
        import lightgbm

        settings = {
            "objective": "binary",
            "learning_rate": params.lr,
            "num_leaves": params.leaves,
            "min_data_in_leaf": params.min_samples_leaf,
            "feature_fraction": params.colsample_bytree,
            "lambda_l2": params.reg_lambda,
            "seed": seed,
            "deterministic": True,
            "force_col_wise": True,
        }
        booster = lightgbm.train(
            settings | self._runtime_settings, self._binned_dataset, params.trees
        )
        return LightTrees(booster)

    @staticmethod
    @override
    def restore(arrays: Arrays, params: Any, code: Code) -> LightTrees:
        return LightTrees.from_arrays(arrays)

    @property
    def _runtime_settings(self) -> dict[str, Any]:
        return {"verbosity": -1, "num_threads": self.threads}

    @cached_property
    def _binned_dataset(self) -> Any:
        import lightgbm

        settings = {"max_bin": BIN_COUNT, "feature_pre_filter": False, "data_random_seed": 0}
        x = microaggregate(self.x)
        return lightgbm.Dataset(x, self.y, params=settings | self._runtime_settings).construct()


def _serialize_without_feature_ranges(booster: Any) -> str:
    """Return the model as text, without the feature ranges, which are training values."""
    lines = booster.model_to_string().split("\n")
    masked_line = "feature_infos=" + " ".join(["none"] * booster.num_feature())
    return "\n".join(masked_line if line.startswith("feature_infos=") else line for line in lines)
