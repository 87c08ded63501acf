"""Imports modules on a background thread while the caller waits for other processes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from threading import Thread


@contextmanager
def import_in_background(module_names: Sequence[str]) -> Iterator[Callable[[], None]]:
    """Yield a function whose first call starts the imports. The block's exit waits for them."""

    def import_modules() -> None:
        for name in module_names:
            with suppress(Exception):  # The caller's own import reports the error.
                import_module(name)

    def start_once() -> None:
        if thread.ident is None:
            thread.start()

    thread = Thread(target=import_modules, daemon=True)
    yield start_once
    if thread.is_alive():
        thread.join()
