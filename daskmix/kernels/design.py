"""Products with the design matrix [1, numeric covariates, indicators], which is never formed.

``core.design`` puts the covariates and the levels of the indicators in a tile.
"""

from functools import lru_cache
from itertools import accumulate, combinations
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Array, Floats, Integers
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for


@lru_cache
def indicator_columns(numeric: int, levels: tuple[int, ...]) -> tuple[slice, ...]:
    """Where each categorical covariate lies among the design's columns."""
    ends = accumulate((count - 1 for count in levels), initial=1 + numeric)
    return tuple(
        slice(first, first + count - 1) for first, count in zip(ends, levels, strict=False)
    )


@lru_cache(maxsize=32)
def other_columns(columns: int, ends: tuple[int, ...]) -> Integers:
    """The design's columns, but for those between each pair of ascending ends."""
    kept = [0, *ends, columns]
    return np.concatenate([*map(np.arange, kept[::2], kept[1::2])])


class _Categorical(NamedTuple):
    place: slice
    codes: Array
    levels: int


class Design:
    """The design matrix Z, (q, rows), of one tile."""

    def __init__(self, tile: Tile) -> None:
        self._kernels = kernels_for(tile.x)
        self._xp = xp = self._kernels.namespace(tile.x)
        self._numeric = tile.covariates
        numeric = 0 if tile.covariates is None else tile.covariates.shape[0]
        self._dense = xp.empty((1 + numeric, len(tile)), dtype=xp.float64)
        self._dense[0, :] = 1.0
        if numeric:
            self._dense[1:, :] = tile.covariates
        places = indicator_columns(numeric, tile.levels)
        codes = [] if tile.codes is None else [tile.codes[i, :] for i in range(len(places))]
        self._categorical = list(map(_Categorical, places, codes, tile.levels))
        self.columns = places[-1].stop if places else 1 + numeric

    def apply(self, coefficients: Floats) -> Array:
        """(K, rows) products B Z, for (K, q) coefficients."""
        values = self._xp.asarray(coefficients[:, : self._dense.shape[0]].copy()) @ self._dense
        for place, codes, levels in self._categorical:
            table = np.zeros((len(coefficients), levels))
            table[:, 1:] = coefficients[:, place]
            self._kernels.add_lookup(values, table, codes)
        return values

    def sums(self, weights: Array) -> Floats:
        """(m, q) weighted sums of the columns, for (m, rows) weights."""
        parts = [self._kernels.to_host(weights @ self._dense.T)]
        for _, codes, levels in self._categorical:
            parts.append(
                self._kernels.group_sums(weights, self._dense[:1, :], codes, levels)[:, 0, 1:]
            )
        return np.concatenate(parts, axis=1)

    def squares(self, weights: Array, centres: Floats | None = None) -> Floats:
        """(m, q, q) sums of (z - c)(z - c)', for (m, rows) weights and (m, q) centres c.

        Only the numeric covariates may have a centre other than zero.
        """
        return self._squares(weights, centres, self._categorical)

    def border_squares(self, weights: Array, ends: tuple[int, ...]) -> Floats:
        """The (m, r, q) rows of ``squares`` for ``other_columns``. The ends are of covariates."""
        starts, dense = ends[::2], self._dense.shape[0]
        apart = [own for own in self._categorical if own.levels > 1 and own.place.start in starts]
        others = [own for own in self._categorical if all(own is not each for each in apart)]
        places = indicator_columns(dense - 1, tuple(other.levels for other in others))
        others = [other._replace(place=at) for at, other in zip(places, others, strict=True)]
        border = other_columns(self.columns, ends)
        out = np.empty((weights.shape[0], len(border), self.columns))
        out[:, :, border] = self._squares(weights, None, others)
        for own in apart:
            sums = self._kernels.group_sums(weights, self._dense, own.codes, own.levels)
            out[:, :dense, own.place] = sums[:, :, 1:]
            for other in others:
                out[:, other.place, own.place] = self._cells(weights, other, own)
        return out

    def _squares(
        self, weights: Array, centres: Floats | None, categorical: list[_Categorical]
    ) -> Floats:
        kernels, count, dense = self._kernels, weights.shape[0], self._dense.shape[0]
        columns = categorical[-1].place.stop if categorical else dense
        out = np.zeros((count, columns, columns))
        origin = np.zeros((count, dense)) if centres is None else centres[:, :dense]
        if self._numeric is None:
            out[:, 0, 0] = kernels.to_host(self._xp.sum(weights, axis=1))
        else:
            anchors = origin[:, None, 1:].copy()
            out[:, :dense, :dense] = kernels.moments(self._numeric, weights, anchors)[:, 0]
        for place, codes, levels in categorical:
            sums = kernels.group_sums(weights, self._dense, codes, levels)[:, :, 1:]
            sums = sums - origin[:, :, None] * sums[:, :1]
            out[:, :dense, place], out[:, place, :dense] = sums, sums.mT
            np.einsum("kii->ki", out[:, place, place])[...] = sums[:, 0]
        for left, right in combinations(categorical, 2):
            cells = self._cells(weights, left, right)
            out[:, left.place, right.place], out[:, right.place, left.place] = cells, cells.mT
        return out

    def _cells(self, weights: Array, left: _Categorical, right: _Categorical) -> Floats:
        """The sums of the weights in each cell of two covariates' table, less the baselines."""
        codes, cells = left.codes * right.levels + right.codes, left.levels * right.levels
        sums = self._kernels.group_sums(weights, self._dense[:1, :], codes, cells)
        return sums.reshape(-1, left.levels, right.levels)[:, 1:, 1:]
