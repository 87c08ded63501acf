"""Loading of a spec from a preset, a file or a mapping, with overrides."""

import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from amr_models.params import Parameters
from amr_models.plugins import get_plugin_file, is_plugin
from data_prep.errors import InputError, require_path, suggest_closest_match
from search.spec.axes import is_branching
from search.spec.inspection import inspect_parts
from search.spec.notebook import replace_classes_with_names
from search.spec.parts import METRIC, iterate_plugin_values
from search.spec.plugin_files import read_plugin_files
from search.spec.registry import TASKS
from search.spec.schema import Spec
from search.spec.trust import require_trusted_spec
from search.spec.validation import validate_model
from search.spec.yaml_io import MAX_CHARACTERS, parse_yaml

PRESETS = {
    path.name.removesuffix(".yaml"): path for path in files("search").joinpath("presets").iterdir()
}

SpecSource = str | Path | Mapping[str, Any] | Spec


def load_spec(
    source: SpecSource, overrides: Sequence[str] = (), *, trust_code: bool = False
) -> Spec:
    """Load and validate a spec. This executes the files of the plugin classes that it names.

    Args:
        source: A preset name, the path of a YAML file, a mapping or a `Spec`.
        overrides: `KEY=VALUE` strings, applied to `source` in order.
        trust_code: Allow plugin classes in a spec that embeds `code`, or that is stored in a run or
            an export, as `best.yaml` is.
    """
    if isinstance(source, Spec) and not overrides:
        return source
    class_sources: dict[str, str] = {}
    settings = (
        replace_classes_with_names(source, class_sources)
        if isinstance(source, Mapping)
        else _read_settings(source)
    )
    _apply_overrides(settings, overrides)
    if isinstance(metric := settings.get(METRIC), Mapping) and len(metric) == 1:
        ((settings[METRIC], arguments),) = metric.items()
        settings["metric_arguments"] = arguments or {}

    params = _get_params_class(settings)
    slot_classes = [
        pair
        for pair in iterate_plugin_values(settings.get("space"))
        if pair[0] in params.PLUGIN_ROLES
    ]
    slot_classes += [(METRIC, settings[METRIC])] if is_plugin(settings.get(METRIC)) else []
    embedded_code = validate_model(Spec, {"code": settings.get("code", {})}).code
    spec_path = Path(source).expanduser() if isinstance(source, str | Path) else None
    plugin_names = [name for _, name in slot_classes if get_plugin_file(name) not in class_sources]
    if not isinstance(source, Spec):
        is_preset = isinstance(source, str) and source in PRESETS
        require_trusted_spec(
            plugin_names, bool(embedded_code), None if is_preset else spec_path, trust_code
        )
    code = read_plugin_files(plugin_names, embedded_code, [spec_path.parent] if spec_path else [])
    code |= class_sources
    parts = inspect_parts(
        slot_classes, [settings.get("space"), settings.get("metric_arguments")], params, code
    )
    return Spec.from_settings(settings | {"code": code, "parts": parts})


def _get_params_class(settings: Mapping[str, Any]) -> type[Parameters]:
    """Return the task's parameter class. An unknown task is reported later, by validation."""
    entry = TASKS.get(str(settings.get("task", "recommender")))
    return entry.params if entry else Parameters


def _read_settings(source: str | Path | Spec) -> dict[str, Any]:
    if isinstance(source, Spec):
        return source.model_dump()
    if isinstance(source, str) and source in PRESETS:
        text = PRESETS[source].read_bytes()
    elif not Path(source).suffix and not Path(source).is_file():
        raise InputError(
            f"'{source}' is not a file or a preset.{suggest_closest_match(source, PRESETS)} "
            f"The presets are {', '.join(sorted(PRESETS))}."
        )
    else:
        with require_path("spec", source).open("rb") as file:
            text = file.read(MAX_CHARACTERS + 1)
    settings = parse_yaml(text, f"'{source}'")
    if not isinstance(settings, dict):
        raise InputError(f"'{source}' must be a mapping of keys such as task and space.")
    return settings


def _apply_overrides(settings: dict[str, Any], overrides: Sequence[str]) -> None:
    text_by_path: dict[str, str] = {}
    for override in overrides:
        path, separator, text = override.partition("=")
        if not separator:
            raise InputError(
                f"'{override}' is not KEY=VALUE. Write lists without spaces: size=[S,M]."
            )
        if text_by_path.setdefault(path := path.strip(), text) != text:
            raise InputError(f"{path} is given twice, as {text_by_path[path]} and as {text}.")
        _apply_override(settings, path, parse_yaml(text, f"'{override}'"))


def _apply_override(settings: dict[str, Any], path: str, value: Any) -> None:
    params = _get_params_class(settings)
    *parents, leaf_name = _split_key_path(path, params)
    if path == METRIC:
        settings.pop("metric_arguments", None)
    for name in parents:
        key = _resolve_key(settings, name)
        # A copy, because YAML's aliases let several branches share one mapping.
        settings[key] = dict(settings[key]) if isinstance(settings.get(key), dict) else {}
        settings = settings[key]
    if parents == ["space"]:
        _drop_from_branches(settings, leaf_name, params)
        if is_branching(branches := settings.get(leaf_name, {})) and not isinstance(value, dict):
            # Selecting branches preserves the axes nested under the selected ones.
            selected_values = value if isinstance(value, list) else [value]
            if not any(isinstance(name, list | dict) for name in selected_values):
                value = {name: branches.get(name) for name in selected_values}
    settings[_resolve_key(settings, leaf_name)] = value


def _split_key_path(path: str, params: type[Parameters]) -> list[str]:
    """Split `path` at dots, except those within a branch key such as `own.py:Net` or `0.5`."""
    after_slot = "|".join(rf"(?<=\b{slot}\.)" for slot in (METRIC, *params.PLUGIN_ROLES))
    return re.findall(rf"(?:{after_slot})[^:]+:\w+|\d+\.\d+(?=\.|$)|[^.]+", path) or [""]


def _resolve_key(settings: dict[Any, Any], name: str) -> Any:
    """Return the key that `name` denotes. A branch key can be a number, but `name` is text."""
    non_string_keys = (key for key in settings if not isinstance(key, str))
    return next((key for key in non_string_keys if str(key).lower() == name.lower()), name)


def _drop_from_branches(axes: Any, name: str, params: type[Parameters]) -> None:
    is_general = name in params.model_fields and name not in params.CONDITIONS
    for branches in filter(is_branching, axes.values()):
        for value, child_axes in branches.items():
            if is_general and is_plugin(value):
                continue  # In this branch, `name` may be an argument of the plugin class.
            for alternative in child_axes if isinstance(child_axes, list) else [child_axes]:
                if isinstance(alternative, dict):
                    alternative.pop(name, None)
                    _drop_from_branches(alternative, name, params)
