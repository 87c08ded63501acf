"""Loading plugin classes, from a source file embedded in the spec or from a module."""

import hashlib
import linecache
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from inspect import Signature, signature
from traceback import extract_tb
from types import ModuleType
from typing import Any

from data_prep.errors import InputError, format_truncated_list, suggest_closest_match

Code = Mapping[str, str]
"""Source by file name."""

PLUGIN_NAME_FORMAT = "FILE.py:Class"


def is_plugin(value: object) -> bool:
    """Whether a value names a class, as `FILE.py:Class` or `package.module:Class`."""
    return isinstance(value, str) and bool(re.fullmatch(r"(.+\.py|\w+(\.\w+)*):\w+", value))


def get_plugin_file(value: object) -> str | None:
    """Return the file name if `value` has the form `FILE.py:Class`, otherwise None."""
    location = str(value).rpartition(":")[0]
    return location if is_plugin(value) and location.endswith(".py") else None


def select_plugin_code(values: Iterable[object], code: Code) -> dict[str, str]:
    """Return the entries of `code` for the files that `values` reference."""
    return {file: code[file] for file in filter(None, map(get_plugin_file, values))}


def load_plugin_class(name: str, code: Code) -> Any:
    location, _, class_name = name.rpartition(":")
    try:
        module = (
            _load_module(location, code[location])
            if get_plugin_file(name)
            else import_module(location)
        )
    except ModuleNotFoundError as error:
        raise InputError(f"{name} needs the module {error.name}, which is not installed.") from None
    if not isinstance(plugin_class := getattr(module, class_name, None), type):
        class_names = [
            member_name for member_name, member in vars(module).items() if isinstance(member, type)
        ]
        raise InputError(
            f"'{location}' has no class named "
            f"{class_name}.{suggest_closest_match(class_name, class_names)}"
        )
    return plugin_class


def require_trust(subject: str, names: Iterable[object], trust_code: bool) -> None:
    if (plugin_names := list(dict.fromkeys(map(str, names)))) and not trust_code:
        raise InputError(
            f"{subject} contains or references Python code "
            f"({format_truncated_list(plugin_names)}), which runs on "
            "use. If you trust its author, pass --trust-code."
        )


@contextmanager
def wrap_plugin_errors(name: str, code: Code) -> Iterator[None]:
    """Re-raise a plugin's exception as an `InputError` with its file and line number."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = [frame for frame in extract_tb(error.__traceback__) if frame.filename in code]
        location = f"'{frames[-1].filename}' line {frames[-1].lineno}" if frames else name
        raise InputError(f"{location}: {type(error).__name__}: {error}") from error


@cache
def _load_module(file: str, source: str) -> ModuleType:
    module = ModuleType(f"amr_own_{hashlib.sha256(source.encode()).hexdigest()[:12]}")
    sys.modules[module.__name__] = module  # Dataclasses and pickle resolve modules by name.
    # Tracebacks show the lines on machines that do not have the file.
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), vars(module))
    return module


def get_signature(function: Callable[..., Any]) -> Signature:
    """The signature, even if an annotation uses a name that only a type checker imports."""
    if sys.version_info < (3, 14):
        return signature(function)
    from annotationlib import Format

    return signature(function, annotation_format=Format.FORWARDREF)


def get_keyword_arguments(plugin_class: type) -> dict[str, Any]:
    """Return the constructor's named parameters, following `**kwargs` into base classes."""
    arguments: dict[str, Any] = {}
    for base in plugin_class.__mro__[:-1]:
        if "__init__" in vars(base):
            parameters = list(get_signature(vars(base)["__init__"]).parameters.values())[1:]
            named_parameters = (
                parameter
                for parameter in parameters
                if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            )
            arguments = {parameter.name: parameter for parameter in named_parameters} | arguments
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
                break
    return arguments
