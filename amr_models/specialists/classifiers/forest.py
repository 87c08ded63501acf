"""Random forests and extra trees: fitted by scikit-learn, and stored as plain arrays.

scikit-learn's trees can be serialised only in formats that require trusting the file.
"""

from functools import cached_property
from typing import Any, NamedTuple, override

import numpy as np
from pydantic import BaseModel, Field

from amr_models.model_family import Fraction, TreeCount
from amr_models.plugins import Code
from amr_models.serialization import Arrays
from amr_models.specialists.classifiers.base import TreeEnsemble
from amr_models.training.microaggregation import microaggregate
from data_prep.errors import InputError

LEAF = -1
CHUNK_TRAVERSAL_COUNT = 2**19
PSEUDO_VOTE_COUNT = 0.5
"""Added to each class's votes, so that the logit of a unanimous forest is finite."""


class Forest(NamedTuple):
    """The nodes of all trees, concatenated. A node's left child has the next index."""

    roots: np.ndarray
    feature: np.ndarray
    """`LEAF` at a leaf."""
    value: np.ndarray
    """The threshold (values <= it go left); at a leaf, the fraction of positive labels."""
    right: np.ndarray

    @classmethod
    def from_estimator(cls, forest: Any) -> "Forest":
        trees = [estimator.tree_ for estimator in forest.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        feature, threshold, positive_fraction, right = (
            np.concatenate(parts)
            for parts in zip(
                *(
                    (tree.feature, tree.threshold, tree.value[:, 0, 1], tree.children_right + root)
                    for tree, root in zip(trees, roots, strict=True)
                ),
                strict=True,
            )
        )
        # Features are float32, so rounding a threshold down changes no row's branch.
        rounded = threshold.astype(np.float32)
        rounded = np.where(rounded > threshold, np.nextafter(rounded, -np.inf), rounded)
        value = np.where(feature < 0, positive_fraction, rounded).astype(np.float32)
        return cls(roots, feature.clip(LEAF).astype(np.int32), value, right.astype(np.int32))

    @staticmethod
    def can_convert(forest: Any) -> bool:
        """Whether this is one of scikit-learn's forests, with its nodes in depth-first order."""
        from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

        is_forest = type(forest) in (ExtraTreesClassifier, RandomForestClassifier)
        return is_forest and forest.max_leaf_nodes is None

    def logits(self, x: np.ndarray) -> np.ndarray:
        from amr_models.metrics.thresholds import logit

        votes = self.count_votes(x)
        return logit(
            (votes + PSEUDO_VOTE_COUNT) / (len(self.roots) + 2 * PSEUDO_VOTE_COUNT)
        ).astype(np.float32)

    def count_votes(self, x: np.ndarray) -> np.ndarray:
        """Each row's probability, summed over the trees."""
        chunk_row_count = max(1, CHUNK_TRAVERSAL_COUNT // len(self.roots))
        blocks = np.split(
            np.ascontiguousarray(x, np.float32), range(chunk_row_count, len(x), chunk_row_count)
        )
        return np.concatenate([self._count_chunk_votes(block) for block in blocks])

    def to_arrays(self) -> Arrays:
        return self._asdict()

    def _count_chunk_votes(self, x: np.ndarray) -> np.ndarray:
        """Traverse all trees for all rows of `x`, vectorised."""
        node = np.repeat(self.roots, len(x))
        row = np.tile(np.arange(len(x)), len(self.roots))
        votes = np.zeros(len(x))
        flat_x = x.ravel()
        while len(node):
            feature = self.feature[node]
            value = self.value[node]
            is_leaf = feature == LEAF
            votes += np.bincount(row[is_leaf], value[is_leaf], len(x))
            node, row, feature, value = (array[~is_leaf] for array in (node, row, feature, value))
            node = np.where(flat_x[row * x.shape[1] + feature] <= value, node + 1, self.right[node])
        return votes


class RandomForest(TreeEnsemble):
    KIND = "RandomForestClassifier"
    LIBRARY = "sklearn.ensemble"
    SECONDS_PER_VALUE = 2e-8

    class Options(BaseModel):
        trees: TreeCount = 100
        min_samples_leaf: int = Field(1, ge=1)
        features_power: Fraction = 0.5
        """Each split considers this power of the number of features."""

    @classmethod
    @override
    def estimate_seconds(
        cls, params: Any, row_counts: np.ndarray, feature_count: int
    ) -> np.ndarray:
        per_feature = cls.SECONDS_PER_VALUE * row_counts * np.log2(row_counts)
        return (7e-4 + per_feature * feature_count**params.features_power) * params.trees

    @override
    def fit(self, params: Any, seed: int) -> Forest:
        from sklearn import ensemble

        forest = getattr(ensemble, self.KIND)(
            params.trees,
            max_features=max(1, round(self.x.shape[1] ** params.features_power)),
            min_samples_leaf=params.min_samples_leaf,
            random_state=seed % 2**32,  # seed * folds + fold can exceed 32 bits.
            n_jobs=self.threads,
        )
        return Forest.from_estimator(forest.fit(self._training_x, self.y))

    @staticmethod
    @override
    def restore(arrays: Arrays, params: Any, code: Code) -> Forest:
        forest = Forest(**arrays)
        if ((forest.feature != LEAF) & (forest.right <= np.arange(len(forest.right)))).any():
            raise InputError("The model is damaged: one of its trees has a loop.")
        return forest

    @cached_property
    def _training_x(self) -> np.ndarray:
        return microaggregate(self.x)


class ExtraTrees(RandomForest):
    KIND = "ExtraTreesClassifier"
    SECONDS_PER_VALUE = 6e-9  # Thresholds are drawn, so nothing is sorted.


class ReferenceForest(RandomForest):
    """scikit-learn's default forest, as a baseline. It is never stored, so it is not masked."""

    @cached_property
    @override
    def _training_x(self) -> np.ndarray:
        return self.x
