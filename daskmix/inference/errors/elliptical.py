"""The derivatives that Gaussian, Student and factor components share.

``kernels.cpu.curvature`` states the coordinates, and P, y and u. D is the squared distance.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from daskmix.core.arrays import Floats, Integers
from daskmix.inference.errors.pieces import Derivatives
from daskmix.kernels.cpu.curvature import add_curvature, add_gapped


class Whitened(NamedTuple):
    """Some rows, and their sums as if each one's u were a constant."""

    y: Floats
    """(directions, rows)"""
    distances: Floats
    traces: Floats
    """(pairs, wanted), or (pairs, 1) if the rows agree: P at the pairs."""
    information: Floats
    excess: Floats
    """The sum of u y y' - P. Only its diagonal, if the covariance is diagonal."""


@dataclass(frozen=True)
class Ellipsoid:
    mean: Floats
    whitener: Floats
    """W, with W C W' = I. If it is (d,), the directions are the features' own."""
    pairs: Integers
    """(pairs, 2)"""
    frame: Floats | None = None
    """(WA)', if that is not the identity."""
    df: float = math.inf

    def _factors(self, cells: Floats | int, distances: Floats) -> Floats:
        return (1 + cells / self.df) / (1 + distances / self.df)

    def from_sums(
        self, count: Floats | float, u: Floats | float, uy: Floats, uyy: Floats
    ) -> Floats:
        """The information of complete rows with these sums."""
        if self.whitener.ndim == 1:
            cross = np.diag(2 * uy)
            own = np.diag(np.broadcast_to(u, uy.shape)), np.diag(4 * uyy - 2 * count)
            return np.block([[own[0], cross], [cross, own[1]]])
        lower = np.zeros((len(self.mean) + len(self.pairs),) * 2)
        add_curvature(lower, self.pairs, self._precision, count, u, uy, uyy)
        return _symmetric(lower)

    @property
    def _precision(self) -> Floats:
        return np.eye(len(self.mean)) if self.frame is None else self.frame @ self.frame.T

    def _diagonal(self, centred: Floats, gaps: bool, shares: Floats, wanted: int) -> Whitened:
        y, seen = centred * self.whitener[:, None], np.ones((len(centred), 1))
        if gaps:
            seen, y = 1.0 * (y == y), np.where(y == y, y, 0)
        squares = y * y
        distances = squares.sum(axis=0)
        weights = shares * self._factors(seen.sum(axis=0), distances)
        count, u = (seen @ each if gaps else each.sum() for each in (shares, weights))
        uyy = squares @ weights
        information = self.from_sums(count, u, y @ weights, uyy)
        return Whitened(y, distances, seen[:, :wanted], information, uyy - count)

    def _complete(self, centred: Floats, shares: Floats) -> Whitened:
        y, precision, count = self.whitener @ centred, self._precision, shares.sum()
        distances = np.einsum("ir,ir->r", y, y)
        weights = shares * self._factors(len(y), distances)
        y = y if self.frame is None else self.frame @ y
        uyy = (y * weights) @ y.T
        information = self.from_sums(count, weights.sum(), y @ weights, uyy)
        traces = precision[*self.pairs.T, None]
        return Whitened(y, distances, traces, information, uyy - count * precision)

    def _gapped(self, centred: Floats, shares: Floats, wanted: int) -> Whitened:
        keys = np.packbits(np.isnan(centred), axis=0)
        order = np.lexsort(keys)
        begins = np.append(True, np.diff(keys[:, order], axis=1).any(axis=0))
        frame = np.eye(len(centred)) if self.frame is None else self.frame
        lower = np.zeros((len(centred) + len(self.pairs),) * 2)
        excess, starts = np.zeros((len(frame),) * 2), np.flatnonzero(np.append(begins, True))
        shape, rows = (self.pairs, self.whitener, frame), (centred.T[order], shares[order], starts)
        y, distances, traces = add_gapped(lower, excess, *shape, *rows, self.df)
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        traces = traces[(np.cumsum(begins) - 1)[back[:wanted]]].T
        return Whitened(y[back].T.copy(), distances[back], traces, _symmetric(lower), excess)

    def derivatives(
        self, x: Floats, gaps: bool, shares: Floats, wanted: int
    ) -> tuple[Derivatives, Floats]:
        """With the excess. If ``df`` is finite, it is a last coordinate."""
        centred, d, heavy = x - self.mean[:, None], len(x), self.df < math.inf
        needed = len(shares) if heavy else wanted
        if self.whitener.ndim == 1:
            rows = self._diagonal(centred, gaps, shares, needed)
        else:
            rows = (
                self._gapped(centred, shares, needed) if gaps else self._complete(centred, shares)
            )
        pulls = np.empty((d + len(self.pairs), needed))  # minus half the derivatives of D
        pulls[:d] = rows.y[:d, :needed]
        for pull, (i, j) in zip(pulls[d:], self.pairs.tolist(), strict=True):
            np.multiply(rows.y[i, :needed], rows.y[j, :needed], out=pull)
        if heavy:
            cells = (x == x).sum(axis=0) if gaps else np.array([d])
            return self._heavy(rows, pulls, cells, shares, wanted), rows.excess
        pulls[d:] -= rows.traces
        at_pairs = rows.excess if rows.excess.ndim == 1 else rows.excess[*self.pairs.T]
        gradient = np.append(rows.y[:d] @ shares, at_pairs)
        return Derivatives(gradient, rows.information, pulls), rows.excess

    def _heavy(
        self, rows: Whitened, pulls: Floats, cells: Integers, shares: Floats, wanted: int
    ) -> Derivatives:
        """Add what comes from u = (df + cells) / (df + D), and from df itself."""
        df, d, distances = self.df, len(self.mean), rows.distances
        u, shapes = self._factors(cells, distances), (df + np.arange(d + 1)) / 2
        digammas, trigammas = special.digamma(shapes), special.zeta(2, shapes)
        rise = (1 - u) / (df + distances)  # of u with df
        slope = (digammas - digammas[0])[cells] - np.log1p(distances / df) + 1 - u
        curve = (trigammas - trigammas[0])[cells] / 2 + distances / (df * (df + distances)) - rise
        information = np.pad(rows.information, (0, 1))
        scaled = pulls * np.sqrt(2 * shares * u / (df + distances))
        information[:-1, :-1] -= scaled @ scaled.T
        information[-1, :-1] = information[:-1, -1] = -(pulls @ (shares * rise))
        information[-1, -1] = -(shares @ curve) / 2
        scores = np.empty((len(information), len(shares)))
        np.multiply(pulls, u, out=scores[:-1])
        scores[d:-1] -= rows.traces
        scores[-1] = slope / 2
        return Derivatives(scores @ shares, information, scores[:, :wanted])


def _symmetric(lower: Floats) -> Floats:
    return lower + np.tril(lower, -1).T
