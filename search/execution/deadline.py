"""Interrupting training at a deadline, even in the middle of a long validation interval."""

import faulthandler
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType

STDERR_DESCRIPTOR = 2
RETRY_SECONDS = 0.05


class DeadlineExceeded(BaseException):
    """Not an `Exception` subclass, so that plugin code does not catch it accidentally."""


@contextmanager
def interrupt_at(deadline: float | None) -> Iterator[None]:
    """Raise `DeadlineExceeded` in the block at `deadline`. Works only in the main thread."""
    if deadline is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    is_armed = True
    has_exited = threading.Event()
    main_thread_id = threading.get_ident()

    def interrupt(_: int, frame: FrameType | None) -> None:
        nonlocal is_armed
        if is_armed and not _is_importing(frame):
            is_armed = False
            raise DeadlineExceeded

    def send_signals() -> None:
        timeout = deadline - time.time()
        while not has_exited.wait(timeout):
            signal.pthread_kill(main_thread_id, signal.SIGUSR2)
            timeout = RETRY_SECONDS

    timer = threading.Thread(target=send_signals, daemon=True)
    previous_handler = signal.signal(signal.SIGUSR2, interrupt)
    try:
        timer.start()
        yield
    finally:
        is_armed = False
        has_exited.set()
        if timer.is_alive():
            timer.join()
        signal.signal(signal.SIGUSR2, previous_handler or signal.SIG_DFL)


def _is_importing(frame: FrameType | None) -> bool:
    """A library whose import was interrupted, such as torch, cannot be imported again."""
    return any("<frozen importlib" in caller.f_code.co_filename for caller, _ in walk_stack(frame))


@contextmanager
def exit_process_at(deadline: float | None) -> Iterator[None]:
    """Exit the process if the block is still running at `deadline`.

    Python runs no signal handler during a native call. faulthandler's watchdog is a C thread, so
    it also works while that call holds the GIL.
    """
    if deadline is None:
        yield
        return
    timeout = max(deadline - time.time(), 1e-3)
    faulthandler.dump_traceback_later(timeout, exit=True, file=STDERR_DESCRIPTOR)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
