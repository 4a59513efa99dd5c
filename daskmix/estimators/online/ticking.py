"""Progress over many batches, each of which is too quick to show its own."""

import time

from daskmix.engine.progress import Progress
from daskmix.estimators.fitted import Report

_SECONDS_BETWEEN_LINES = 2.0


class Ticker:
    def __init__(self, mode: str | bool) -> None:
        self._mode = mode
        self._began = self._spoke = time.monotonic()

    def say(self, line: str) -> None:
        Progress(self._mode, 0).say(line)

    def tick(self, share: float, of: str, report: Report) -> None:
        """Say how far the work has come, if nothing has been said for a while."""
        if (now := time.monotonic()) > self._spoke + _SECONDS_BETWEEN_LINES:
            mean, self._spoke = report.log_likelihood / report.n_samples, now
            self.say(f"{share:.0%} of {of}: {mean:.4f} nats a row ({now - self._began:.0f} s)")
