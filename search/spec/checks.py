"""Cross-field validation of a spec."""

import math
from typing import TYPE_CHECKING

from amr_models.plugins import PLUGIN_NAME_FORMAT, is_plugin
from data_prep.errors import InputError, require_choice
from search.spec.parts import METRIC, REQUIRED, find_part
from search.spec.space import MAX_TRIALS
from search.spec.validation import validate_model

if TYPE_CHECKING:
    from search.spec.schema import Spec

MAX_REPLICATES = 10_000


def check_spec(spec: "Spec") -> None:
    _check_metric(spec)
    _check_size(spec)
    space = spec.search_space
    _require_arguments(spec)
    for point in spec.portfolio:
        validate_model(space.params, point, "portfolio.")
    fine_tunes = "start" in space.names and "source" in space.get_values("start")
    if fine_tunes and not spec.source:
        raise InputError("space.start=source requires a model: set source=EXPORT/models/NAME")
    if spec.source and not fine_tunes:
        raise InputError("source has no effect without the recommender's space.start=source.")


def _check_metric(spec: "Spec") -> None:
    if not is_plugin(spec.metric):
        require_choice(
            "metric", spec.metric, ("auto", *spec.entry.data.metrics, PLUGIN_NAME_FORMAT)
        )
        if spec.metric_arguments:
            raise InputError(f"The metric {spec.metric} takes no arguments.")
        return
    part = find_part(spec.parts, METRIC, spec.metric)
    groupings = dict.fromkeys(metric.over for metric in spec.entry.data.metrics.values())
    require_choice(f"value of over in {part.name}", part.over, groupings)
    for keyword, value in spec.metric_arguments.items():
        require_choice(f"argument of {part.name}", keyword, [a.keyword for a in part.arguments])
        try:
            part.find_argument(keyword).validate_value(value)  # type: ignore[union-attr]
        except ValueError as error:
            raise InputError(f"The metric's {keyword}: {error}") from None


def _require_arguments(spec: "Spec") -> None:
    space = spec.search_space
    for part in spec.parts:
        for argument in (
            candidate for candidate in part.arguments if candidate.default == REQUIRED
        ):
            if part.slot == METRIC:
                is_missing = argument.keyword not in spec.metric_arguments
            else:
                part_subspaces = (
                    s for s in space.subspaces if part.name in space.get_values(part.slot, [s])
                )
                is_missing = any(argument.name not in subspace for subspace in part_subspaces)
            if is_missing:
                raise InputError(f"{part.name} needs a value for {argument.keyword}.")


def _check_size(spec: "Spec") -> None:
    space = spec.search_space
    if spec.sampler == "grid" and space.ranges:
        raise InputError(
            f"space.{space.ranges[0]} is a range, so it requires sampler: random or tpe."
        )
    if spec.sampler == "grid" and spec.trials:
        raise InputError(
            f"trials requires sampler: random or tpe; got trials={spec.trials} for a grid."
        )
    if spec.sampler == "grid" and spec.portfolio:
        raise InputError("portfolio requires sampler: random or tpe. For a grid, set portfolio=[].")
    if spec.sampler != "grid" and not (spec.trials or spec.time_budget):
        raise InputError("The random and tpe samplers need trials: N, or a time_budget.")
    trials_per_group = math.inf if spec.sampler == "grid" else spec.trials or 1
    if (
        trial_count := min(
            space.compute_max_size(), space.compute_max_size(space.group_by) * trials_per_group
        )
    ) > MAX_TRIALS:
        raise InputError(
            f"The spec has up to {trial_count:,} trials, and the limit is {MAX_TRIALS:,}."
        )
    if spec.replicates > MAX_REPLICATES:
        raise InputError(
            f"seeds × folds is {spec.replicates:,} replicates a trial, and the limit is "
            f"{MAX_REPLICATES:,}."
        )
    if not space.groups:
        raise InputError("skip excludes every group of the space.")
