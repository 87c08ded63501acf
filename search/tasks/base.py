"""The interface between a search and a task."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from amr_models.metrics.registry import Metric
from amr_models.metrics.scores import Scores
from amr_models.plugins import is_plugin, wrap_plugin_errors
from amr_models.training.protocol import Replicates
from data_prep.errors import require_path
from data_prep.io.location import Location, S3Location, resolve_location
from data_prep.io.manifest import MANIFEST, parse_manifest
from search.spec.schema import Spec
from search.spec.space import Point

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from amr_models.metrics.predictions import Cohort, Predictions
    from amr_models.metrics.selection import Candidates

FOREST_TIME_FRACTION = 0.05
"""The fraction of the search time that the default random forest may take."""
MIN_FOREST_SECONDS = 1
"""The lower bound of the default random forest's time limit."""


@dataclass(frozen=True)
class TestResult:
    scores: Scores
    predictions: "Predictions | None" = None
    """Test predictions. They must contain no patient or sample identifier."""
    embeddings: "pd.DataFrame | None" = None
    validation: "Predictions | None" = None
    """Validation predictions, to which calibration and the call thresholds are fitted."""


class TrainedModel(NamedTuple):
    model: Path
    val_logits: "np.ndarray | None"
    """Validation logits of all replicates, concatenated."""


class Trainer(Protocol):
    def create_replicates(self, params: Any, seeds: Sequence[int]) -> Replicates: ...


class Tester(Protocol):
    def evaluate_model(
        self, result: TrainedModel, forest_seconds: float, single: TrainedModel | None = None
    ) -> TestResult:
        """Score `result` on the test data. For an ensemble, `single` is the best single trial."""


class EnsembleTester(Tester, Protocol):
    def write_ensemble(
        self, output_directory: Path, params: Point, candidates: "Candidates"
    ) -> "np.ndarray":
        """Select an ensemble, write it to `output_directory` and return its validation logits.

        `params` are the parameters of the best trial.
        """

    def compute_signed_val_score(self, params: Point, val_logits: "np.ndarray") -> float: ...


class TaskData(NamedTuple):
    """The data that workers need. It is loaded once, before any trial, and shared per node."""

    training: Any
    """The trainer's only input, so that it has no access to the test data."""
    tester: Tester


class Task:
    """One kind of model on one dataset, for one spec. It exists only in the driver."""

    content_hash: str
    simulated: bool
    spec: Spec
    """The spec with data-dependent settings resolved, such as `metric: auto`."""
    stack_size = 1
    """The number of fits of different partitions to train together, if pruning is off."""
    is_cost_in_seconds = False
    """Whether `estimate_cost` approximates the seconds of one replicate on one core."""

    def __init__(self, data: Path, spec: Spec) -> None:
        self.spec = spec
        self.tags: dict[str, str] = {}
        """Dataset metadata that every result must include."""
        self.notes: list[str] = []
        """Messages for the user about the data and the metric."""
        self.skipped: dict[str, str] = {}
        """The reason by group name, for groups with insufficient data."""

    def resolve_spec(self, spec: Spec) -> Spec:
        """Validate `spec` against the dataset, and resolve its data-dependent settings."""
        return spec

    def describe_data(self) -> tuple["Cohort", str]:
        """Return the cohort table and the data preparation methods, for the report."""
        return {}, ""

    def load(self) -> TaskData:
        raise NotImplementedError

    @classmethod
    def create_trainer(cls, training: Any, metric: Metric, device: str, threads: int) -> Trainer:
        """Create the trainer. Called once per worker, for all its trials."""
        raise NotImplementedError

    def estimate_cost(self, params: Point) -> float:
        """Return a cheap estimate that is proportional to a trial's running time."""
        raise NotImplementedError

    def estimate_memory(self, params: Point, device: str) -> float:
        """Estimate the bytes that a trial needs on `device`, excluding shared data."""
        try:
            return self.measure_memory(params, device)
        except Exception:
            if not self.spec.create_configuration(params).get_plugin_names():
                raise
            return 0  # The plugin fails with these values. The trial will report the error.

    def measure_memory(self, params: Point, device: str) -> float:
        return self.estimate_network_memory(self.spec.create_configuration(params), device)

    def estimate_network_memory(self, network: Any, device: str) -> float:
        raise NotImplementedError

    def validate_plugins(self) -> None:
        """Run each plugin class once, so that errors are raised before Ray starts."""
        if is_plugin(self.spec.metric):
            from amr_models.metrics.plugin_metric import validate_metric

            with wrap_plugin_errors(self.spec.metric, self.spec.code):
                validate_metric(self.spec.objective)
        space = self.spec.search_space
        tested_names = set[str]()
        for point in space.iterate_example_points() if self.spec.parts else ():
            plugin_names = self.spec.create_configuration(point).get_plugin_names()
            if not tested_names.issuperset(plugin_names):
                tested_names.update(plugin_names)
                with wrap_plugin_errors(", ".join(plugin_names), self.spec.code):
                    self.measure_memory(point, "cpu")

    def shares_computation(self, params: Point) -> bool:
        """Whether a group's trials like `params` are faster if one worker runs them all."""
        return False

    @property
    def trials_per_stack(self) -> int:
        """The number of partitions of one configuration that train together; 1 with pruning."""
        return 1 if self.spec.pruning else max(1, self.stack_size // self.spec.replicates)

    def estimate_test_seconds(self, trial_seconds: float) -> float:
        """Estimate the test time of a best trial whose training took `trial_seconds`."""
        import_seconds = 0.4 / len(self.spec.search_space.groups)
        return 0.1 + import_seconds + 0.02 * trial_seconds


def get_task_class(spec: Spec) -> type[Task]:
    return resolve_name(spec.entry.implementation)


def find_dataset(spec: Spec, data: str | Path) -> Location:
    source = resolve_location(data)
    if not isinstance(source, S3Location):
        require_path("dataset", data)
    parse_manifest((source / MANIFEST).read(), source, spec.entry.data.name)
    return source


@contextmanager
def open_task(spec: Spec, data: str | Path) -> Iterator[Task]:
    """Open the spec's task on a dataset. The path is validated before torch is imported."""
    with find_dataset(spec, data).open_local_directory() as path:
        yield get_task_class(spec)(path, spec)
