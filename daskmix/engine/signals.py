"""Ending on a signal as on an exception, so that work is saved and cleaned up."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def signals_unwind() -> Iterator[None]:
    """Turn the signals that would end the program at once into an exit that cleans up."""

    def leave(number: int, _: Any) -> None:
        signal.signal(number, signal.SIG_IGN)  # a repeat must not cut the clean-up short
        raise SystemExit(128 + number)

    taken = [
        number
        for number in signal.Signals
        if number.name in ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
        and signal.getsignal(number) is signal.SIG_DFL
        and threading.current_thread() is threading.main_thread()
    ]
    for number in taken:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in taken:
            if signal.getsignal(number) in (leave, signal.SIG_IGN):
                signal.signal(number, signal.SIG_DFL)
