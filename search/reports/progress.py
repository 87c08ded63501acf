"""Search progress: a live table on a terminal, or periodic lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict

from rich.console import Console
from rich.live import Live

from search.reports.terminal import format_headline, render_status
from search.storage.lease import Lease
from search.study.controller import SearchController

REFRESH_INTERVAL_SECONDS = 0.5
LOG_INTERVAL_SECONDS = 10


@contextmanager
def show_progress(
    console: Console, controller: SearchController, lease: Lease
) -> Iterator[Callable[[], None]]:
    """Yield a function to poll frequently. It raises if the search is asked to stop."""
    live = Live(console=console, transient=True, auto_refresh=False)
    next_refresh_time = 0.0
    next_log_time = 0.0
    logged_counts = controller.get_status().ended

    def poll() -> None:
        nonlocal next_refresh_time, next_log_time, logged_counts
        lease.raise_if_interrupted()
        if (now := time.monotonic()) < next_refresh_time:
            return
        controller.poll()
        status = controller.get_status()
        running_trials = [*map(asdict, status.running)]
        lease.progress_fields = {"running": running_trials, "seconds_left": status.seconds_left}
        if console.is_terminal:
            live.start()
            live.update(render_status(status, console.height - 4), refresh=True)
        elif now > next_log_time and status.ended != logged_counts:
            console.print(format_headline(status))
            next_log_time = now + LOG_INTERVAL_SECONDS
            logged_counts = status.ended
        next_refresh_time = now + max(REFRESH_INTERVAL_SECONDS, 50 * (time.monotonic() - now))

    try:
        yield poll
    finally:
        live.stop()
