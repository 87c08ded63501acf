"""Parsing of a spec's `space` into subspaces: one flat set of axes per branch path."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from typing import Any

from amr_models.params import Parameters
from amr_models.plugins import is_plugin
from data_prep.errors import InputError, format_truncated_list
from search.spec.parts import NONE
from search.spec.validation import Settings, validate_model

MAX_BRANCHES = 1000


class Range(Settings):
    low: int | float
    high: int | float
    log: bool = False

    def to_integer_range(self) -> range:
        return range(int(self.low), int(self.high) + 1)


Axis = list[Any] | Range
Subspace = dict[str, Axis]


def contains_value(axis: Axis, value: Any) -> bool:
    if isinstance(axis, list):
        return value in axis
    return value is not None and axis.low <= value <= axis.high


def is_branching(axis: object) -> bool:
    """Whether an axis maps each of its values to further axes, as `loss: {focal: {...}}` does."""
    return isinstance(axis, dict) and bool(axis) and not {"low", "high"} & set(axis)


def read_subspaces(
    params: type[Parameters], axes: Any, key_path: str = "space", branch: Mapping[str, Any] = {}
) -> list[Subspace]:
    """Flatten `axes` into subspaces. `branch` holds the values of the enclosing branches."""
    if not isinstance(axes, Mapping):
        raise InputError(f"{key_path} must be a mapping of parameters.")
    subspaces: list[Subspace] = [{}]
    for name, axis in axes.items():
        validate_value = partial(
            _validate_value, params, name, key_path, _get_parent_values(params, name, axes, branch)
        )
        if is_branching(axis):
            options = [
                {name: [validate_value(value)]} | subspace
                for value, child_axes in axis.items()
                for alternative in (
                    child_axes if isinstance(child_axes, list) else [child_axes or {}]
                )
                for subspace in read_subspaces(
                    params, alternative, f"{key_path}.{name}.{value}", {**branch, name: value}
                )
            ]
        else:
            options = [{name: _parse_axis(validate_value, axis, f"{key_path}.{name}")}]
        if len(subspaces) * len(options) > MAX_BRANCHES:
            raise InputError(f"The space has more than {MAX_BRANCHES:,} branches.")
        for subspace, option in product(subspaces, options):
            if duplicate_names := subspace.keys() & option.keys():
                raise InputError(
                    f"{key_path} sets {min(duplicate_names)} both inside a branch and outside it."
                )
        subspaces = [subspace | option for subspace, option in product(subspaces, options)]
    return subspaces


def _parse_axis(validate_value: Callable[[Any], Any], axis: Any, key_path: str) -> Axis:
    if isinstance(axis, dict):
        raw_range = validate_model(Range, axis, f"{key_path}.")
        low = validate_value(raw_range.low)
        high = validate_value(raw_range.high)
        if low >= high or (raw_range.log and low <= 0):
            raise InputError(
                f"{key_path} needs low below high, and low > 0 if log is true; "
                f"got low={low}, high={high}."
            )
        number_type = int if type(low) is type(high) is int else float
        return Range(low=number_type(low), high=number_type(high), log=raw_range.log)
    values = [*map(validate_value, axis if isinstance(axis, list) else [axis])]
    if not values or len(set(values)) < len(values):
        raise InputError(f"{key_path} must list each value once, and at least one.")
    return values


def _get_parent_values(
    params: type[Parameters], name: str, sibling_axes: Mapping[str, Any], branch: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Return the ancestor values under which the conditional parameter `name` must be valid."""
    if (condition := params.CONDITIONS.get(name)) is None:
        return [{}]
    parent_defaults = condition.defaults
    if (
        all(map(is_plugin, parent_defaults))
        and branch.get(condition.parent, next(iter(parent_defaults))) not in parent_defaults
    ):
        raise InputError(
            f"{name} is an argument of {format_truncated_list(parent_defaults)}, "
            f"not of {branch[condition.parent]}."
        )
    parent_axis = branch.get(condition.parent, sibling_axes.get(condition.parent))
    listed_values = list(parent_axis) if isinstance(parent_axis, list | dict) else [parent_axis]
    values = [value for value in condition.defaults if value in listed_values] or [
        *condition.defaults
    ][:1]
    ancestors = _get_parent_values(params, condition.parent, sibling_axes, branch)[0]
    return [ancestors | {condition.parent: value} for value in values]


def _validate_value(
    params: type[Parameters], name: str, key_path: str, parents: list[dict[str, Any]], value: Any
) -> Any:
    if value is None and any(map(is_plugin, parents[0].values())):
        value = NONE
    validated_params = [
        validate_model(params, parent | {name: value}, f"{key_path}.", name) for parent in parents
    ]
    return getattr(validated_params[0], name)
