"""The command line. Each command parses, calls one public function, and prints."""

import gc
import signal
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import typer
from typer.main import get_command

from cluster import ClusterError
from data_prep import InputError
from search.cli import check, clusters, data, models, results, searches
from search.errors import SearchError

GC_THRESHOLD = 50_000
"""At the default threshold, garbage collection takes a tenth of the import time."""

app = typer.Typer(
    help="Hyperparameter search for antimicrobial-resistance models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(searches.app)
app.add_typer(results.app)
app.add_typer(models.app)
app.add_typer(clusters.app)
app.add_typer(check.app)
app.add_typer(data.prepare, name="prepare")
app.add_typer(data.simulate, name="simulate")


def reject_repeated_options(arguments: Sequence[str]) -> None:
    """Reject a repeated single-value option, of which Typer would silently keep the last value."""
    option_counts = Counter(
        argument.partition("=")[0] for argument in arguments if argument.startswith("--")
    )
    if max(option_counts.values(), default=0) < 2:
        return
    command: Any = get_command(app)
    for argument in arguments:
        command = getattr(command, "commands", {}).get(argument, command)
    for option in command.params:
        if not option.multiple and sum(option_counts[name] for name in option.opts) > 1:
            raise InputError(f"{option.opts[0]} is given more than once, and takes one value.")


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A character that the terminal cannot encode must not abort the command.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        reject_repeated_options(sys.argv[1:])
        app(prog_name="amr-search")
    except (InputError, SearchError, ClusterError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        # Freezing saves a second of collections at exit, but Triton reports its objects as leaks.
        if "triton" not in sys.modules:
            gc.freeze()
