"""The derivatives that Gaussian, Student and factor components share.

``kernels.cpu.derivatives`` states the coordinates, and P, y and u. D is the squared distance.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from daskmix.core.arrays import Floats, Integers
from daskmix.core.derivatives import Derivatives
from daskmix.kernels.cpu.derivatives import add_curvature, add_incomplete, row_scores


class Whitened(NamedTuple):
    """Some rows, and their sums as if each one's u were a constant."""

    y: Floats
    """(directions, rows)"""
    distances: Floats
    traces: Floats
    """(patterns, pairs) P at the pairs."""
    patterns: Integers
    """(rows,) each one's pattern of missing values."""
    information: Floats
    excess: Floats
    """The sum of u y y' - P. Only its diagonal, if the covariance is diagonal."""


@dataclass(frozen=True)
class Ellipsoid:
    """One component, with the directions along which its covariance is differentiated."""

    mean: Floats
    precision_factor: Floats
    """W, with W C W' = I. If it is (d,), the directions are the features' own."""
    pairs: Integers
    """(pairs, 2)"""
    frame: Floats | None = None
    """(WA)', if that is not the identity."""
    df: float = math.inf

    def _factors(self, cells: Integers | int, distances: Floats) -> Floats:
        return (1 + cells / self.df) / (1 + distances / self.df)

    def from_sums(
        self, count: Floats | float, u: Floats | float, uy: Floats, uyy: Floats
    ) -> Floats:
        """The information of complete rows with these sums."""
        if self.precision_factor.ndim == 1:
            cross = np.diag(2 * uy)
            own = np.diag(np.broadcast_to(u, uy.shape)), np.diag(4 * uyy - 2 * count)
            return np.block([[own[0], cross], [cross, own[1]]])
        lower = np.zeros((len(self.mean) + len(self.pairs),) * 2)
        add_curvature(lower, self.pairs, self._precision, count, u, uy, uyy)
        return _symmetric(lower)

    @property
    def _precision(self) -> Floats:
        return np.eye(len(self.mean)) if self.frame is None else self.frame @ self.frame.T

    def _diagonal(self, centred: Floats, has_nan: bool, weights: Floats) -> Whitened:
        y, seen = centred * self.precision_factor[:, None], np.ones((len(centred), 1))
        if has_nan:
            seen, y = 1.0 * ~np.isnan(y), np.where(np.isnan(y), 0, y)
        squares = y * y
        distances = squares.sum(axis=0)
        damped = weights * self._factors(seen.sum(axis=0), distances)
        count, u = (seen @ each if has_nan else each.sum() for each in (weights, damped))
        uyy = squares @ damped
        information = self.from_sums(count, u, y @ damped, uyy)
        patterns = np.arange(len(weights)) * has_nan
        return Whitened(y, distances, seen.T.copy(), patterns, information, uyy - count)

    def _complete(self, centred: Floats, weights: Floats) -> Whitened:
        y, precision, count = self.precision_factor @ centred, self._precision, weights.sum()
        distances = np.einsum("ir,ir->r", y, y)
        damped = weights * self._factors(len(y), distances)
        y = y if self.frame is None else self.frame @ y
        uyy = (y * damped) @ y.T
        information = self.from_sums(count, damped.sum(), y @ damped, uyy)
        traces, patterns = precision[*self.pairs.T][None], np.zeros(len(weights), np.int64)
        return Whitened(y, distances, traces, patterns, information, uyy - count * precision)

    def _incomplete(self, centred: Floats, weights: Floats) -> Whitened:
        keys = np.packbits(np.isnan(centred), axis=0)
        order = np.lexsort(keys)
        begins = np.append(True, np.diff(keys[:, order], axis=1).any(axis=0))
        frame = np.eye(len(centred)) if self.frame is None else self.frame
        lower = np.zeros((len(centred) + len(self.pairs),) * 2)
        excess, starts = np.zeros((len(frame),) * 2), np.flatnonzero(np.append(begins, True))
        shape = self.pairs, self.precision_factor, frame
        rows = centred.take(order, axis=1).T.copy(), weights[order], starts
        y, distances, traces = add_incomplete(lower, excess, *shape, *rows, self.df)
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        y, patterns = y.take(back, axis=0).T.copy(), np.cumsum(begins)[back] - 1
        return Whitened(y, distances[back], traces, patterns, _symmetric(lower), excess)

    def derivatives(
        self, x: Floats, has_nan: bool, weights: Floats, wanted: int
    ) -> tuple[Derivatives, Floats]:
        """The derivatives and the ``excess``. If ``df`` is finite, it is a last coordinate."""
        centred, d = x - self.mean[:, None], len(x)
        if self.precision_factor.ndim == 1:
            rows = self._diagonal(centred, has_nan, weights)
        else:
            rows = (
                self._incomplete(centred, weights) if has_nan else self._complete(centred, weights)
            )
        if self.df < math.inf:
            cells = (~np.isnan(x)).sum(axis=0) if has_nan else np.array([d])
            return self._with_tails(rows, cells, weights, wanted), rows.excess
        scores = row_scores(rows.y, d, self.pairs, rows.traces, rows.patterns[:wanted])
        at_pairs = rows.excess if rows.excess.ndim == 1 else rows.excess[*self.pairs.T]
        gradient = np.append(rows.y[:d] @ weights, at_pairs)
        return Derivatives(gradient, rows.information, scores), rows.excess

    def _with_tails(
        self, rows: Whitened, cells: Integers, weights: Floats, wanted: int
    ) -> Derivatives:
        """Add what comes from u = (df + cells) / (df + D), and from df itself."""
        df, d, distances = self.df, len(self.mean), rows.distances
        u, shapes = self._factors(cells, distances), (df + np.arange(d + 1)) / 2
        digammas, trigammas = special.digamma(shapes), special.zeta(2, shapes)
        rise = (1 - u) / (df + distances)  # of u with df
        slope = (digammas - digammas[0])[cells] - np.log1p(distances / df) + 1 - u
        curve = (trigammas - trigammas[0])[cells] / 2 + distances / (df * (df + distances)) - rise
        information = np.pad(rows.information, (0, 1))
        # Minus half the derivatives of D.
        pulls = row_scores(rows.y, d, self.pairs, np.zeros_like(rows.traces), rows.patterns)
        scaled = pulls * np.sqrt(2 * weights * u / (df + distances))[:, None]
        information[:-1, :-1] -= scaled.T @ scaled
        information[-1, :-1] = information[:-1, -1] = -(weights * rise) @ pulls
        information[-1, -1] = -(weights @ curve) / 2
        scores = np.column_stack([pulls * u[:, None], slope / 2])
        scores[:, d:-1] -= rows.traces[rows.patterns]
        return Derivatives(weights @ scores, information, scores[:wanted])


def _symmetric(lower: Floats) -> Floats:
    return lower + np.tril(lower, -1).T
