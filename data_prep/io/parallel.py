"""An ordered parallel map with bounded memory use, and a progress bar."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from joblib import Parallel, cpu_count, delayed

BATCH_ITEM_COUNT = 32
MAX_PENDING_ITEM_COUNT = 8192
"""joblib applies no backpressure for a slow consumer, so this bounds the buffered results."""
MIN_ITEMS_PER_PROCESS = 250
"""With fewer items, the startup time of a process exceeds the time that it saves."""


def parallel_map[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    process_count = max(1, min(cpu_count(), len(items) // MIN_ITEMS_PER_PROCESS))
    with Parallel(process_count, return_as="generator", batch_size=BATCH_ITEM_COUNT) as pool:
        for start in range(0, len(items), MAX_PENDING_ITEM_COUNT):
            yield from pool(
                delayed(function)(item) for item in items[start : start + MAX_PENDING_ITEM_COUNT]
            )


def track_progress[T](items: Iterable[T], total: int | None, title: str) -> Iterable[T]:
    """Wrap `items` in a progress bar, which is displayed only if stderr is a terminal."""
    # Imported lazily: worker processes import this module and display no progress.
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, title, total, console=console, disable=not console.is_terminal)
