"""Plugin classes as parts of a space. Their keyword arguments become parameters.

This module executes no plugin code: `inspection` has extracted all that is needed into `Part`s.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, Literal, cast

from pydantic import create_model, model_validator

from amr_models.params import ARGUMENTS, Condition, Parameters
from amr_models.plugins import is_plugin
from data_prep.errors import InputError, format_truncated_list, suggest_closest_match
from search.spec.validation import Settings

Scalar = bool | int | float | str

NONE = "None"
"""Sentinel for None, since a configuration omits the parameters that are None."""
REQUIRED = "(required)"
METRIC = "metric"
_TYPES = {"bool": (bool,), "int": (int,), "float": (int, float), "str": (str,)}


class Argument(Settings):
    keyword: str
    name: str
    """The parameter name: the keyword, or `<slot>_<keyword>` if the keyword is in use."""
    default: Scalar
    types: list[Literal["bool", "int", "float", "str"]]
    choices: list[Scalar]
    """Allowed values besides those of the types."""

    def validate_value(self, value: Any) -> Scalar:
        value = NONE if value is None else value
        if any(value == choice and type(value) is type(choice) for choice in self.choices):
            return value
        if not any(type(value) in _TYPES[type_name] for type_name in self.types):
            allowed = " or ".join([*self.types, *map(repr, self.choices)])
            raise ValueError(
                f"{value!r} is not {allowed}.{suggest_closest_match(value, self.choices)}"
            )
        return float(value) if type(value) is int and "int" not in self.types else value


class Part(Settings):
    slot: str
    """The parameter that has this class as a value, or `metric`."""
    name: str
    arguments: list[Argument]
    higher_is_better: bool = True
    over: str = "labels"
    """This and `higher_is_better` are only for a metric."""

    def find_argument(self, keyword: str) -> Argument | None:
        return next((argument for argument in self.arguments if argument.keyword == keyword), None)


class SearchableParameters(Parameters):
    """A task's parameters, extended with its plugins' arguments as flat fields."""

    BASE: ClassVar[type[Parameters]]
    PARTS: ClassVar[Sequence[Part]]

    @model_validator(mode="before")
    @classmethod
    def _check_arguments(cls, values: dict[str, Any]) -> dict[str, Any]:
        plugin_arguments = {
            a.name: a for part in cls.iterate_selected_parts(values) for a in part.arguments
        }
        shared_names = {
            a.name for part in cls.PARTS for a in part.arguments
        } & cls.BASE.model_fields.keys()
        validated_values = dict(values)
        for name in (name for name, value in values.items() if value is not None):
            if name in plugin_arguments:
                validated_values[name] = plugin_arguments[name].validate_value(values[name])
            elif name in shared_names:  # Not a plugin argument here, so the built-in limits apply.
                builtin_values = {
                    n: values[n] for n in (name, cls.CONDITIONS[name].parent) if n in values
                }
                validated_values[name] = getattr(
                    cls.BASE.model_validate(builtin_values, strict=True), name
                )
        return validated_values

    @classmethod
    def iterate_selected_parts(cls, values: Mapping[str, Any]) -> Iterator[Part]:
        return (part for part in cls.PARTS if values.get(part.slot) == part.name)

    def to_configuration(self) -> Parameters:
        """Return the task's parameters, with each plugin's non-default values in `arguments`."""
        values = self.model_dump(exclude_none=True)
        arguments: dict[str, dict[str, Any]] = {}
        for part in list(self.iterate_selected_parts(values)):
            for argument in part.arguments:
                if (value := values.pop(argument.name)) != argument.default:
                    slot_arguments = arguments.setdefault(part.slot, {})
                    slot_arguments[argument.keyword] = None if value == NONE else value
        return self.BASE(**values, arguments=arguments or None)

    def get_identity(self) -> dict[str, Any]:
        return self.to_configuration().get_identity()


def create_searchable_class(
    base: type[Parameters], parts: Sequence[Part], axes: Any
) -> type[Parameters]:
    """Extend `base` with the arguments of `parts` and the implicit parameters in `axes`."""
    serialized_parts = tuple(part.model_dump_json() for part in parts if part.slot != METRIC)
    implicit_names = {name for name, condition in base.CONDITIONS.items() if condition.is_implicit}
    explicit_names = frozenset(implicit_names.intersection(iterate_keys(axes)))
    return (
        _create_searchable_class(base, serialized_parts, explicit_names)
        if serialized_parts or explicit_names
        else base
    )


@cache
def _create_searchable_class(
    base: type[Parameters], serialized_parts: tuple[str, ...], explicit_names: frozenset[str]
) -> type[Parameters]:
    parts = [*map(Part.model_validate_json, serialized_parts)]
    conditions = dict(base.CONDITIONS)
    conditions |= {name: conditions[name]._replace(is_implicit=False) for name in explicit_names}
    fields: dict[str, Any] = {}
    for part in parts:
        for name, condition in conditions.items():
            if condition.parent == part.slot and condition.plugin_default is not None:
                defaults = {**condition.defaults, part.name: condition.plugin_default}
                conditions[name] = condition._replace(defaults=defaults)
        for argument in part.arguments:
            base_condition = conditions.get(argument.name, Condition(part.slot, {}))
            # An older run may have given an argument a name that is now a built-in parameter's.
            if base_condition.parent != part.slot:
                base_condition = Condition(part.slot, {})
            defaults = {**base_condition.defaults, part.name: argument.default}
            conditions[argument.name] = base_condition._replace(
                defaults=defaults, is_implicit=False
            )
            fields[argument.name] = (Any, None)
    params_class = cast(
        Any, create_model(base.__name__, __base__=(SearchableParameters, base), **fields)
    )
    params_class.BASE = base
    params_class.PARTS = parts
    params_class.CONDITIONS = conditions
    params_class.DATA_AXES = base.DATA_AXES
    return params_class


def to_point(configuration: Mapping[str, Any], parts: Sequence[Part]) -> dict[str, Any]:
    """Convert a configuration's fields to a point. Inverse of `to_configuration`."""
    point = dict(configuration)
    for slot, arguments in (point.pop(ARGUMENTS, None) or {}).items():
        part = find_part(parts, slot, point[slot])
        names = {argument.keyword: argument.name for argument in part.arguments}
        point |= {names[key]: NONE if value is None else value for key, value in arguments.items()}
    return point


def to_space(configuration: Parameters) -> dict[str, Any]:
    """Return the `space` of one configuration, with plugin arguments under their branch."""
    space = configuration.model_dump(exclude_none=True)
    for slot, arguments in space.pop(ARGUMENTS, {}).items():
        space[slot] = {space[slot]: arguments}
    return space


def find_part(parts: Sequence[Part], slot: str, name: str) -> Part:
    for part in parts:
        if (part.slot, part.name) == (slot, name):
            return part
    raise KeyError(name)


def replace_keywords_with_names(
    axes: Any, parts: Sequence[Part], params: type[Parameters], enclosing_parts: Sequence[Part] = ()
) -> Any:
    """Return `axes` with each keyword under a plugin's branch replaced by its parameter name."""
    if isinstance(axes, list):
        return [
            replace_keywords_with_names(alternative, parts, params, enclosing_parts)
            for alternative in axes
        ]
    if not isinstance(axes, Mapping):
        return axes
    renamed_axes = {}
    for key, axis in axes.items():
        argument = next(filter(None, (part.find_argument(key) for part in enclosing_parts)), None)
        if enclosing_parts and not argument and key not in params.model_fields:
            _raise_unknown_keyword(enclosing_parts[0], key, params)
        if isinstance(axis, Mapping):
            branches = {}
            for value, child_axes in axis.items():
                branch_parts = [part for part in parts if (part.slot, part.name) == (key, value)]
                branches[value] = replace_keywords_with_names(
                    child_axes, parts, params, [*branch_parts, *enclosing_parts]
                )
            axis = branches
        renamed_axes[argument.name if argument else key] = axis
    return renamed_axes


def iterate_plugin_values(axes: Any) -> Iterator[tuple[str, str]]:
    """Yield (parameter, class name) for each plugin class that `axes` names."""
    for alternative in axes if isinstance(axes, list) else [axes]:
        for key, axis in alternative.items() if isinstance(alternative, Mapping) else ():
            values = list(axis) if isinstance(axis, list | Mapping) else [axis]
            yield from ((key, value) for value in values if is_plugin(value))
            for child_axes in axis.values() if isinstance(axis, Mapping) else ():
                yield from iterate_plugin_values(child_axes)


def iterate_keys(value: Any) -> Iterator[str]:
    """The keys of all mappings within nested mappings and lists."""
    if isinstance(value, Mapping):
        yield from map(str, value)
        value = list(value.values())
    for child in value if isinstance(value, list) else ():
        yield from iterate_keys(child)


def merge_parts(parts: Sequence[Part], previous_parts: Sequence[Part]) -> list[Part]:
    """Add the parts and arguments that only `previous_parts` has, so old records stay readable."""
    part_by_key = {(part.slot, part.name): part for part in parts}
    slot_by_name = {argument.name: part.slot for part in parts for argument in part.arguments}
    for previous_part in previous_parts:
        part = part_by_key.get(
            (previous_part.slot, previous_part.name),
            previous_part.model_copy(update={"arguments": []}),
        )
        extra_arguments = [
            argument
            for argument in previous_part.arguments
            if not part.find_argument(argument.keyword)
        ]
        if (
            previous_part.slot,
            previous_part.name,
        ) in part_by_key:  # An annotated argument was removed from the class.
            extra_arguments = [
                argument for argument in extra_arguments if len(argument.types) == len(_TYPES)
            ]
        for index, argument in enumerate(extra_arguments):
            if slot_by_name.setdefault(argument.name, previous_part.slot) != previous_part.slot:
                extra_arguments[index] = argument.model_copy(
                    update={"name": f"{previous_part.slot}_{argument.keyword}"}
                )
        part_by_key[previous_part.slot, previous_part.name] = part.model_copy(
            update={"arguments": part.arguments + extra_arguments}
        )
    return list(part_by_key.values())


def _raise_unknown_keyword(part: Part, key: object, params: type[Parameters]) -> None:
    keywords = [argument.keyword for argument in part.arguments]
    parameter_summary = (
        f"Its parameters are {format_truncated_list(keywords, 30)}."
        if keywords
        else "It has no parameters."
    )
    hint = suggest_closest_match(key, [*keywords, *params.model_fields])
    raise InputError(f"{part.name} takes no argument '{key}'.{hint} {parameter_summary}")
