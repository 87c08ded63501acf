"""Package exports that load on first use, so that `--help` does not import pandas or torch."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def create_lazy_getattr(package: str, **modules: str) -> Callable[[str], Any]:
    """Return a module `__getattr__` that imports each name from its submodule in `modules`."""

    def import_attribute(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    return import_attribute
