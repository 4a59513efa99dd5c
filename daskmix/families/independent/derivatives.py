"""Any ``Independent`` family. Its ``natural`` is differenced, and no row is."""

from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from daskmix.core.arrays import Flags, Floats
from daskmix.core.derivatives import (
    AT_THE_EDGE,
    ON_A_FLOOR,
    Chart,
    Derivatives,
    Piece,
    Range,
    Reported,
)
from daskmix.families.floors import NARROWEST

if TYPE_CHECKING:
    from daskmix.families.independent.family import IndependentTerm

_STEP = 0.01
# Central differences of sixth order, which leave about 12 digits.
_OFFSETS = _STEP * np.arange(-3, 4)
_FIRST = np.array([-1, 9, -45, 0, 45, -9, 1]) / (60 * _STEP)
_SECOND = np.array([2, -27, 270, -490, 270, -27, 2]) / (180 * _STEP**2)


class IndependentPiece(Piece):
    """The coordinates are (parameters, d) steps on the scale of each parameter's range."""

    def __init__(self, term: "IndependentTerm", component: int) -> None:
        self._family, self._floors = term.family, term.floors.variances
        self._values = term.values[:, component : component + 1]
        self.size = self._values.size
        with np.errstate(all="ignore"):
            self._ranges = [self._range(place) for place in range(len(self._values))]
            self._units = [self._unit(place) for place in range(len(self._values))]
            first, second = self._differences()
        self._smooth = np.isfinite(second).all(axis=(0, 1, 2))
        self._first, self._second = (np.where(self._smooth, each, 0) for each in (first, second))

    def _with(self, place: int, values: Floats | float) -> Floats:
        changed = self._values.copy()
        changed[place] = values
        return changed

    def _range(self, place: int) -> Range:
        """A family that does not declare a parameter's range still gives no density outside it."""
        if (name := self._family.names[place]) in self._family.parameter_ranges:
            return self._family.parameter_ranges[name]

        def allows(value: float) -> bool:
            values = self._with(place, value)
            finite = np.isfinite(self._family.natural(*values)).all(axis=0)
            return bool((finite & (self._family.moments(*values)[1] > 0)).any())

        own = self._values[place]
        if own.min() <= 0 or allows(-0.5):
            return Range.REAL
        return Range.POSITIVE if own.max() > 1 or allows(1.5) else Range.PROBABILITY

    def _unit(self, place: int) -> Floats:
        """(1, d) A real parameter's unit moves the mean by about one standard deviation."""
        unit = np.ones_like(self._values[place])
        if self._ranges[place] is Range.REAL:
            means, variances = self._family.moments(*self._values)
            for _ in range(12):
                moved = self._family.moments(*self._with(place, self._values[place] + _STEP * unit))
                change = abs(moved[0] - means) / np.sqrt(variances) + abs(moved[1] / variances - 1)
                unit *= np.clip(np.nan_to_num(_STEP / change), 1e-3, 1e3)
        return unit

    def _along(self, direction: Floats) -> Floats:
        """(7, statistics, d) the change in the natural parameters at each offset."""
        scales = list(zip(self._ranges, self._values, self._units, direction, strict=True))
        found = np.array(
            [
                self._family.natural(*(own.moved(v, t * unit * on) for own, v, unit, on in scales))
                for t in _OFFSETS
            ]
        )[:, :, 0]
        return found - found[3]

    def _differences(self) -> tuple[Floats, Floats]:
        """Of the natural parameters: (p, statistics, d) and (p, p, statistics, d)."""
        axes = np.eye(len(self._values))
        lines = np.array([self._along(axis) for axis in axes])
        second = np.einsum("o,aosd,ab->absd", _SECOND, lines, axes)
        for a, b in combinations(range(len(axes)), 2):
            both = np.tensordot(_SECOND, self._along(axes[a] + axes[b]), 1)
            second[a, b] = second[b, a] = (both - second[a, a] - second[b, b]) / 2
        return np.einsum("o,aosd->asd", _FIRST, lines), second

    def derivatives(self, x: Floats, gaps: bool, shares: Floats, wanted: int) -> Derivatives:
        seen = x == x
        if gaps:  # a missing value is given one in the support, and then counts for nothing
            x = np.where(seen, x, self._family.moments(*self._values)[0].T)
        statistics = np.array([seen, *self._family.sufficient(x, np)])
        if gaps:
            statistics *= seen
        sums = statistics @ shares
        blocks = -np.einsum("absd,sd->abd", self._second, sums)
        information = np.einsum("abd,de->adbe", blocks, np.eye(len(x)))
        scores = np.einsum("asd,sdr->adr", self._first, statistics[:, :, :wanted])
        return Derivatives(
            np.einsum("asd,sd->ad", self._first, sums).ravel(),
            information.reshape(self.size, self.size),
            scores.reshape(self.size, wanted).T,
        )

    @cached_property
    def _floored(self) -> Flags:
        means, variances = self._family.moments(*self._values)
        least = np.maximum(self._floors, 0 if self._family.discrete else NARROWEST * means**2)
        shares = self._values[[own is Range.PROBABILITY for own in self._ranges], 0]
        ends = (np.minimum(shares, 1 - shares) < NARROWEST).any(axis=0)
        return (variances <= 1.001 * least)[0] | ends | ~self._smooth

    def chart(self) -> Chart:
        count, _, d = self._values.shape
        owners, held = np.arange(count).repeat(d), np.tile(self._floored, count)
        return Chart(np.eye(self.size), owners, held=held)

    def reported(self) -> list[Reported]:
        selections = np.split(np.eye(self.size), len(self._values))
        reason = AT_THE_EDGE if self._family.discrete else ON_A_FLOOR
        return [
            Reported((own.slopes(values) * unit).T * rows, own, self._floored, reason)
            for own, values, unit, rows in zip(
                self._ranges, self._values, self._units, selections, strict=True
            )
        ]
