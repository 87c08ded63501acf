"""The code, requirements and data size that this installation sends to a cluster."""

import pickle
from importlib.metadata import requires
from pathlib import Path

from amr_models.model_family import get_family
from cluster.requirements import pin_installed_versions
from search.spec.registry import TASKS
from search.spec.schema import Spec

OPTIONAL_LEARNERS = ("lightgbm", "xgboost")
PACKAGE_PATHS = [
    Path(__file__).parents[2] / name for name in ("amr_models", "cluster", "data_prep", "search")
]


def list_requirements() -> list[str]:
    return [line for line in requires("amr-search") or () if "extra ==" not in line]


def list_worker_requirements(spec: Spec) -> list[str]:
    """Return the task's libraries at the installed versions, and the optional learners in use."""
    space = spec.search_space
    space_values = [value for name in space.names for value in space.get_values(name)]
    libraries = spec.entry.libraries
    if "embedder" in space.names:
        libraries = tuple(dict.fromkeys(libraries + TASKS["recommender"].libraries))
    return [
        *pin_installed_versions(libraries),
        *(name for name in OPTIONAL_LEARNERS if name in space_values),
    ]


def list_preload_modules(spec: Spec) -> list[str]:
    """The modules that a worker needs for its first trial and for the test.

    A search that mixes classifiers and networks imports torch only when a network starts.
    """
    modules = ["search.execution.trainable", spec.entry.implementation.partition(":")[0]]
    if "classifier" in spec.entry.params.model_fields:
        families = map(get_family, spec.search_space.get_values("classifier"))
        modules += [family.LIBRARY for family in families if family.LIBRARY]
    return modules


def count_array_bytes(value: object) -> int:
    """Return the size of `value` and its arrays in bytes, without copying the arrays."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return len(pickled) + sum(memoryview(buffer).nbytes for buffer in buffers)
