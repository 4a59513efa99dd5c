"""From sums in local coordinates to the information along the model's free directions."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from daskmix.core.arrays import Flags, Floats, Integers
from daskmix.uncertainty.information import Sums
from daskmix.uncertainty.layout import Layout

_EMPTY = 1e-14  # as a share of the rows


class Curvature(NamedTuple):
    """Each direction is scaled so that, were the components known, it would have information 1."""

    basis: sparse.csr_array
    """(local coordinates, p) the directions before scaling."""
    scales: Floats
    gradient: Floats
    observed: Floats
    """With the prior's, as is the gradient."""
    prior: Floats
    outer: Floats | None


def empty_components(sums: Sums) -> Integers:
    return np.flatnonzero(sums.counts <= _EMPTY * sums.counts.sum())


def curvature_of(layout: Layout, sums: Sums, with_outer: bool) -> Curvature:
    gate, size = np.ix_(layout.gate_places, layout.gate_places), layout.size
    basis, columns, free = _directions(layout, sums)
    pull, prior = np.zeros(size), np.zeros((size, size))
    pull[layout.gate_places], prior[gate] = layout.gate.prior()
    bend, prior_bend = np.zeros((2, len(free), len(free)))
    for (k, _, (piece, _, span)), at in zip(layout.placed(), columns, strict=True):
        pull[span], prior[span, span] = piece.prior(sums.counts[k])
        bend[np.ix_(at, at)] += piece.bend(sums.gradient[span])
        if pull[span].any():
            prior_bend[np.ix_(at, at)] += piece.bend(pull[span])
    bend, prior_bend, basis = bend[free][:, free], prior_bend[free][:, free], basis[:, free]
    sizes = (abs(sums.sizes) + abs(prior.diagonal())) @ basis**2 + abs(bend.diagonal())
    # Where no row informs a direction, its size is rounding error, which must not be scaled up.
    scales = np.maximum(sizes, 1e-13 * (_rows(layout, sums) @ basis**2) + 1e-200) ** -0.5
    both = np.outer(scales, scales)

    observed = sums.known.whole(size) - sums.lost.whole(size)
    observed[gate] += sums.gate
    prior = (basis.T @ prior @ basis - prior_bend) * both
    observed = (basis.T @ observed @ basis - bend) * both + prior
    outer = None
    if with_outer:
        places, side = np.arange(size), size + len(layout.gate_places)
        places[layout.gate_places] = np.arange(size, side)
        outer = basis.T @ sums.outer.whole(side)[np.ix_(places, places)] @ basis * both
    return Curvature(basis, scales, (sums.gradient + pull) @ basis * scales, observed, prior, outer)


def _rows(layout: Layout, sums: Sums) -> Floats:
    """For each local coordinate, the rows of its component."""
    return sums.counts.repeat([span.stop - span.start for span in layout.spans])


def _directions(layout: Layout, sums: Sums) -> tuple[sparse.csr_array, list[Integers], Flags]:
    """All directions, the numbers of each piece's among them, and which are free."""
    places, fixed, empty = layout.gate_places, layout.fixed(), empty_components(sums)
    entries = [(np.ones(len(places)), places, np.arange(len(places)))]
    free = [np.flatnonzero(layout.gate.free().repeat(layout.gate.columns))]
    count = len(places)
    columns: list[Integers] = []
    for k, group, (piece, _, span) in layout.placed():
        basis, owners, shared, held = piece.chart()
        at = count + np.arange(len(owners))
        count += len(at)
        if k and np.any(shared):
            at = np.where(shared, columns[group], at)
        columns.append(at)
        rows, own = basis.nonzero()
        entries.append((basis[rows, own], span.start + rows, at[own]))
        free.append(at[~(held | np.isin(owners, fixed) | (k in empty))])
    values, *where = map(np.concatenate, zip(*entries, strict=True))
    basis = sparse.csr_array((values, tuple(where)), (layout.size, count))
    return basis, columns, np.isin(np.arange(count), np.concatenate(free))
