"""Telling from each batch's E-step, at no further cost, when a stream needs a closer look."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats

_WINDOW_ROWS = 256
_CLEAR = 6.0  # standard errors
_ONE_ODD_ROW = 20.0  # standard deviations: log densities have a long lower tail
_LEAST_SHIFT = 0.02  # in twice the squared Hellinger distance between two sets of shares


class Window(NamedTuple):
    """Sums over some rows, of their log densities and (K,) responsibilities."""

    rows: int
    log_likelihood: float
    counts: Floats

    def joined(self, other: "Window") -> "Window":
        total = self.log_likelihood + other.log_likelihood
        return Window(self.rows + other.rows, total, self.counts + other.counts)

    def shifted_from(self, shares: Floats, rows: float, patience: float = 1.0) -> bool:
        """Whether the components' shares clearly differ from those of ``rows`` other rows."""
        distance = 2 - 2 * float(np.sqrt(self.counts * shares).sum()) / math.sqrt(self.rows)
        chance = (2 * len(shares) + _CLEAR**2) * (1 / self.rows + 1 / rows) / 2
        return distance > patience * max(_LEAST_SHIFT, chance)


@dataclass(frozen=True)
class Watch:
    """Compares the latest rows with the usual ones: those since the last search."""

    spread: float
    """The standard deviation of a row's log density."""
    usual: Window
    latest: Window | None = None
    patience: float = 1.0
    """Multiplies the thresholds. It rises with each alarm that led to nothing."""
    alarmed: bool = False

    def after(self, batch: Window) -> "Watch":
        usual, latest = self.usual, self.latest.joined(batch) if self.latest else batch
        drop = usual.log_likelihood / usual.rows - latest.log_likelihood / latest.rows
        error = self.spread * math.sqrt(1 / usual.rows + 1 / latest.rows)
        bar = self.patience * (_CLEAR * error + _ONE_ODD_ROW * self.spread / latest.rows)
        shifted = latest.shifted_from(usual.counts / usual.rows, usual.rows, self.patience)
        alarmed = self.alarmed or shifted or not drop < bar
        if latest.rows < _WINDOW_ROWS:
            return replace(self, latest=latest, alarmed=alarmed)
        usual = latest if drop < -_CLEAR * error else usual.joined(latest)
        return Watch(self.spread, usual, None, self.patience, alarmed)
