"""Categorical columns, bundled so that one lookup serves several.

A bundle's *cell* is one combination of its columns' levels, with a gap as one level more.
"""

import math
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np
from scipy import sparse

from daskmix.core.arrays import Array, Floats
from daskmix.kernels import kernels_for

_MOST_CELLS = 256


class Bundles:
    """For columns with these numbers of levels. Arrays by level run through all the columns."""

    def __init__(self, sizes: tuple[int, ...]) -> None:
        bundles: list[list[int]] = []
        for column, size in enumerate(sizes):
            if not bundles or (size + 1) * _cells(sizes, bundles[-1]) > _MOST_CELLS:
                bundles.append([])
            bundles[-1].append(column)
        self._steps = [(slice(own[0], own[-1] + 1), _strides(sizes, own)) for own in bundles]
        """Each bundle's columns, and how many cells apart the levels of each lie."""
        self._gap_levels = np.array(sizes, np.float64)[:, None]
        edges = list(accumulate((_cells(sizes, each) for each in bundles), initial=0))
        self._places = [slice(*pair) for pair in pairwise(edges)]
        firsts, cells, levels = list(accumulate(sizes, initial=0)), [], []
        for columns, first in zip(bundles, edges, strict=False):
            grid = np.indices([sizes[j] + 1 for j in columns]).reshape(len(columns), -1)
            for j, own in zip(columns, grid, strict=True):
                (present,) = np.nonzero(own < sizes[j])
                cells.append(first + present)
                levels.append(firsts[j] + own[present])
        pairs = np.concatenate(cells), np.concatenate(levels)
        # (cells, levels) ones where the cell has the level.
        self._members = sparse.csr_array((np.ones(len(pairs[0])), pairs), (edges[-1], firsts[-1]))
        self._holders = self._members.T

    def codes(self, x: Array, gaps: bool) -> list[Array]:
        """Each row's cell in each bundle, from (d, rows) positions among the levels."""
        xp = kernels_for(x).namespace(x)
        x = xp.where(x == x, x, xp.asarray(self._gap_levels)) if gaps else x
        return [
            xp.astype(xp.asarray(steps) @ x[lines, :], xp.int64) for lines, steps in self._steps
        ]

    def tables(self, values: Floats) -> list[Floats]:
        """For each bundle, the (K, cells) sums of (K, levels) values. A gap adds nothing."""
        sums = (self._members @ values.T).T
        return [np.ascontiguousarray(sums[:, place]) for place in self._places]

    def counts(self, weights: Array, codes: list[Array]) -> Floats:
        """(K, levels) sums of (K, rows) weights."""
        kernels = kernels_for(weights)
        ones = kernels.namespace(weights).ones((1, weights.shape[1]))
        sums = [
            kernels.group_sums(weights, ones, own, place.stop - place.start)[:, 0]
            for own, place in zip(codes, self._places, strict=True)
        ]
        return np.ascontiguousarray((self._holders @ np.hstack(sums).T).T)


def _cells(sizes: tuple[int, ...], columns: list[int]) -> int:
    return math.prod(sizes[j] + 1 for j in columns)


def _strides(sizes: tuple[int, ...], columns: list[int]) -> Floats:
    return np.array([_cells(sizes, columns[at + 1 :]) for at in range(len(columns))], np.float64)


bundles_of = lru_cache(16)(Bundles)
