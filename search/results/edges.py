"""Detection of winners at the boundary of a numeric axis, beyond which better values may lie."""

import math
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from search.spec.axes import Range, is_branching
from search.spec.schema import Spec
from search.spec.space import Point
from search.spec.yaml_io import dump_yaml

EDGE_FRACTION = 0.05
"""A value within this fraction of a range's length from a bound is at the edge."""


def format_edge_hints(spec: Spec, winners: Iterable[Point]) -> list[str]:
    """Return a hint for each axis with a winner at its edge, with the override that widens it."""
    space = spec.search_space
    hints = {}
    for params in winners:
        for path, name, axis in _iter_axes(spec, spec.space, params, "space"):
            if name in space.group_by or name not in params:
                continue
            if widening := _widen_axis(spec, params, name, axis):
                bound_name, widened_axis = widening
                override = shlex.quote(f"{path}={_format_flow_yaml(widened_axis)}")
                hints[path, bound_name] = (
                    f"A winner's {name} is at the {bound_name} end of its axis. "
                    f"To extend the range, run the same command with {override}"
                )
    return list(hints.values())


def _iter_axes(
    spec: Spec, axes: Mapping[str, Any], params: Point, path: str, names: Mapping[str, str] = {}
) -> Iterator[tuple[str, str, Any]]:
    """Yield (spec path, parameter name, axis) for each axis on the branches of `params`."""
    for key, axis in axes.items():
        name = names.get(key, key)
        if not is_branching(axis):
            yield f"{path}.{key}", name, axis
        elif isinstance(branch_axes := axis.get(value := params.get(name)), Mapping):
            parts = (part for part in spec.parts if (part.slot, part.name) == (name, value))
            plugin_names = {
                argument.keyword: argument.name for part in parts for argument in part.arguments
            }
            yield from _iter_axes(
                spec, branch_axes, params, f"{path}.{key}.{value}", {**names, **plugin_names}
            )


def _widen_axis(spec: Spec, params: Point, name: str, axis: Any) -> tuple[str, Any] | None:
    value = params[name]
    if isinstance(axis, Mapping):
        axis_range = Range(**axis)
        scale = math.log if axis_range.log else float
        span = scale(axis_range.high) - scale(axis_range.low)
        if not span:  # Adjacent floats can have the same logarithm.
            return None
        relative_position = (scale(value) - scale(axis_range.low)) / span
        if EDGE_FRACTION < relative_position < 1 - EDGE_FRACTION:
            return None
        bound_name, bound, opposite_bound = (
            ("high", axis_range.high, axis_range.low)
            if relative_position > 0.5
            else ("low", axis_range.low, axis_range.high)
        )
        middle = (
            math.sqrt(bound * opposite_bound) if axis_range.log else (bound + opposite_bound) / 2
        )
        extended_value = _extrapolate_value(spec, params, name, bound, middle, axis_range.log)
        return (
            None if extended_value is None else (bound_name, {**axis, bound_name: extended_value})
        )
    if not isinstance(axis, list) or len(axis) < 2 or {*map(type, axis)} - {int, float}:
        return None
    values = sorted(axis)
    if value not in (values[0], values[-1]):
        return None
    bound_name, inner_value = ("high", values[-2]) if value == values[-1] else ("low", values[1])
    extended_value = _extrapolate_value(
        spec, params, name, value, inner_value, log=0 < 4 * values[0] <= values[-1]
    )
    return None if extended_value is None else (bound_name, sorted([*values, extended_value]))


def _extrapolate_value(
    spec: Spec, params: Point, name: str, bound: Any, inner_value: Any, log: bool
) -> Any:
    """Return a valid value one step beyond `bound`, or a shorter step beyond it, or None."""
    candidate_values = [bound * bound / inner_value] if log else []
    candidate_values += [
        2 * bound - inner_value,
        (3 * bound - inner_value) / 2,
        bound * (bound / inner_value) if inner_value else bound,
    ]
    for candidate in candidate_values:
        value = round(candidate) if type(params[name]) is int else float(f"{candidate:.2g}")
        try:
            spec.search_space.complete_point(params | {name: value})
        except ValidationError:
            continue
        if (value - bound) * (bound - inner_value) > 0:
            return value
    return None


def _format_flow_yaml(axis: Any) -> str:
    text = " ".join(dump_yaml(axis).split())
    return text.replace(" ", "") if isinstance(axis, list) else text
