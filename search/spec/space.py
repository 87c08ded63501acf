"""The configurations that a spec allows, their groups, and the order in which to try them."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import Any

from pydantic import ValidationError

from amr_models.params import DATA_AXES, PARTITION, Parameters
from data_prep.errors import InputError, require_choice
from search.spec.axes import Axis, Range, Subspace, contains_value, read_subspaces
from search.spec.naming import format_label

MAX_TRIALS = 100_000

Point = dict[str, Any]
"""Values by parameter."""
ValueChooser = Callable[[str, Axis], Any]


class Space:
    """A union of subspaces: one for each path through the spec's branches."""

    def __init__(
        self,
        params: type[Parameters],
        axes: Mapping[str, Any],
        best_per: Sequence[str],
        skip: Sequence[Point] = (),
    ) -> None:
        self.params = params
        self._skip_filters = skip
        self.subspaces = read_subspaces(params, axes)
        axis_names = dict.fromkeys(name for subspace in self.subspaces for name in subspace)
        # Field order, in which a conditional parameter follows its parent.
        self.names = [name for name in params.model_fields if name in axis_names]
        self.ranges = [
            n for n in self.names if any(isinstance(s.get(n), Range) for s in self.subspaces)
        ]
        for name in best_per:
            require_choice("parameter in best_per", name, params.model_fields)
            condition = params.CONDITIONS.get(name)
            if condition and condition.parent not in best_per:
                raise InputError(f"best_per has {name}, so it needs {condition.parent} too.")
        self.group_by = [
            n for n in dict.fromkeys((*best_per, *params.DATA_AXES)) if n in axis_names
        ]
        for name in self.names:
            if name in self.group_by and name in self.ranges:
                raise InputError(f"space.{name} defines groups, so it must be a list, not a range.")
            if name in params.DATA_AXES and None in self.get_values(name) != [None]:
                raise InputError(f"space.{name} must have a value in every branch, or in none.")
            self._require_effect(name)
        for name in (name for skip_filter in skip for name in skip_filter or [""]):
            require_choice("parameter in skip", name, self.group_by)
        self.varying = [n for n in self.names if n in self.ranges or len(self.get_values(n)) > 1]
        self._grids: dict[str, list[Point]] = {}

    def get_values(self, name: str, subspaces: Iterable[Subspace] | None = None) -> list[Any]:
        """The values of a parameter that is not a range."""
        axes = (s.get(name) or self._get_defaults(name, s) for s in subspaces or self.subspaces)
        return list(dict.fromkeys(v for axis in axes if isinstance(axis, list) for v in axis))

    @cached_property
    def groups(self) -> dict[str, Point]:
        """The parameter values that define each group, by group name."""
        groups = (
            self._get_group(p)
            for s in self.subspaces
            for p in self._iterate_combinations(s, self.group_by)
        )
        return {
            self.get_group_name(group): group for group in groups if not self._is_skipped(group)
        }

    def get_group_name(self, params: Point, *without: str) -> str:
        return (
            format_label(params, (name for name in self.group_by if name not in without)) or "all"
        )

    @property
    def partitions(self) -> list[int | None]:
        """The partition indices, each with separate test data. `[None]` if not repeated."""
        return self.get_values(PARTITION) if PARTITION in self.names else [None]

    @property
    def is_repeated(self) -> bool:
        return self.partitions != [None]

    def get_series_name(self, params: Point) -> str:
        """Return the group name without the partition, which all its repeats share."""
        return self.get_group_name(params, PARTITION)

    @property
    def has_one_test_set(self) -> bool:
        """Whether all groups are scored on the same data, so that their scores are comparable."""
        return set(self.varying).isdisjoint(self.params.DATA_AXES)

    def get_data_axes(self, trait: str) -> list[str]:
        """Return the space's data axes for which the `DataAxis` attribute `trait` is true."""
        return [n for n in self.names if n in DATA_AXES and getattr(DATA_AXES[n], trait)]

    def compute_max_size(self, names: Iterable[str] | None = None) -> float:
        """Return an upper bound on the combinations of `names` (default: all), without listing."""
        return sum(
            math.prod(
                len(axis) if isinstance(axis, list) else math.inf
                for name, axis in subspace.items()
                if names is None or name in names
            )
            for subspace in self.subspaces
        )

    def count_points(self, group: Point, limit: int) -> int:
        """Count the distinct configurations of `group`, up to `limit`."""
        seen: set[tuple] = set()
        for point in self.iterate_points(group):
            if point is None or len(seen) == limit:
                return limit
            seen.add(tuple(point.items()))
        return len(seen)

    def iterate_points(self, group: Point) -> Iterator[Point | None]:
        """Yield the valid points of `group`, with duplicates. None denotes a continuous range."""

        def extend_point(
            point: Point, subspace: Subspace, names: list[str]
        ) -> Iterator[Point | None]:
            try:
                complete_point = self.complete_point(point)
            except ValidationError:  # Such as an even kernel size within a range with odd bounds.
                return
            if not names:
                yield complete_point
            elif names[0] in self.params.CONDITIONS and names[0] not in complete_point:
                yield from extend_point(point, subspace, names[1:])
            elif isinstance(axis := subspace[names[0]], Range) and isinstance(axis.low, float):
                yield None
            else:
                for value in axis if isinstance(axis, list) else axis.to_integer_range():
                    yield from extend_point(point | {names[0]: value}, subspace, names[1:])

        for subspace in self._get_group_subspaces(group):
            free_names = [name for name in self.names if name in subspace and name not in group]
            yield from extend_point(group, subspace, free_names)

    def get_grid(self, group: Point) -> list[Point]:
        """Return the points of `group`, ordered by distance from the median of numeric axes.

        ASHA prunes most when a good trial comes first, and axes are centred on a good value.
        """
        if (name := self.get_group_name(group)) not in self._grids:
            ranked_points = []
            for subspace in self._get_group_subspaces(group):
                free_names = [name for name in subspace if name not in group]
                distances_by_name = {
                    name: _compute_median_distances(self.get_values(name, [subspace]))
                    for name in free_names
                }
                ranked_points += [
                    (
                        sum(
                            distances[point[name]] for name, distances in distances_by_name.items()
                        ),
                        group | point,
                    )
                    for point in self._iterate_combinations(subspace, free_names)
                ]
            ranked_points.sort(key=lambda pair: pair[0])
            points = (self.complete_point(point) for _, point in ranked_points)
            self._grids[name] = list({tuple(point.items()): point for point in points}.values())
        return self._grids[name]

    def build_point(
        self, group: Point, choose: ValueChooser, target_point: Point | None = None
    ) -> Point:
        """Build a point of `group`. `choose` selects each value from the remaining candidates.

        If branches give a parameter different ranges, `choose` first selects one by index. To
        reproduce a known point, pass it as `target_point`.
        """
        point = dict(group)
        subspaces = self._get_group_subspaces(group)
        for name in (name for name in self.names if name not in group):
            default = self.complete_point(point).get(name)
            if default is None and name in self.params.CONDITIONS:
                continue
            axes = [subspace.get(name, [default]) for subspace in subspaces]
            axis: Axis = list(dict.fromkeys(v for a in axes if isinstance(a, list) for v in a))
            if ranges := [candidate for candidate in axes if isinstance(candidate, Range)]:
                options: list[Axis] = [*dict.fromkeys(ranges), *filter(None, [axis])]
                if target_point:
                    nearest_subspace = min(
                        subspaces, key=lambda s: len(self._find_mismatches(s, target_point))
                    )
                    target_axis = nearest_subspace.get(name)
                    axis = target_axis if isinstance(target_axis, Range) else axis
                elif len(options) > 1:
                    axis = options[choose(f"{name} (branch)", [*range(len(options))])]
                else:
                    axis = options[0]
            point[name] = choose(name, axis)
            pairs = zip(subspaces, axes, strict=True)
            subspaces = [
                s for s, subspace_axis in pairs if contains_value(subspace_axis, point[name])
            ] or subspaces
        return self.complete_point(point)

    def __contains__(self, params: Point) -> bool:
        group = self._get_group(params)
        matches = (
            not self._find_mismatches(subspace, params)
            for subspace in self._get_group_subspaces(group)
        )
        return not self._is_skipped(group) and any(matches)

    def find_nearest_point(self, group: Point, params: Point) -> Point:
        """Project `params`, which may be outside the space, to the nearest point of `group`."""

        def choose_nearest(name: str, axis: Axis) -> Any:
            value = params.get(name)
            if isinstance(axis, Range):
                return axis.low if value is None else min(max(value, axis.low), axis.high)
            numbers = [choice for choice in axis if type(choice) in (int, float)]
            if value in axis or not (numbers and type(value) in (int, float)):
                return value if value in axis else axis[0]
            return min(numbers, key=lambda number: abs(number - value))

        return self.build_point(group, choose_nearest, params)

    def iterate_example_points(self) -> Iterator[Point]:
        """Yield points that together cover every choice, varying one axis from its first value."""
        group = next(iter(self.groups.values()))
        data_values = {
            name: value for name, value in group.items() if name in self.params.DATA_AXES
        }
        for subspace in self.subspaces:
            first_point = {
                n: axis[0] if isinstance(axis, list) else axis.low for n, axis in subspace.items()
            }
            changes = (
                {n: v} for n, axis in subspace.items() if isinstance(axis, list) for v in axis
            )
            for change in ({}, *(c for c in changes if c.keys().isdisjoint(data_values))):
                yield self.complete_point(first_point | change | data_values)

    def get_typical_point(self, group: Point) -> Point:
        return self.build_point(
            group, lambda _, axis: axis[0] if isinstance(axis, list) else axis.high
        )

    def complete_point(self, point: Point) -> Point:
        """Add defaults for the parameters that `point` omits, and drop the inactive ones."""
        return self.params(**point).model_dump(exclude_none=True)

    def compute_key(self, point: Point) -> str:
        """Return a stable hash of `point`. Parameters added in later releases do not change it."""
        identity = self.params(**point).get_identity()
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]

    def _find_mismatches(self, subspace: Subspace, params: Point) -> list[str]:
        """Return the names in the complete point `params` whose values `subspace` excludes."""
        default_point = dict(params)
        with suppress(ValidationError):
            default_point = self.complete_point(
                {name: params[name] for name in subspace if name in params}
            )
        return [
            name
            for name in {*params, *subspace}
            if (name in params or name not in self.params.CONDITIONS)
            and not contains_value(subspace.get(name, [default_point.get(name)]), params.get(name))
        ]

    def _is_skipped(self, group: Point) -> bool:
        return any(
            all(group[n] == value for n, value in skip_filter.items())
            for skip_filter in self._skip_filters
        )

    def _get_group_subspaces(self, group: Point) -> list[Subspace]:
        group_axes = {name: [value] for name, value in group.items()}
        return [
            subspace
            for subspace in self.subspaces
            if all(
                (value is None and name in self.params.CONDITIONS)
                or contains_value(subspace.get(name) or self._get_defaults(name, group_axes), value)
                for name, value in group.items()
            )
        ]

    def _get_defaults(self, name: str, subspace: Mapping[str, Axis]) -> list[Any]:
        """Return the default values of `name` in a subspace that omits it."""
        if (condition := self.params.CONDITIONS.get(name)) is None:
            return [self.params.model_fields[name].default]
        parents = self.get_values(condition.parent, [dict(subspace)])
        return [condition.defaults[parent] for parent in parents if parent in condition.defaults]

    def _get_group(self, point: Point) -> Point:
        params = self.params(**point)
        return {name: getattr(params, name) for name in self.group_by}

    def _iterate_combinations(self, subspace: Subspace, names: list[str]) -> Iterator[Point]:
        for row in product(*(self.get_values(name, [subspace]) or [None] for name in names)):
            yield dict(zip(names, row, strict=True))

    def _require_effect(self, name: str) -> None:
        if condition := self.params.CONDITIONS.get(name):
            parents = self.get_values(condition.parent, [s for s in self.subspaces if name in s])
            if not set(parents) & set(condition.defaults):
                raise InputError(
                    f"space.{name} has no effect: it exists only where {condition.parent} is "
                    f"{' or '.join(map(str, condition.defaults))}."
                )


def _compute_median_distances(values: list[Any]) -> dict[Any, float]:
    if not all(type(value) in (int, float) for value in values):
        return dict.fromkeys(values, 0)
    return {v: abs(rank - len(values) / 2 + 0.25) for rank, v in enumerate(sorted(values))}
