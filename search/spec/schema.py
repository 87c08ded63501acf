"""The schema of a search spec, which is validated before any heavy import."""

import re
from functools import cached_property, partial
from typing import Any, Literal, override

from pydantic import Field, field_validator

from amr_models.metrics.registry import Metric, select_reported_metrics
from amr_models.params import PARTITION, Parameters
from amr_models.plugins import is_plugin, select_plugin_code
from data_prep.errors import InputError, require_choice
from data_prep.io.location import resolve_location
from search.spec.checks import check_spec
from search.spec.parts import (
    METRIC,
    Part,
    SearchableParameters,
    create_searchable_class,
    find_part,
    replace_keywords_with_names,
    to_space,
)
from search.spec.registry import TASKS, TaskEntry
from search.spec.space import MAX_TRIALS, Point, Space
from search.spec.validation import Settings, validate_model
from search.spec.yaml_io import dump_yaml

MAX_RUNG_CHECK = 1000
SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class Asha(Settings):
    """ASHA pruning, with rungs at checks `first_rung`, `first_rung × reduction`, and so on."""

    first_rung: int = Field(12, ge=1)
    reduction: int = Field(3, ge=2)
    """At each rung, 1 / `reduction` of the trials are promoted."""


class Resources(Settings):
    """Resources per trial. Omitted values are derived from the nodes and the trial."""

    cpus: int | None = Field(None, ge=1)
    gpus: float | None = Field(None, ge=0, le=1)
    memory_gb: float | None = Field(None, gt=0)
    concurrency: int | None = Field(None, ge=1)


class Spec(Settings):
    """A validated search specification. `docs/parameters.md` describes each field."""

    task: str = "recommender"
    space: dict[str, Any] = Field(default_factory=dict)
    seeds: int = Field(5, ge=1, le=1000)
    seed: int = Field(0, ge=0, le=2**31)
    """The first replicate's seed, and the sampler's."""
    folds: int | None = Field(None, ge=2, le=100)
    """Each seed then has a replicate for each fold of the training and validation data."""
    partitions: int | None = Field(None, ge=2, le=1000)
    """Repeat the whole search on this many random splits, each with a third as test data."""
    source: str | None = None
    """The exported model that initializes the trials with `start: source`."""
    skip: list[dict[str, Any]] = Field(default_factory=list)
    """Groups to exclude, each matched by a subset of its parameter values."""
    best_per: list[str] = Field(default_factory=list)
    sampler: Literal["grid", "random", "tpe"] = "grid"
    trials: int | None = Field(None, ge=1, le=MAX_TRIALS)
    """The trial count per group, for the random and TPE samplers."""
    portfolio: list[dict[str, Any]] = Field(default_factory=list, max_length=100)
    """Configurations that those samplers try first, each projected to the nearest point."""
    ensemble: bool = False
    """Make each group's result an ensemble of its trials."""
    time_budget: str | None = None
    """The time limit of the run, summed over restarts: such as 90s, 10m, 1.5h or 2d."""
    pruning: Asha | None = Asha()
    metric: str = "auto"
    metric_arguments: dict[str, Any] = Field(default_factory=dict)
    """Arguments of a plugin metric. A spec can also write `metric: {FILE.py:Class: {...}}`."""
    resources: Resources = Resources()
    checkpoint_seconds: float = Field(180, gt=0)
    code: dict[str, str] = Field(default_factory=dict)
    """Plugin source by file name, so that the spec is self-contained."""
    parts: list[Part] = Field(default_factory=list)
    """The plugin signatures from `load_spec`. A run stores them, so it loads without plugins."""

    @field_validator("source")
    @classmethod
    def _resolve_source(cls, source: str | None) -> str | None:
        return source and resolve_location(source).address

    @field_validator("pruning", mode="before")
    @classmethod
    def _parse_pruning(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        require_choice("pruning", value, ("asha", "none"))
        return {} if value == "asha" else None

    @field_validator("best_per", mode="before")
    @classmethod
    def _coerce_to_list(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value or []

    @field_validator("time_budget", mode="before")
    @classmethod
    def _validate_duration(cls, value: object) -> object:
        if value is None or value == "none":
            return None
        if not (
            re.fullmatch(r"(\d+(\.\d+)? ?[smhd])+", str(value)) and _parse_duration(str(value))
        ):
            raise ValueError(f"{value!r} is not a duration such as 90s, 10m, 1.5h or 2d.")
        return value

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> "Spec":
        """Run all validation that needs no dataset. This reads no file and executes no code.

        Args:
            settings: the spec's values by key, as in a YAML spec.
        """
        task = settings.get("task", "recommender")
        if not isinstance(task, str):
            raise InputError(f"task must be one name. Choose from {', '.join(TASKS)}.")
        require_choice("task", task, TASKS)
        if misplaced_keys := [name for name in settings if name in TASKS[task].params.model_fields]:
            raise InputError(
                f"Unknown key '{misplaced_keys[0]}'. Did you mean 'space.{misplaced_keys[0]}'?"
            )
        spec = validate_model(cls, settings)
        check_spec(spec)
        return spec

    @cached_property
    def entry(self) -> TaskEntry:
        """The task's registry entry. Cached, so that it is pickled for workers with the spec."""
        return TASKS[self.task]

    @property
    def params(self) -> type[Parameters]:
        """The task's built-in parameters. `search_space.params` adds the plugins' arguments."""
        return self.entry.params

    @cached_property
    def search_space(self) -> Space:
        partition_axes = {PARTITION: [*range(1, self.partitions + 1)]} if self.partitions else {}
        params = create_searchable_class(self.params, self.parts, self.space)
        axes = replace_keywords_with_names(self.space, self.parts, params)
        return Space(params, axes | partition_axes, self.best_per, self.skip)

    def create_configuration(self, point: Point) -> Any:
        """Convert `point` to the task's parameter object, which trainers take."""
        params = self.search_space.params(**point)
        return params.to_configuration() if isinstance(params, SearchableParameters) else params

    @override
    def __getstate__(self) -> dict[Any, Any]:
        """Omit `search_space`: pickle cannot import its dynamically created parameter class."""
        state = super().__getstate__()
        picklable_fields = {
            name: value for name, value in state["__dict__"].items() if name != "search_space"
        }
        return state | {"__dict__": picklable_fields}

    @property
    def objective(self) -> Metric:
        """The metric that the search optimizes. `auto` must have been resolved."""
        if not is_plugin(self.metric):
            return self.entry.data.metrics[self.metric]
        part = find_part(self.parts, METRIC, self.metric)
        measure = partial(_create_plugin_measure, self.metric, self.metric_arguments, self.code)
        over: Any = part.over
        return Metric(
            measure, over, part.higher_is_better, always_reported=False, is_proportion=False
        )

    @property
    def sign(self) -> int:
        """1 if a higher score is better, and -1 if a lower one is."""
        return 1 if self.metric == "auto" else self.objective.sign

    def get_reported_metrics(self) -> dict[str, Metric]:
        """Return the objective, followed by the metrics that every search reports."""
        return {self.metric: self.objective} | select_reported_metrics(self.entry.data.metrics)

    @property
    def budget_seconds(self) -> float | None:
        return _parse_duration(self.time_budget) if self.time_budget else None

    @property
    def is_open_ended(self) -> bool:
        """Whether only the time budget limits the number of trials."""
        return self.sampler != "grid" and self.trials is None

    def count_group_trials(self, group: Point) -> int:
        """Return the maximum trial count of `group`, a mapping of its `best_per` values."""
        space = self.search_space
        if self.sampler == "grid":
            return len(space.get_grid(group))
        if self.trials is None:  # The sampler detects when the space is exhausted.
            return MAX_TRIALS // len(space.groups)
        return space.count_points(group, self.trials)

    @cached_property
    def trial_count(self) -> int:
        return sum(map(self.count_group_trials, self.search_space.groups.values()))

    def get_plugin_code(self, params: Point) -> dict[str, str]:
        """Return the source of the plugin files that the configuration `params` uses."""
        values = (params.get(slot) for slot in self.params.PLUGIN_ROLES)
        return select_plugin_code([self.metric, *values], self.code)

    def create_single_trial_spec(self, params: Point) -> "Spec":
        """Return a spec that trains only the configuration `params`, with the same settings."""
        return self.replace_settings(
            space=to_space(self.create_configuration(params)),
            source=self.source if params.get("start") == "source" else None,
            code=self.get_plugin_code(params),
            skip=[],
            best_per=[],
            sampler="grid",
            portfolio=[],
            ensemble=False,
            **dict.fromkeys(("trials", "pruning", "time_budget")),
        )

    @property
    def replicates(self) -> int:
        return self.seeds * (self.folds or 1)

    @property
    def rung_checks(self) -> list[int]:
        checks = [self.pruning.first_rung] if self.pruning else []
        while self.pruning and checks[-1] * self.pruning.reduction <= MAX_RUNG_CHECK:
            checks.append(checks[-1] * self.pruning.reduction)
        return checks

    @property
    def replicate_seeds(self) -> range:
        return range(self.seed, self.seed + self.seeds)

    def replace_settings(self, **settings: object) -> "Spec":
        """Return a validated copy in which `settings` replace the values of the same keys."""
        return self.from_settings(self.model_dump() | settings)

    def to_yaml(self) -> str:
        settings = self.model_dump(exclude_none=True)
        settings["pruning"] = settings.get("pruning", "none")
        optional_keys = "skip", "code", "metric_arguments", "portfolio", "ensemble"
        omitted_keys = [name for name in optional_keys if not settings[name]]
        omitted_keys.append("parts")
        return dump_yaml(
            {name: value for name, value in settings.items() if name not in omitted_keys}
        )


def _create_plugin_measure(*arguments: Any) -> Any:
    from amr_models.metrics.plugin_metric import PluginMeasure  # It imports NumPy.

    return PluginMeasure(*arguments)


def _parse_duration(duration: str) -> float:
    return sum(
        float(n) * SECONDS_PER_UNIT[unit] for n, unit in re.findall(r"([\d.]+) ?(\w)", duration)
    )
