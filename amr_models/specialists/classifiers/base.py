"""The base classes and protocol of classifiers."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, NamedTuple, Protocol, override

import numpy as np
from pydantic import BaseModel, Field
from pydantic.fields import FieldInfo
from threadpoolctl import threadpool_limits

from amr_models.model_family import ModelFamily
from amr_models.plugins import Code
from amr_models.serialization import Arrays

TRAINING_COPY_COUNT = 4
"""How many float32 copies of its training set a fit holds."""
TREE_BYTES_PER_LABEL = 3
"""Per tree. A tree has far fewer leaves than training labels."""

if sys.platform != "win32":
    # A forked child inherits OpenMP's thread pool without its threads, and would wait for them.
    os.register_at_fork(after_in_child=lambda: threadpool_limits(1, "openmp"))


class FittedClassifier(Protocol):
    def logits(self, x: np.ndarray) -> np.ndarray: ...

    def to_arrays(self) -> Arrays:
        """Return the arrays that `Classifier.restore` takes."""


class Target(NamedTuple):
    """One drug's labels, with the rows and columns of a shared matrix that it is fitted to."""

    rows: np.ndarray
    columns: np.ndarray
    y: np.ndarray


class _PairOptions(BaseModel):
    screening: int = Field(0, ge=0)
    """Keep only this many features for each pair: those that correlate most with its results."""


class Classifier(ModelFamily, ABC):
    """One classifier family on one training set. It may cache results across configurations.

    A configuration's result must not depend on which others were fitted, or on their order. A
    classifier that stores thresholds must be fitted to `microaggregate(x)`.
    """

    SCRATCH_BYTES: ClassVar[float] = 0
    """The memory that a fit needs in addition to copies of its data."""

    def __init__(self, x: np.ndarray, y: np.ndarray, threads: int, code: Code) -> None:
        self.x = x
        self.y = y
        self.threads = threads
        self.code = code

    @abstractmethod
    def fit(self, params: Any, seed: int) -> FittedClassifier:
        """`params` has an attribute for each of the family's `Options`."""

    @staticmethod
    @abstractmethod
    def restore(arrays: Arrays, params: Any, code: Code) -> FittedClassifier:
        """The inverse of `FittedClassifier.to_arrays`."""

    @classmethod
    def fit_targets(
        cls,
        x: np.ndarray,
        targets: Iterable[Target],
        params: Any,
        seed: int,
        threads: int,
        code: Code,
    ) -> Iterator[FittedClassifier]:
        """Fit each drug of one species. Override this to share work, such as a decomposition."""
        for rows, columns, y in targets:
            yield cls(x[np.ix_(rows, columns)], y, threads, code).fit(params, seed)

    @classmethod
    @override
    def get_options(cls, task: str) -> dict[str, FieldInfo]:
        return cls.Options.model_fields | (_PairOptions.model_fields if task == "families" else {})

    @classmethod
    def estimate_seconds(
        cls, params: Any, row_counts: np.ndarray, feature_count: int
    ) -> np.ndarray:
        """The time on one core of a fit to each of `row_counts`, as measured on simulated data."""
        return 0.01 + 3e-8 * row_counts * feature_count

    @classmethod
    def estimate_bytes_per_label(cls, params: Any, feature_count: int) -> float:
        """The size of a fitted model, divided by its number of training labels."""
        return TREE_BYTES_PER_LABEL

    @classmethod
    def estimate_memory_bytes(
        cls, params: Any, row_count: int, feature_count: int, label_count: int
    ) -> float:
        """For a fit to `row_count` rows, while models of `label_count` labels in all are held."""
        fit_bytes = 4 * TRAINING_COPY_COUNT * row_count * feature_count + cls.SCRATCH_BYTES
        return fit_bytes + label_count * cls.estimate_bytes_per_label(params, feature_count)


class TreeEnsemble(Classifier):
    """A classifier with the option `trees`."""

    @classmethod
    @override
    def estimate_bytes_per_label(cls, params: Any, feature_count: int) -> float:
        return TREE_BYTES_PER_LABEL * params.trees
