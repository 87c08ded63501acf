"""XGBoost. One boosting run serves all numbers of trees."""

from functools import cached_property
from typing import Any, NamedTuple, override

import numpy as np
from pydantic import BaseModel, Field

from amr_models.model_family import Fraction, LearningRate, TreeCount
from amr_models.plugins import Code
from amr_models.serialization import Arrays
from amr_models.specialists.classifiers.base import TreeEnsemble
from amr_models.training.microaggregation import microaggregate

MAX_CACHED_BOOSTER_COUNT = 16


class BoostedTrees(NamedTuple):
    trees: np.ndarray
    """The booster, serialised in XGBoost's UBJSON format."""
    missing: float = np.nan
    """The sentinel for missing values. XGBoost's format does not record it."""

    @classmethod
    def from_booster(cls, booster: Any, missing: float = np.nan) -> "BoostedTrees":
        return cls(np.frombuffer(booster.save_raw("ubj"), np.uint8), missing)

    @classmethod
    def from_estimator(cls, estimator: Any) -> "BoostedTrees":
        return cls.from_booster(estimator.get_booster(), estimator.missing)

    def logits(self, x: np.ndarray) -> np.ndarray:
        import xgboost

        booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(self.trees))
        return booster.inplace_predict(x, predict_type="margin", missing=self.missing)

    def to_arrays(self) -> Arrays:
        return {"trees": self.trees, "missing": np.array(self.missing, np.float64)}


class XGBoost(TreeEnsemble):
    LIBRARY = "xgboost"
    EXTRA = "baselines"
    SHARES_COMPUTATION = True
    SCRATCH_BYTES = 5e8

    class Options(BaseModel):
        lr: LearningRate = 0.1
        trees: TreeCount = 100
        max_depth: int = Field(6, ge=1, le=64)
        min_child_weight: float = Field(1.0, ge=0)
        subsample: Fraction = 1.0
        colsample_bytree: Fraction = 1.0
        reg_alpha: float = Field(0.0, ge=0)
        reg_lambda: float = Field(1.0, ge=0)
        gamma: float = Field(0.0, ge=0)

    ADDED_OPTIONS = tuple(name for name in Options.model_fields if name not in ("lr", "trees"))

    @classmethod
    @override
    def estimate_seconds(
        cls, params: Any, row_counts: np.ndarray, feature_count: int
    ) -> np.ndarray:
        return super().estimate_seconds(params, row_counts, feature_count) * params.trees

    @override
    def fit(self, params: Any, seed: int) -> BoostedTrees:
        import xgboost

        settings = {name: getattr(params, name) for name in self.ADDED_OPTIONS}
        settings |= {"objective": "binary:logistic", "eta": params.lr, "nthread": self.threads}
        if min(params.subsample, params.colsample_bytree) < 1:
            # XGBoost has one generator for all boosters, so each tree reseeds it.
            settings |= {"seed": seed, "seed_per_iteration": True}
        if (key := str(settings)) not in self._boosters:
            self._boosters[key] = xgboost.Booster(settings, [self._quantised_matrix])
        booster = self._boosters[key]
        for evicted_key in list(self._boosters)[:-MAX_CACHED_BOOSTER_COUNT]:
            del self._boosters[evicted_key]
        for tree_index in range(booster.num_boosted_rounds(), params.trees):
            booster.update(self._quantised_matrix, tree_index)
        booster.reset()  # Its histograms can take a gigabyte.
        return BoostedTrees.from_booster(booster[: params.trees])

    @staticmethod
    @override
    def restore(arrays: Arrays, params: Any, code: Code) -> BoostedTrees:
        return BoostedTrees(arrays["trees"], float(arrays.get("missing", np.nan)))

    @cached_property
    def _boosters(self) -> dict[str, Any]:
        return {}

    @cached_property
    def _quantised_matrix(self) -> Any:
        import xgboost

        return xgboost.QuantileDMatrix(microaggregate(self.x), self.y, nthread=self.threads)
