"""Defers SIGINT and SIGTERM until the work in progress is saved."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class StopReason:
    """Why a study stopped early: a received `signal` number, or an `error` message."""

    signal: int | None = None
    error: str | None = None

    def reraise_signal(self) -> None:
        """Raise the exception that corresponds to the deferred signal, if one was received."""
        if self.signal:
            raise KeyboardInterrupt if self.signal == signal.SIGINT else SystemExit(128 + self.signal)


@contextmanager
def defer_signals() -> Iterator[StopReason]:
    """Record SIGINT and SIGTERM in the yielded `StopReason` instead of interrupting the process."""
    stop_reason = StopReason()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {
        signal_number: signal.signal(signal_number, lambda received, _: setattr(stop_reason, "signal", received))
        for signal_number in signal_numbers
    }
    try:
        yield stop_reason
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """Raise `SystemExit` on SIGTERM and SIGHUP, whose default action would skip the removal of temporary files."""
    names = ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [
        number for number in signal.Signals if number.name in names and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in numbers:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
