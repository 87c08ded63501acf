"""Inspection of plugin class signatures. This executes the plugin files."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from amr_models.metrics.registry import Grouping
from amr_models.params import Parameters
from amr_models.plugins import (
    Code,
    get_keyword_arguments,
    get_signature,
    load_plugin_class,
    wrap_plugin_errors,
)
from data_prep.errors import InputError, require_choice
from search.spec.parts import METRIC, NONE, REQUIRED, Argument, Part, iterate_keys

SCALAR_TYPES = (bool, int, float, str)
NETWORK_ARGUMENT_COUNT = 3
"""A network's first arguments are `inputs`, `outputs` and `params`."""
_RESERVED_NAMES = {"state", "steps", "best", "metric", "checks", "rung", "cutoff", "error", "trial"}
_RESERVED_NAMES |= {
    "val_mean",
    "val_sd",
    "in_space",
    "data",
    "anchor",
    "source",
    "model",
    "partial",
}
"""Columns of the leaderboard and of best.csv."""


def inspect_parts(
    slot_classes: list[tuple[str, str]], settings: Any, params: type[Parameters], code: Code
) -> list[Part]:
    """Return a `Part` for each (slot, class name) pair in `slot_classes`.

    An unannotated keyword becomes a parameter only if it is a key within `settings`.
    """
    spec_keys = set(iterate_keys(settings))
    slot_by_keyword = dict[str, str]()
    parts = []
    for slot, name in dict.fromkeys(slot_classes):
        with wrap_plugin_errors(name, code):
            plugin_class = load_plugin_class(name, code)
            role = "metric" if slot == METRIC else params.PLUGIN_ROLES[slot]
            _require_role(plugin_class, name, role)
            arguments = []
            for keyword, default, types, choices in _iterate_arguments(
                plugin_class, name, role, spec_keys
            ):
                condition = params.CONDITIONS.get(keyword)
                is_shared = condition and condition.parent == slot and not condition.is_implicit
                is_taken = hasattr(params, keyword) or keyword in {
                    *params.model_fields,
                    *_RESERVED_NAMES,
                }
                is_taken |= slot != METRIC and slot_by_keyword.setdefault(keyword, slot) != slot
                parameter_name = f"{slot}_{keyword}" if is_taken and not is_shared else keyword
                fields = {"default": default, "types": types, "choices": choices}
                arguments.append(Argument(keyword=keyword, name=parameter_name, **fields))
            metric_attributes = _get_metric_attributes(plugin_class, name) if slot == METRIC else {}
        parts.append(Part(slot=slot, name=name, arguments=arguments, **metric_attributes))
    return parts


def _require_role(plugin_class: type, name: str, role: str) -> None:
    """Validate the interface before instantiation, so a spec cannot call arbitrary classes."""
    if role == "network":
        from torch import nn

        requirement = "be a torch module"
        is_satisfied = issubclass(plugin_class, nn.Module)
    elif role == "classifier":
        requirement = "have the methods fit, and predict_proba or decision_function"
        is_satisfied = hasattr(plugin_class, "fit") and any(
            hasattr(plugin_class, m) for m in ("predict_proba", "decision_function")
        )
    else:
        requirement = "be a torch module, or have the method __call__"
        is_satisfied = any("__call__" in vars(base) for base in plugin_class.__mro__)
    if not is_satisfied:
        raise InputError(f"{name} must {requirement}.")


def _iterate_arguments(
    plugin_class: type, name: str, role: str, spec_keys: set[str]
) -> Iterator[tuple[str, Any, list, list]]:
    """Yield (keyword, default, types, choices) for each searchable constructor argument.

    An annotated keyword is always a parameter. An unannotated one is only if the spec mentions it.
    """
    keywords = list(get_keyword_arguments(plugin_class).values())
    if role == "network":
        try:
            get_signature(plugin_class).bind_partial(*[None] * NETWORK_ARGUMENT_COUNT)
        except TypeError:
            raise InputError(f"{name} must take inputs, outputs and params first.") from None
        keywords = keywords[NETWORK_ARGUMENT_COUNT:]
    hints: dict[str, Any] = {}
    for base in reversed(plugin_class.__mro__):
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            hints |= _resolve_annotations(constructor)
    for parameter in keywords:
        is_required = parameter.default is parameter.empty
        is_mentioned = parameter.name in spec_keys
        default = (
            REQUIRED if is_required else NONE if parameter.default is None else parameter.default
        )
        allowed = _get_allowed_values(hints[parameter.name]) if parameter.name in hints else None
        has_scalar_default = type(default) in SCALAR_TYPES and default == default
        is_library_classifier = role == "classifier" and not plugin_class.__module__.startswith(
            "amr_own_"
        )
        if (
            is_required
            or is_mentioned
            or (allowed and has_scalar_default and not is_library_classifier)
        ):
            types, choices = allowed or ([scalar.__name__ for scalar in SCALAR_TYPES], [NONE])
            default = default if has_scalar_default else "(default)"
            if type(default) is int and "float" in types and "int" not in types:
                default = float(default)
            yield parameter.name, default, types, list(dict.fromkeys([*choices, default]))


def _resolve_annotations(function: Callable[..., Any]) -> dict[str, Any]:
    """Resolve each annotation separately, so that an undefined name affects only its argument."""
    hints: dict[str, Any] = {}
    namespace = inspect.unwrap(function).__globals__
    for name, parameter in get_signature(function).parameters.items():
        if parameter.annotation is not parameter.empty:
            annotated = SimpleNamespace(__annotations__={name: parameter.annotation})
            with suppress(NameError, AttributeError, TypeError):
                hints |= get_type_hints(annotated, namespace)
    return hints


def _get_allowed_values(annotation: Any) -> tuple[list[str], list[Any]] | None:
    """Return the YAML-representable types and literal values that `annotation` allows."""
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    types = [option.__name__ for option in options if option in SCALAR_TYPES]
    literals = (v for option in options if get_origin(option) is Literal for v in get_args(option))
    choices = [NONE if value is None else value for value in literals]
    if not (types or choices):
        return None
    return types, [*choices, NONE] if NoneType in options else choices


def _get_metric_attributes(plugin_class: type, name: str) -> dict[str, Any]:
    if not isinstance(higher_is_better := getattr(plugin_class, "higher_is_better", None), bool):
        raise InputError(f"{name} needs the attribute higher_is_better: True or False.")
    require_choice(
        f"value of over in {name}",
        over := getattr(plugin_class, "over", "labels"),
        get_args(Grouping),
    )
    return {"higher_is_better": higher_is_better, "over": over}
