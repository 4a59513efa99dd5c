"""Factor analysers."""

from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, null_space, solve_triangular

from daskmix.core.arrays import Floats
from daskmix.families.factor import FactorTerm
from daskmix.inference.errors.elliptical import Ellipsoid
from daskmix.inference.errors.pieces import AT_THE_EDGE, Chart, Derivatives, Piece, Range, Reported

_LEAST_UNIQUENESS = 1e-6  # below this share of a feature's variance, derivatives lose their digits


class FactorPiece(Piece):
    """The coordinates are the means, the loadings and half the noise variances, with each feature
    in its standard deviations."""

    def __init__(self, term: FactorTerm, k: int) -> None:
        self._mean, self._deviations = (each[k] for each in term.marginals())
        self._loadings = term.parameters()["loadings"][1][k] / self._deviations[:, None]
        self._noise = term.noise[k] / self._deviations**2
        d, q = self._loadings.shape
        floors = term.floors.variances / self._deviations**2
        self._silent = self._noise < np.maximum(1.001 * floors, _LEAST_UNIQUENESS)
        flat = floors > 0.25
        self._flat = flat | ((self._silent > flat).sum() > q)  # or the covariance is singular
        self._silent |= self._flat
        self.size = d * (q + 2)

    @cached_property
    def _ellipsoid(self) -> Ellipsoid:
        """The directions are the features, and then the factors."""
        (d, q), loadings = self._loadings.shape, self._loadings
        root = np.linalg.cholesky(loadings @ loadings.T + np.diag(self._noise))
        whitener = np.ascontiguousarray(solve_triangular(root, np.eye(d), lower=True))
        features = np.arange(d)
        first = np.append(features.repeat(q), features)
        second = np.append(np.tile(d + np.arange(q), d), features)
        frame = np.ascontiguousarray(np.vstack([whitener.T, loadings.T @ whitener.T]))
        pairs = np.column_stack([first, second])
        return Ellipsoid(self._mean, whitener / self._deviations, pairs, frame)

    def derivatives(self, x: Floats, gaps: bool, shares: Floats, wanted: int) -> Derivatives:
        found, excess = self._ellipsoid.derivatives(x, gaps, shares, wanted)
        d, q = self._loadings.shape
        # The covariance is quadratic in the loadings.
        found.information[d:-d, d:-d] -= np.kron(excess[:d, :d], np.eye(q))
        return found

    def chart(self) -> Chart:
        """Turning the factors changes no density, so those directions are left out."""
        (d, q), live = self._loadings.shape, ~self._flat
        f, g = np.tril_indices(q, -1)
        turns = np.zeros((len(f), d, q))
        turns[np.arange(len(f)), :, f] = self._loadings[:, g].T
        turns[np.arange(len(f)), :, g] = -self._loadings[:, f].T
        own = np.eye(d * q)[:, live.repeat(q)]
        moves = (
            own @ null_space(turns.reshape(len(f), d * q) @ own) if q > 1 and live.any() else own
        )
        return Chart(
            block_diag(np.eye(d), moves, np.diag(self._noise / 2)),
            np.repeat([0, 1, 2], [d, moves.shape[1], d]),
            held=np.concatenate([self._flat, np.zeros(moves.shape[1], bool), self._silent]),
        )

    def bend(self, gradient: Floats) -> Floats:
        d, size = len(self._noise), len(self.chart().owners)
        return np.diag(np.append(np.zeros(size - d), gradient[-d:] * self._noise / 2))

    def reported(self) -> list[Reported]:
        """Users see loadings L that are turned so that L' L / noise stays diagonal."""
        (d, q), loadings, deviations = self._loadings.shape, self._loadings, self._deviations
        means, moves, halves = np.split(np.eye(self.size), [d, self.size - d])
        moves, pulls = moves.reshape(d, q, -1), loadings / self._noise[:, None]
        skews = np.einsum("jf,jgm->fgm", pulls, moves - pulls[:, :, None] * halves[:, None])
        strengths = (pulls * loadings).sum(axis=0)
        apart = strengths - strengths[:, None]
        turns = (skews + skews.swapaxes(0, 1)) / np.where(apart == 0, np.inf, apart)[:, :, None]
        moves = (moves + np.einsum("jf,fgm->jgm", loadings, turns)) * deviations[:, None, None]
        return [
            Reported(means * deviations[:, None], bounded=self._flat),
            Reported(moves.reshape(d * q, -1), bounded=self._flat.repeat(q)),
            Reported(
                2 * halves * deviations[:, None] ** 2, Range.POSITIVE, self._silent, AT_THE_EDGE
            ),
        ]
