"""The pass. With r a row's responsibilities and g its scores in each component, the observed
information is that of known components, less the covariance of g under r."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.tile import Tile
from daskmix.inference.errors.layout import Layout
from daskmix.kernels import kernels_for

_CUTOFF = -20.0  # a smaller log responsibility changes no error in its sixth digit
_VALUES = 2**21  # the most scores that are held at once
_FEWEST_ROWS = 1024
# In multiplications, what it takes to gather one value and to start one product.
_GATHER, _CALL = 25, 400_000


@dataclass
class Sums:
    """In local coordinates. Between components, only the upper triangles are filled."""

    log_likelihood: float
    counts: Floats
    gradient: Floats
    sizes: Floats
    """The diagonal of the information, if the rows' components were known."""
    gate: Floats
    """All of that information for the gate."""
    observed: Floats
    outer: Floats
    """The sum of the outer products of the rows' scores, or empty. The gate's coordinates come
    again, after all the others."""

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*(mine + vars(other)[name] for name, mine in vars(self).items()))


class _Block(NamedTuple):
    """Some columns of a matrix, which are zero in all other rows."""

    span: slice
    rows: Integers
    values: Floats
    """(rows, columns)"""


@dataclass(frozen=True)
class Information:
    """The query for ``Sums``."""

    layout: Layout
    outer: bool

    @property
    def width(self) -> int:
        return 1  # the answer is large, so tiles should be too, and they are split here

    def __call__(self, tile: Tile) -> Sums:
        size, gate = self.layout.size, len(self.layout.gate_places)
        sums = Sums(
            0.0,
            np.zeros(len(self.layout.spans)),
            *np.zeros((2, size)),
            *(np.zeros((side, side)) for side in (gate, size, (size + gate) * self.outer)),
        )
        step, to_host = max(_VALUES // size, _FEWEST_ROWS), kernels_for(tile.x).to_host
        for first in range(0, len(tile), step):
            self._add(sums, tile.take(slice(first, first + step), to_host))
        return sums

    def _add(self, sums: Sums, tile: Tile) -> None:
        layout, weights, q = self.layout, tile.frequencies, self.layout.gate.columns
        assignment, log_likelihood, _, (memo, _) = layout.model.posterior(tile, cutoff=_CUTOFF)
        gradient, information = layout.gate.sums(tile, assignment, memo)
        sums.log_likelihood += log_likelihood
        sums.counts += assignment.counts
        sums.gradient[layout.gate_places] += gradient
        sums.sizes[layout.gate_places] += information.diagonal()
        sums.gate += information

        design, priors = layout.gate.rows(tile, memo)
        shares, roots = assignment.responsibilities, np.sqrt(weights)
        present, chances = shares > 0, shares / weights
        doubtful = present.sum(axis=0) > 1  # the other rows lose nothing by their unknown label
        missing, outer = [], []
        for k, span in enumerate(layout.spans):
            unsure = np.flatnonzero(present[k] & doubtful)
            rows = np.append(unsure, np.flatnonzero(present[k] > doubtful))
            if not len(rows):
                continue
            wanted = rows if self.outer else unsure
            scores = self._scores(sums, tile, k, rows, shares[k].take(rows), len(wanted))
            scores[:, :q] = design.T[wanted]
            chance = chances[k].take(wanted)
            scores *= (roots.take(wanted) * chance)[:, None]
            own, chance = scores[: len(unsure)], chance[: len(unsure)]
            lost = own * np.sqrt(np.maximum(1 - chance, 0) / chance)[:, None]
            sums.observed[span, span] -= lost.T @ lost
            missing.append(_Block(span, unsure, own))
            if self.outer:
                outer.append(_Block(slice(span.start + q, span.stop), rows, scores[:, q:]))
        _add_products(sums.observed, missing, len(tile))
        if self.outer:
            surprises = ((chances - priors) * roots).T[:, :, None] * design.T[:, None, :]
            everywhere = slice(layout.size, len(sums.outer)), np.arange(len(tile))
            outer.append(_Block(*everywhere, surprises.reshape(len(tile), -1)))
            for span, _, values in outer:
                sums.outer[span, span] += values.T @ values
            _add_products(sums.outer, outer, len(tile))

    def _scores(
        self, sums: Sums, tile: Tile, k: int, rows: Integers, shares: Floats, wanted: int
    ) -> Floats:
        """Add a component's sums. Gives (wanted, m) scores, with room left for the gate's."""
        whole, x = self.layout.spans[k], tile.x.take(rows, axis=1)
        scores = np.empty((wanted, whole.stop - whole.start))
        for piece, features, span in self.layout.components[k]:
            own = x[features]
            gaps = tile.gaps and bool(np.isnan(own).any())
            found = piece.derivatives(own, gaps, shares, wanted)
            sums.gradient[span] += found.gradient
            sums.sizes[span] += found.information.diagonal()
            sums.observed[span, span] += found.information
            scores[:, span.start - whole.start : span.stop - whole.start] = found.scores.T
        return scores


def _add_products(out: Floats, blocks: list[_Block], rows: int) -> None:
    """Add the products of different blocks: pair by pair, or in one if most rows are in most."""
    if len(blocks) < 2:
        return
    places = np.full((len(blocks), rows), -1)
    for own, block in zip(places, blocks, strict=True):
        own[block.rows] = np.arange(len(block.rows))
    present, widths = places >= 0, np.array([block.values.shape[1] for block in blocks])
    marks, used = present.astype(np.float32), present.any(axis=0)
    common = np.triu(marks @ marks.T, 1)
    each = np.outer(widths, widths) + _GATHER * np.add.outer(widths, widths)
    by_pairs = (common * each).sum() + _CALL * np.count_nonzero(common)
    if by_pairs > used.sum() * len(out) * (len(out) / 2 + _GATHER):
        dense, lines = np.zeros((used.sum(), len(out))), np.cumsum(used) - 1
        for span, at, values in blocks:
            dense[lines[at], span] = values
        products = dense.T @ dense
        for span, _, _ in blocks:
            out[span, span.stop :] += products[span, span.stop :]
        return
    for a, b in combinations(range(len(blocks)), 2):
        if common[a, b]:
            both = np.flatnonzero(present[a] & present[b])
            left, right = (blocks[i].values.take(places[i].take(both), axis=0) for i in (a, b))
            out[blocks[a].span, blocks[b].span] += left.T @ right
