"""Categorical columns, bundled so that one lookup serves several.

A bundle's *cell* is one combination of its columns' levels, with a missing value as one more
level. The cells of all the bundles are numbered in one run.
"""

import math
from functools import lru_cache
from itertools import accumulate

import numpy as np
from scipy import linalg, sparse

from daskmix.core.arrays import Array, Floats
from daskmix.kernels import kernels_for

_MOST_CELLS = 256
_AT_ONCE = 8  # bundles in one product, which is mostly of zeros


class Bundles:
    """For columns with these numbers of levels. Arrays by level run through all the columns."""

    def __init__(self, sizes: tuple[int, ...]) -> None:
        bundles: list[list[int]] = []
        for column, size in enumerate(sizes):
            if not bundles or (size + 1) * _cells(sizes, bundles[-1]) > _MOST_CELLS:
                bundles.append([])
            bundles[-1].append(column)
        runs = (bundles[first : first + _AT_ONCE] for first in range(0, len(bundles), _AT_ONCE))
        self._steps = [(slice(run[0][0], run[-1][-1] + 1), _strides(sizes, run)) for run in runs]
        """For a few bundles, their columns, and how many cells apart the levels of each lie."""
        self._missing_levels = np.array(sizes, np.float64)[:, None]
        edges = list(accumulate((_cells(sizes, each) for each in bundles), initial=0))
        self._firsts = np.array(edges[:-1], np.float64)[:, None]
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

    def codes(self, x: Array, has_missing: bool) -> Array:
        """(bundles, rows) cells, from (d, rows) positions among the levels."""
        xp = kernels_for(x).namespace(x)
        x = xp.where(xp.isnan(x), xp.asarray(self._missing_levels), x) if has_missing else x
        cells = [xp.asarray(strides) @ x[lines, :] for lines, strides in self._steps]
        cells = cells[0] if len(cells) == 1 else xp.concat(cells)
        cells += xp.asarray(self._firsts)
        return xp.astype(cells, xp.int64)

    def table(self, values: Floats) -> Floats:
        """The (K, cells) sums of (K, levels) values. A missing value adds nothing."""
        return np.ascontiguousarray((self._members @ values.T).T)

    def counts(self, weights: Array, codes: Array) -> Floats:
        """(K, levels) sums of (K, rows) weights."""
        kernels = kernels_for(weights)
        ones = kernels.namespace(weights).ones((1, weights.shape[1]))
        sums = kernels.group_sums(weights, ones, codes, self._members.shape[0])[:, 0]
        return np.ascontiguousarray((self._holders @ sums.T).T)


def _cells(sizes: tuple[int, ...], columns: list[int]) -> int:
    return math.prod(sizes[j] + 1 for j in columns)


def _strides(sizes: tuple[int, ...], bundles: list[list[int]]) -> Floats:
    lines = ([float(_cells(sizes, own[at + 1 :])) for at in range(len(own))] for own in bundles)
    return linalg.block_diag(*lines)


bundles_of = lru_cache(16)(Bundles)
