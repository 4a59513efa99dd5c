"""Telling the user how far long work has come: a bar on a screen, or lines in a log."""

import math
import os
import sys
import threading
import time
from functools import cache
from typing import Any, Self

_QUIET_SECONDS = 2.0
_SILENT_SECONDS = 5.0
_USUAL_PASSES = 8
_displays: dict[str, "Progress"] = {}


def report_rows(token: str, rows: int) -> None:
    """Count rows as done, if the display with that token is in this process."""
    if (display := _displays.get(token)) is not None:
        display.advance(rows)


def is_shown_here(token: str) -> bool:
    return token in _displays


class Verbosity:
    """What scikit-learn's mixtures print for ``verbose`` and ``verbose_interval``."""

    def __init__(self, level: int, interval: int) -> None:
        self._level, self._interval = level, interval
        self._began = self._printed_at = time.monotonic()
        self._bound = -math.inf

    def begin(self) -> None:
        self._print("Initialization 0", "")

    def iteration(self, number: int, bound: float) -> None:
        change, self._bound = bound - self._bound, bound
        if number % self._interval == 0:
            now = time.monotonic()
            details = f"\t time lapse {now - self._printed_at:.5f}s\t ll change {change:.5f}"
            self._print(f"  Iteration {number}", details)
            self._printed_at = now

    def end(self, converged: bool, bound: float) -> None:
        details = f" time lapse {time.monotonic() - self._began:.5f}s\t lower bound {bound:.5f}."
        self._print(f"Initialization {'converged' if converged else 'did not converge'}.", details)

    def _print(self, line: str, details: str) -> None:
        if self._level:
            print(line + details if self._level > 1 else line, flush=True)


class Progress:
    """``mode`` is "bar", "log", False, True (whichever suits), or "auto" (the same, once slow)."""

    def __init__(self, mode: str | bool, rows: int) -> None:
        self.token = os.urandom(16).hex()
        self._mode, self._rows = mode, rows
        self._began = self._spoke = time.monotonic()
        self._speaks_from = self._began + (_QUIET_SECONDS if mode == "auto" else 0)
        self._lock = threading.Lock()
        self._bar: Any = None
        self._pass, self._done, self._passes_left, self._status = 0, 0, 0, ""
        self._made, self._logged = 0, 0
        self._stage, self._fraction_done = "fitting rows in memory", 0.0
        self._stage_began, self._pass_began, self._pass_seconds = self._began, self._began, 0.0
        self.replaying = False
        """Whether the steps are old ones, from a checkpoint, and not worth showing."""

    def __enter__(self) -> Self:
        if self._mode:
            _displays[self.token] = self
        return self

    def __exit__(self, *_: object) -> None:
        _displays.pop(self.token, None)
        if self._bar is not None:
            self._bar.close()

    def begin_pass(self, number: int) -> None:
        if self._logged < self._pass and self._due() and not self._on_screen():
            self._log()  # the last pass ended no iteration
        self._made, self._pass_began = self._made + 1, time.monotonic()
        self._pass, self._done = number, (number - 1) * self._rows
        self._passes_left = max(self._passes_left - 1, 0)

    def advance(self, rows: int) -> None:
        with self._lock:
            self._done += rows
            self._pass_seconds = time.monotonic() - self._pass_began
            if self.draws():
                self._draw()

    def step(self, status: str, passes_left: int) -> None:
        """Show the state of the work, and how many more passes it is expected to take."""
        self._status, self._passes_left = status, passes_left
        self._done = self._pass * self._rows
        self._stage, self._stage_began = "working out the next step", time.monotonic()
        self._fraction_done = 0.5
        if not self._due():
            return
        if self._on_screen():
            self._draw()
        else:
            self._log()

    def announce(self, stage: str, fraction_done: float) -> None:
        """Name the work that is going on in memory, and say about how much of it is done."""
        now = time.monotonic()
        if stage != self._stage:
            self._stage, self._stage_began = stage, now
        self._fraction_done = fraction_done
        self.keep_alive()

    def keep_alive(self) -> None:
        """Show the work on rows in memory, if nothing else has been shown for a while."""
        now = time.monotonic()
        if not self._due() or now < self._spoke + (1 if self._on_screen() else _SILENT_SECONDS):
            return
        done = max(self._fraction_done, 0.2)
        left = (now - self._stage_began) * (1 - done) / done
        left += self._pass_seconds * (self._passes_left if self._status else _USUAL_PASSES)
        line = f"{self._stage} ({now - self._began:.0f} s, about {left:.0f} s left)"
        if self._on_screen():
            self._spoke = now
            self._draw(line)
        else:
            self.say(line)

    def say(self, line: str) -> None:
        self._spoke = time.monotonic()
        if self._mode:
            print(f"daskmix: {line}", file=sys.stderr, flush=True)

    def draws(self) -> bool:
        return self._due() and self._on_screen()

    def _log(self) -> None:
        elapsed = time.monotonic() - self._began
        left = elapsed / max(self._made, 1) * self._passes_left
        times = f"{elapsed:.0f} s" + (f", about {left:.0f} s left" if self._status else "")
        self.say(f"pass {self._pass}: {self._status or 'done'} ({times})")
        self._logged = self._pass
        if self._mode == "auto":  # quick passes would flood the log
            self._speaks_from = time.monotonic() + 1

    def _due(self) -> bool:
        return bool(self._mode) and not self.replaying and time.monotonic() >= self._speaks_from

    def _on_screen(self) -> bool:
        if self._mode in ("bar", "log"):
            return self._mode == "bar"
        return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())

    def _draw(self, status: str = "") -> None:
        total = max((self._pass + self._passes_left) * self._rows, self._done)
        if self._bar is None:
            layout = "{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
            self._bar = _bar_class()(
                total=total, initial=self._done, bar_format=layout, smoothing=0, leave=False
            )
        self._bar.total = total
        self._bar.set_description_str(f"pass {self._pass}", refresh=False)
        self._bar.set_postfix_str(status or self._status, refresh=False)
        self._bar.update(self._done - self._bar.n)


@cache
def _bar_class() -> Any:
    """tqdm's own lock spans processes, and making it fixes multiprocessing's start method."""
    from tqdm.auto import tqdm
    from tqdm.std import TqdmDefaultWriteLock

    class Bar(tqdm):
        monitor_interval = 0  # no thread that outlives the fit

    Bar.set_lock(TqdmDefaultWriteLock.th_lock)
    return Bar
