"""SIGINT (Ctrl-C) handling: the process and its workers exit immediately.

The stage cache tolerates a kill at any time, so no unwinding is needed. A KeyboardInterrupt would
have to wait for threads, or could produce a traceback inside the JIT compiler.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

_cleanups: list[Callable[[], object]] = []


def exit_on_interrupt(message: str = "") -> AbstractContextManager[None]:
    def handle_interrupt(*_: object) -> None:
        try:
            for cleanup in reversed(_cleanups):
                cleanup()
            for child in multiprocessing.active_children():
                child.kill()
        finally:
            show_cursor = "\x1b[?25h\n" if os.isatty(2) else ""
            os.write(2, (show_cursor + message).encode())
            os._exit(130)

    return _use_handler(handle_interrupt)


def ignore_in_children() -> AbstractContextManager[None]:
    """Make child processes that start within the context ignore SIGINT."""
    return _use_handler(signal.SIG_IGN)


def preserve_handler() -> AbstractContextManager[None]:
    """Restore the current SIGINT handler on exit, even if a library has replaced it."""
    return _use_handler(signal.getsignal(signal.SIGINT))


def reset_handler() -> None:
    """Restore the default SIGINT action, so that a worker exits without a traceback."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def register_cleanup(cleanup: Callable[[], object]) -> Iterator[None]:
    """Within the context, call `cleanup` on SIGINT before exiting."""
    _cleanups.append(cleanup)
    try:
        yield
    finally:
        _cleanups.remove(cleanup)


@contextmanager
def _use_handler(handler: Any) -> Iterator[None]:
    # `handler` is None if Python is embedded in a program that installed the handler.
    if handler is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
