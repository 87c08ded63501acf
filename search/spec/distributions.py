"""Conversion of the search space and trial states to Optuna's types."""

from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.study import StudyDirection
from optuna.trial import TrialState

from search.spec.axes import Axis, Range
from search.spec.space import Point, Space

STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.FAIL,
    "failed": TrialState.FAIL,
}
DIRECTIONS = {1: StudyDirection.MAXIMIZE, -1: StudyDirection.MINIMIZE}

optuna.logging.set_verbosity(optuna.logging.WARNING)


class Distributions:
    """The Optuna distributions of one group.

    Optuna allows one set of choices per name, so a second set is named like `alpha (2)`. With
    `merged`, for display-only studies, each name has one distribution over all its branches.
    """

    def __init__(self, space: Space, group: Point, merged: bool = False) -> None:
        self._space = space
        self._group = group
        self._merged_axes = {n: _merge_axes(space, n) for n in space.varying} if merged else {}
        self._axes: dict[str, list[Axis]] = {}
        self._distributions: dict[str, BaseDistribution] = {}

    def to_optuna_params(self, params: Point) -> tuple[dict[str, Any], dict[str, BaseDistribution]]:
        """Return the values and distributions of the varying parameters in `params`."""
        values = {}
        distributions = {}

        def record_value(name: str, axis: Axis) -> Any:
            if name in self._space.varying:
                optuna_name = self._register_axis(name, axis)
                values[optuna_name] = params.get(name)
                distributions[optuna_name] = self._distributions[optuna_name]
            return params.get(name)

        self._space.build_point(self._group, record_value, params)
        return values, distributions

    def suggest_point(self, trial: optuna.Trial) -> Point:
        def suggest_value(name: str, axis: Axis) -> Any:
            if name in self._space.names and name not in self._space.varying:
                return axis[0]  # type: ignore[index]
            optuna_name = self._register_axis(name, axis)
            if isinstance(axis, list):
                return trial.suggest_categorical(optuna_name, axis)
            if isinstance(axis.low, int):
                return trial.suggest_int(optuna_name, axis.low, int(axis.high), log=axis.log)
            return trial.suggest_float(optuna_name, axis.low, axis.high, log=axis.log)

        return self._space.build_point(self._group, suggest_value)

    def _register_axis(self, name: str, axis: Axis) -> str:
        axis = self._merged_axes.get(name) or axis
        known_axes = self._axes.setdefault(name, [])
        axis_index = known_axes.index(axis) if axis in known_axes else len(known_axes)
        optuna_name = f"{name} ({axis_index + 1})" if axis_index else name
        if axis_index == len(known_axes):
            known_axes.append(axis)
            self._distributions[optuna_name] = _create_distribution(axis)
        return optuna_name


def _merge_axes(space: Space, name: str) -> Axis | None:
    """Merge the axes of `name`. Return None if they mix a range with non-numeric values."""
    values = space.get_values(name)
    ranges = [axis for subspace in space.subspaces if isinstance(axis := subspace.get(name), Range)]
    if not ranges:
        return values
    bounds = [*values, *(bound for axis in ranges for bound in (axis.low, axis.high))]
    if not all(type(bound) in (int, float) for bound in bounds):
        return None
    number_type = int if all(type(bound) is int for bound in bounds) else float
    log = min(bounds) > 0 and all(axis.log for axis in ranges)
    return Range(low=number_type(min(bounds)), high=number_type(max(bounds)), log=log)


def _create_distribution(axis: Axis) -> BaseDistribution:
    if isinstance(axis, list):
        return CategoricalDistribution(axis)
    if isinstance(axis.low, int):
        return IntDistribution(axis.low, int(axis.high), axis.log)
    return FloatDistribution(axis.low, axis.high, axis.log)
