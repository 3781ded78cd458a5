"""Turns Ctrl-C, SIGTERM and a closed terminal into a request to stop.

Work can then stop at a point where it can be saved. Processes that a user's code starts do not
inherit this, so `Process.terminate()` still ends them.
"""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType

_forking = threading.local()


class Interrupted(KeyboardInterrupt):
    """Work was stopped on request. The message says how to go on."""

    def __init__(self, message: str = "Stopped.", signal_number: int = signal.SIGINT) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@contextlib.contextmanager
def stop_requests(defer: bool = True) -> Iterator[list[int]]:
    """Yields a list, to which a signal's number is added when that signal arrives.

    A second signal raises `Interrupted` at once. Without `defer`, so does the first.
    """
    received: list[int] = []

    def on_signal(number: int, _: FrameType | None) -> None:
        if received or not defer:
            raise Interrupted(signal_number=number)
        received.append(number)

    before = {number: signal.signal(number, on_signal) for number in _stop_signals()}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def ignore_stop_requests() -> None:
    """For a worker, whose parent decides when it stops, even if both of them get the signal."""
    for number in (signal.SIGINT, signal.SIGTERM):
        # Every program that the worker starts would inherit SIG_IGN, but it inherits no handler.
        signal.signal(number, _do_nothing)


def _do_nothing(number: int, frame: FrameType | None) -> None:
    pass


def _stop_signals() -> list[signal.Signals]:
    if threading.current_thread() is not threading.main_thread():
        return []  # Python lets only the main thread handle signals
    numbers = [signal.SIGINT, signal.SIGTERM]
    # The nohup command ignores SIGHUP on purpose, so that work outlives its terminal.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    return numbers


if sys.platform != "win32":
    # A forked process does inherit handlers, so it gives up ours. SIGTERM is held back during the
    # fork, or one that is sent straight afterwards would still reach the old handler.

    def _hold_sigterm() -> None:
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def _release_sigterm() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)

    def _reset_sigterm() -> None:
        if getattr(signal.getsignal(signal.SIGTERM), "__module__", None) == __name__:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _release_sigterm()

    os.register_at_fork(
        before=_hold_sigterm, after_in_parent=_release_sigterm, after_in_child=_reset_sigterm
    )
