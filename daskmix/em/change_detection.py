"""Detecting a change in a stream from each batch's E-step, at no further cost."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats

_WINDOW_ROWS = 256
_SIGNIFICANT = 6.0  # standard errors that make a change significant
# Standard deviations allowed for one row, as log densities have a long tail.
_ONE_ODD_ROW = 20.0
# Twice the squared Hellinger distance between two sets of mixing weights.
_LEAST_SHIFT = 0.02


class Window(NamedTuple):
    """The number of some rows, and the sums of their log densities and (K,) responsibilities."""

    rows: int
    log_likelihood: float
    counts: Floats

    def merge(self, other: "Window") -> "Window":
        total = self.log_likelihood + other.log_likelihood
        return Window(self.rows + other.rows, total, self.counts + other.counts)

    def shifted_from(self, weights: Floats, rows: float, patience: float = 1.0) -> bool:
        """Whether the mixing weights differ significantly from those of ``rows`` other rows."""
        distance = 2 - 2 * float(np.sqrt(self.counts * weights).sum()) / math.sqrt(self.rows)
        chance = (2 * len(weights) + _SIGNIFICANT**2) * (1 / self.rows + 1 / rows) / 2
        return distance > patience * max(_LEAST_SHIFT, chance)


@dataclass(frozen=True)
class ChangeDetector:
    """Compares the latest rows with the usual ones, which are those since the last search."""

    spread: float
    """The standard deviation of a row's log density."""
    usual: Window
    latest: Window | None = None
    patience: float = 1.0
    """A factor on the thresholds, which rises with each false alarm."""
    alarmed: bool = False

    def after(self, batch: Window) -> "ChangeDetector":
        """The detector after one more batch. A drop in likelihood or a shift raises the alarm."""
        usual, latest = self.usual, self.latest.merge(batch) if self.latest else batch
        drop = usual.log_likelihood / usual.rows - latest.log_likelihood / latest.rows
        error = self.spread * math.sqrt(1 / usual.rows + 1 / latest.rows)
        threshold = self.patience * (
            _SIGNIFICANT * error + _ONE_ODD_ROW * self.spread / latest.rows
        )
        shifted = latest.shifted_from(usual.counts / usual.rows, usual.rows, self.patience)
        alarmed = self.alarmed or shifted or not drop < threshold
        if latest.rows < _WINDOW_ROWS:
            return replace(self, latest=latest, alarmed=alarmed)
        usual = latest if drop < -_SIGNIFICANT * error else usual.merge(latest)
        return ChangeDetector(self.spread, usual, None, self.patience, alarmed)
