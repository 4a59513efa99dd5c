"""The information along the model's free directions, and its inverse where it may be singular."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import null_space

from daskmix.core.arrays import Flags, Floats, Integers
from daskmix.kernels.eigen import eigh
from daskmix.uncertainty.information import InformationSums
from daskmix.uncertainty.layout import ParameterLayout

_EMPTY = 1e-14  # the fraction of the rows below which a component is empty
_ROUNDING = 1e-11  # a smaller eigenvalue of the scaled information is rounding error
_WEAK = 0.02  # a smaller one may be zero at the exact maximum
_FLATTEST = 1e-8  # the information that a flat direction is taken to have


class Curvature(NamedTuple):
    """The derivatives along p directions, scaled to have information 1 if labels were known."""

    basis: sparse.csr_array
    """(local coordinates, p) the directions before scaling."""
    scales: Floats
    gradient: Floats
    observed: Floats
    """The observed information. Like the gradient, it includes the prior's."""
    prior: Floats
    outer: Floats | None


def empty_components(sums: InformationSums) -> Integers:
    return np.flatnonzero(sums.counts <= _EMPTY * sums.counts.sum())


def curvature_of(layout: ParameterLayout, sums: InformationSums, with_outer: bool) -> Curvature:
    gate, size = np.ix_(layout.gate_places, layout.gate_places), layout.size
    basis, columns, free = _directions(layout, sums)
    pull, prior = np.zeros(size), np.zeros((size, size))  # the prior's gradient and information
    pull[layout.gate_places], prior[gate] = layout.gate.prior()
    bend, prior_bend = np.zeros((2, len(free), len(free)))
    for (k, _, (piece, _, span)), at in zip(layout.pieces_in_order(), columns, strict=True):
        pull[span], prior[span, span] = piece.prior(sums.counts[k])
        bend[np.ix_(at, at)] += piece.bend(sums.gradient[span])
        if pull[span].any():
            prior_bend[np.ix_(at, at)] += piece.bend(pull[span])
    bend, prior_bend, basis = bend[free][:, free], prior_bend[free][:, free], basis[:, free]
    sizes = (abs(sums.sizes) + abs(prior.diagonal())) @ basis**2 + abs(bend.diagonal())
    # Where no row informs a direction, its size is rounding error, which must not be scaled up.
    rows = sums.counts.repeat([span.stop - span.start for span in layout.spans])
    scales = np.maximum(sizes, 1e-13 * (rows @ basis**2) + 1e-200) ** -0.5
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


def _directions(
    layout: ParameterLayout, sums: InformationSums
) -> tuple[sparse.csr_array, list[Integers], Flags]:
    """All directions, the numbers of each piece's among them, and which are free."""
    places, fixed, empty = layout.gate_places, layout.fixed(), empty_components(sums)
    entries = [(np.ones(len(places)), places, np.arange(len(places)))]
    free = [np.flatnonzero(layout.gate.free().repeat(layout.gate.columns))]
    count = len(places)
    columns: list[Integers] = []
    for k, group, (piece, _, span) in layout.pieces_in_order():
        basis, owners, shared, blocked = piece.chart()
        at = count + np.arange(len(owners))
        count += len(at)
        if k and np.any(shared):
            at = np.where(shared, columns[group], at)
        columns.append(at)
        rows, own = basis.nonzero()
        entries.append((basis[rows, own], span.start + rows, at[own]))
        free.append(at[~(blocked | np.isin(owners, fixed) | (k in empty))])
    values, *where = map(np.concatenate, zip(*entries, strict=True))
    basis = sparse.csr_array((values, tuple(where)), (layout.size, count))
    return basis, columns, np.isin(np.arange(count), np.concatenate(free))


class Inverse(NamedTuple):
    """Two (p, any) factors F. A parameter with derivatives j has a variance of |j F|^2."""

    known: Floats
    """The factor along the directions that the data determine."""
    unknown: Floats
    """The factor along those in which the likelihood is flat or curves upward."""


def may_be_flat(curvature: Curvature) -> bool:
    """Whether some direction has so little information that it could be none at the maximum."""
    remaining = abs(curvature.gradient * curvature.scales).max(initial=0)
    least = np.linalg.eigvalsh(curvature.observed).min(initial=1)
    return bool(least < np.clip(100 * remaining, 1e-6, _WEAK))


def ridges(curvature: Curvature) -> Floats:
    """(p, any) the directions that change no row's likelihood.

    The observed information vanishes along them only at the exact maximum, but the outer product
    does everywhere. That also vanishes where rows are few, so the two must agree.
    """
    if curvature.outer is None:
        return np.zeros((len(curvature.scales), 0))
    values, vectors = eigh(curvature.outer + curvature.prior)
    vectors = vectors[:, abs(values) < _ROUNDING]
    values, within = eigh(vectors.T @ curvature.observed @ vectors)
    return vectors @ within[:, abs(values) < _WEAK]


def invert(information: Floats, flat: Floats, fixed: Floats) -> Inverse:
    """Invert the information, leaving out the (p, any) ``flat`` directions.

    ``fixed`` holds the (any, p) derivatives of the parameters that must not move.
    """
    allowed = None
    if len(fixed):
        fixed = fixed / np.linalg.norm(fixed, axis=1, keepdims=True)
        flat = flat @ null_space(np.vstack([fixed @ flat, np.zeros(flat.shape[1])]).round(5))
    if len(fixed) or flat.size:
        allowed = null_space(np.vstack([flat.T, fixed]), rcond=1e-8)
        information = allowed.T @ information @ allowed
    values, vectors = eigh(information)
    vectors, sound = vectors if allowed is None else allowed @ vectors, values > _ROUNDING
    upward = vectors[:, ~sound] / np.sqrt(np.maximum(-values[~sound], _FLATTEST))
    unknown = np.hstack([upward, flat / np.sqrt(_FLATTEST)])
    return Inverse(vectors[:, sound] / np.sqrt(values[sound]), unknown)
