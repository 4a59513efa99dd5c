"""Categorical components."""

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.families.categorical import CategoricalTerm
from daskmix.inference.errors.pieces import AT_THE_EDGE, Chart, Derivatives, Piece, Range, Reported

_ZERO = 1e-12


class CategoricalPiece(Piece):
    """The coordinates are each level's log odds against the most probable level of its column."""

    def __init__(self, term: CategoricalTerm, component: int) -> None:
        self._probabilities, self._sizes = term.probabilities[component], term.sizes
        self._columns = np.arange(len(term.sizes)).repeat(term.sizes)
        firsts = np.cumsum(term.sizes) - term.sizes
        baselines = np.lexsort((-self._probabilities, self._columns))[firsts]
        self._free = np.delete(np.arange(len(self._columns)), baselines)
        self._levels = self._free - firsts[self._columns[self._free]]
        self.size = len(self._free)

    def _jacobian(self) -> Floats:
        p, free = self._probabilities, self._free
        together = self._columns[:, None] == self._columns[free]
        return p[:, None] * ((np.arange(len(p))[:, None] == free) - together * p[free])

    def derivatives(self, x: Floats, gaps: bool, shares: Floats, wanted: int) -> Derivatives:
        columns, seen = self._columns[self._free], x == x
        p, codes = self._probabilities[self._free], np.where(seen, x, self._sizes[:, None])
        pairs = zip(codes.astype(np.intp), self._sizes, strict=True)
        counts = np.concatenate([np.bincount(own, shares, size + 1)[:-1] for own, size in pairs])
        totals = (seen @ shares)[columns]
        chosen = x[columns, :wanted] == self._levels[:, None]
        return Derivatives(
            counts[self._free] - totals * p,
            totals[:, None] * self._jacobian()[self._free],
            (chosen - p[:, None] * seen[columns, :wanted]).T,
        )

    def chart(self) -> Chart:
        held = self._probabilities[self._free] < _ZERO
        return Chart(np.eye(self.size), np.zeros(self.size, int), held=held)

    def reported(self) -> list[Reported]:
        possible = self._probabilities >= _ZERO
        certain = (np.bincount(self._columns, possible) == 1) & (self._sizes > 1)
        bounded = ~possible | certain[self._columns]
        return [Reported(self._jacobian(), Range.SHARE, bounded, AT_THE_EDGE)]
