"""Conversion of a class passed as an object, as from a notebook, to source text.

The text is sent to workers and exported like any plugin file, and loads under any Python version.
"""

import ast
import inspect
import linecache
import sys
import sysconfig
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from data_prep.errors import InputError


def replace_classes_with_names(value: Any, code: dict[str, str]) -> Any:
    """Return a copy of `value` with classes replaced by names. Add their source to `code`."""
    if isinstance(value, Mapping):
        return {
            replace_classes_with_names(k, code): replace_classes_with_names(v, code)
            for k, v in value.items()
        }
    if isinstance(value, list | tuple):
        return [replace_classes_with_names(item, code) for item in value]
    if not isinstance(value, type):
        return value
    if module := _find_installed_module(value):
        return f"{module}:{value.__name__}"
    file_name = f"{value.__name__}.py"
    text = _ClassSource(value).text
    if code.setdefault(file_name, text) != text:
        raise InputError(f"The spec has two different classes named {value.__name__}.")
    return f"{file_name}:{value.__name__}"


class _ClassSource:
    """The source of a class, preceded by the definition of every global that it uses."""

    def __init__(self, plugin_class: type) -> None:
        self._class_name = plugin_class.__name__
        self._seen_names = {plugin_class.__name__}
        self._statements: list[str] = []
        self._add_source(plugin_class)

    @property
    def text(self) -> str:
        return "\n\n".join(self._statements) + "\n"

    def _add_source(self, definition: Any) -> None:
        source, namespace = _get_source(definition)
        tree = ast.parse(source)
        name_nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
        argument_nodes = (n for n in ast.walk(tree) if isinstance(n, ast.arg))
        local_names = {n.id for n in name_nodes if isinstance(n.ctx, ast.Store)} | {
            n.arg for n in argument_nodes
        }
        for name in sorted({node.id for node in name_nodes} & namespace.keys() - self._seen_names):
            try:
                self._add_global(name, namespace[name])
            except InputError:
                if name not in local_names:  # Otherwise a local variable shadows the global.
                    raise
        self._statements.append(source)

    def _add_global(self, name: str, value: Any) -> None:
        if name in self._seen_names:
            return
        self._seen_names.add(name)
        if isinstance(value, ModuleType):
            self._statements.append(f"import {value.__name__} as {name}")
        elif module := _find_installed_module(value):
            self._statements.append(f"from {module} import {value.__name__} as {name}")
        elif inspect.isclass(value) or inspect.isfunction(value):
            self._add_source(value)
            if value.__name__ != name:
                self._statements.append(f"{name} = {value.__name__}")
        elif _is_literal(value):
            self._statements.append(f"{name} = {value!r}")
        else:
            raise InputError(
                f"{self._class_name} uses the variable "
                f"{name}, a {type(value).__name__}, which cannot "
                "be serialized as source. Compute it inside the class, or move the class to a file."
            )


def _get_source(definition: Any) -> tuple[str, Mapping[str, Any]]:
    """Return the source and globals of `definition`.

    In a notebook, `inspect` can locate methods but not classes.
    """
    members = vars(definition).values() if inspect.isclass(definition) else [definition]
    for function in (inspect.unwrap(getattr(member, "__func__", member)) for member in members):
        if not inspect.isfunction(function):
            continue
        lines = linecache.getlines(function.__code__.co_filename)
        line = function.__code__.co_firstlineno
        for node in ast.walk(ast.parse("".join(lines))):
            if (
                isinstance(node, ast.ClassDef | ast.FunctionDef)
                and node.name == definition.__name__
            ):
                first_line = min(child.lineno for child in (node, *node.decorator_list))
                if first_line <= line <= (node.end_lineno or line):
                    text = textwrap.dedent(
                        "".join(lines[first_line - 1 : node.end_lineno])
                    ).rstrip()
                    return text, function.__globals__ | _get_closure_variables(members)
    raise InputError(
        f"The source of {definition.__name__} cannot be found. Define a method in it, or put it "
        "in a file and name it as FILE.py:Class."
    )


def _get_closure_variables(members: Any) -> dict[str, Any]:
    """Return the closure variables of the functions in `members`."""
    functions = filter(inspect.isfunction, members)
    return {n: v for f in functions for n, v in inspect.getclosurevars(f).nonlocals.items()}


def _find_installed_module(value: Any) -> str | None:
    """Return the shortest public name of the installed module that exports `value`."""
    parts = str(getattr(value, "__module__", "")).split(".")
    package = sys.modules.get(parts[0])
    if package is None or not hasattr(value, "__name__"):
        return None
    library_paths = [
        sysconfig.get_path(path_name) for path_name in ("stdlib", "purelib", "platlib")
    ]
    file = Path(getattr(package, "__file__", None) or library_paths[0])
    is_installed = "site-packages" in file.parts or any(map(file.is_relative_to, library_paths))
    if parts[0] == "__main__" or not is_installed:
        return None
    modules = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
    return next(
        (m for m in modules if getattr(sys.modules.get(m), value.__name__, None) is value), None
    )


def _is_literal(value: Any) -> bool:
    with suppress(ValueError, SyntaxError, TypeError):
        return bool(ast.literal_eval(repr(value)) == value)
    return False
