"""The pass that sums the information matrix, by Louis's (1982) formula.

With r a row's responsibilities and g its scores in each component, the observed information is
the information with known labels, less the covariance of g under r.
"""

import math
from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for
from daskmix.kernels.cpu.derivatives import cross_products
from daskmix.uncertainty.layout import ParameterLayout

_CUTOFF = -20.0  # a smaller log responsibility changes no error in its sixth digit
_VALUES = 2**21  # the most scores that are held at once
_FEWEST_ROWS = 1024


class Blocks(dict[tuple[int, int], Floats]):
    """A symmetric matrix, as the blocks that lie on and above its diagonal and are not zero.

    Many partial sums wait during a pass, and most pairs of components share no rows.
    """

    def add(self, rows: slice, columns: slice, block: Floats) -> None:
        corner = rows.start, columns.start
        if corner in self:
            self[corner] += block
        elif block.any():
            self[corner] = block.copy()

    def __add__(self, other: "Blocks") -> "Blocks":
        both = {corner: self[corner] + other[corner] for corner in self.keys() & other.keys()}
        return Blocks(self | other | both)

    def whole(self, side: int) -> Floats:
        upper = np.zeros((side, side))
        for (row, column), block in self.items():
            upper[row : row + len(block), column : column + block.shape[1]] += block
        return np.triu(upper) + np.triu(upper, 1).T


@dataclass
class InformationSums:
    """Sums over the rows, in the local coordinates of a ``ParameterLayout``."""

    log_likelihood: float
    counts: Floats
    gradient: Floats
    sizes: Floats
    """The diagonal of the information, if the rows' components were known."""
    gate: Floats
    """The gate's block of that information."""
    known: Blocks
    """The components' blocks of that information."""
    lost: Blocks
    """The covariance of the scores, which is the information lost with the labels."""
    outer: Blocks
    """The sum of the outer products of the rows' scores, if asked for. The gate's coordinates
    come again, after all the others."""

    def __add__(self, other: "InformationSums") -> "InformationSums":
        return InformationSums(*(mine + vars(other)[name] for name, mine in vars(self).items()))


class _Scores(NamedTuple):
    """Some coordinates of the scores, for the rows in which they count."""

    span: slice
    rows: Integers
    values: Floats
    """(those rows, coordinates)"""
    places: Integers
    """For each row of the tile, its place among those, or -1."""
    responsibilities: Floats
    """For each row of the tile, its responsibility."""

    def times(self, other: "_Scores", weights: Floats, least: float) -> Floats:
        factors = self.responsibilities, other.responsibilities, weights
        return cross_products(self.values, self.rows, other.values, other.places, factors, least)


@dataclass(frozen=True)
class Information:
    """The query for ``InformationSums``."""

    layout: ParameterLayout
    outer: bool

    @property
    def width(self) -> int:
        return 1  # the answer is large, so tiles should be too, and they are split here

    def __call__(self, tile: Tile) -> InformationSums:
        size, gate = self.layout.size, len(self.layout.gate_places)
        counts, square = np.zeros(len(self.layout.spans)), np.zeros((gate, gate))
        sums = InformationSums(
            0.0, counts, np.zeros(size), np.zeros(size), square, Blocks(), Blocks(), Blocks()
        )
        step, to_host = max(_VALUES // size, _FEWEST_ROWS), kernels_for(tile.x).to_host
        for first in range(0, len(tile), step):
            self._add(sums, tile.take(slice(first, first + step), to_host))
        return sums

    def _add(self, sums: InformationSums, tile: Tile) -> None:
        layout, weights, q = self.layout, tile.frequencies, self.layout.gate.columns
        assignment, log_likelihood, _, (memo, _) = layout.model.posterior(tile, cutoff=_CUTOFF)
        gradient, information = layout.gate.sums(tile, assignment, memo)
        sums.log_likelihood += log_likelihood
        sums.counts += assignment.counts
        sums.gradient[layout.gate_places] += gradient
        sums.sizes[layout.gate_places] += information.diagonal()
        sums.gate += information

        design, priors = layout.gate.rows(tile, memo)
        weighted = assignment.responsibilities
        present, responsibilities = weighted > 0, weighted / weights
        ambiguous = present.sum(axis=0) > 1  # the other rows lose nothing by their unknown label
        found = []
        for k, span in enumerate(layout.spans):
            unsure, sure = (np.flatnonzero(present[k] & each) for each in (ambiguous, ~ambiguous))
            if len(rows := np.append(unsure, sure)):
                wanted, places = rows if self.outer else unsure, np.full(len(tile), -1)
                scores = self._scores(sums, tile, k, rows, weighted[k].take(rows), len(wanted))
                scores[:, :q] = design.take(wanted, axis=1).T
                places[wanted] = np.arange(len(wanted))
                found.append(_Scores(span, wanted, scores, places, responsibilities[k]))

        least = math.exp(_CUTOFF)
        for own in found:
            others = own._replace(responsibilities=1 - own.responsibilities)
            sums.lost.add(own.span, own.span, own.times(others, weights, least))
        for a, b in combinations(found, 2):
            sums.lost.add(a.span, b.span, -a.times(b, weights, least))
        if self.outer:
            residuals = (responsibilities - priors).T[:, :, None] * design.T[:, None, :]
            values = np.ascontiguousarray(residuals.reshape(len(tile), -1))
            rows = np.arange(len(tile))
            found.append(_Scores(slice(layout.size, None), rows, values, rows, np.ones(len(tile))))
            # Nothing is left out here, so that a direction which no row informs has exactly zero.
            for a, b in combinations_with_replacement(found, 2):
                sums.outer.add(a.span, b.span, a.times(b, weights, 0.0))

    def _scores(
        self,
        sums: InformationSums,
        tile: Tile,
        k: int,
        rows: Integers,
        weights: Floats,
        wanted: int,
    ) -> Floats:
        """Add a component's sums. Return (wanted, m) scores, with the gate's left unset."""
        whole = self.layout.spans[k]
        own = Tile(tile.x, inputs=tile.inputs, gaps=tile.gaps).take(rows)
        scores = np.empty((wanted, whole.stop - whole.start))
        for piece, features, span in self.layout.components[k]:
            columns = own if isinstance(features, slice) else own.columns(features)
            found = piece.derivatives_at(columns, weights, wanted)
            sums.gradient[span] += found.gradient
            sums.sizes[span] += found.information.diagonal()
            sums.known.add(span, span, found.information)
            scores[:, span.start - whole.start : span.stop - whole.start] = found.scores
        return scores
