"""Summing columns that a model was not fitted on, within each of its groups."""

from dataclasses import dataclass, replace

import numpy as np

from daskmix.core.arrays import LARGEST_VALUE, Floats, Integers
from daskmix.core.errors import DataError
from daskmix.core.statistics import Moments
from daskmix.core.tile import Tile
from daskmix.data.block import Block, Coded, Level
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.encoding.first_pass import MOST_LEVELS
from daskmix.engine.reduction import Answers
from daskmix.kernels import kernels_for
from daskmix.mixture.grouping import Grouping
from daskmix.mixture.model import Model
from daskmix.model.other_columns import OtherColumn, own_tile


@dataclass
class NumberSums:
    products: Floats
    """(K, K) sums of products of the responsibilities, over the rows that have a value."""
    moments: Moments
    """The values' moments, weighted by each responsibility and then by each squared one."""

    def __add__(self, other: "NumberSums") -> "NumberSums":
        return NumberSums(self.products + other.products, self.moments + other.moments)


@dataclass
class CategorySums:
    products: Floats
    levels: dict[Level, int] | None
    """Each level's place in the table, or None if there are too many."""
    table: Floats
    """(K, levels) sums of the responsibilities."""

    def __add__(self, other: "CategorySums") -> "CategorySums":
        levels = dict(self.levels or {})
        places = [levels.setdefault(level, len(levels)) for level in other.levels or ()]
        if self.levels is None or other.levels is None or len(levels) > MOST_LEVELS:
            return CategorySums(self.products, None, np.empty(0))
        table = np.zeros((len(self.table), len(levels)))
        table[:, : len(self.levels)] = self.table
        table[:, places] += other.table
        return CategorySums(self.products + other.products, levels, table)


@dataclass(frozen=True)
class ColumnSumsJob:
    """Maps a block to its rows in each group, and then to the sums of each chosen column."""

    model: Model
    grouping: Grouping
    encoding: Encoding
    columns: list[OtherColumn]

    @property
    def width(self) -> int:
        return self.model.width + 3 * self.model.n_components

    def __call__(self, block: Block, start: int) -> Answers | None:
        tile = own_tile(self.encoding, block, start)
        if not len(tile):
            return None
        to_host = kernels_for(tile.x).to_host
        posterior = self.model.posterior(replace(tile, weights=None))
        unweighted = to_host(self.grouping.sum(posterior.assignment.responsibilities))
        weighted = unweighted if tile.weights is None else unweighted * to_host(tile.weights)
        both, products = np.vstack([weighted, weighted * unweighted]), weighted @ unweighted.T
        sums: list[Floats | NumberSums | CategorySums | None] = [weighted.sum(axis=1)]
        for other in self.columns:
            column = other.values(block, tile)
            empty = np.flatnonzero(
                column.codes < 0 if isinstance(column, Coded) else np.isnan(column)
            )
            weights, within = both, products
            if len(empty):
                weights = both.copy()
                weights[:, empty] = 0
                within = weights[: len(unweighted)] @ unweighted.T
            if len(empty) == len(tile):
                sums.append(None)
            elif isinstance(column, Coded):
                sums.append(_level_sums(column, weighted, within))
            else:
                sums.append(NumberSums(within, _moments(column, empty, weights, other.name, tile)))
        return Answers(sums)


def _level_sums(column: Coded, weighted: Floats, products: Floats) -> CategorySums:
    codes = column.codes.astype(np.int64) + 1
    used = np.flatnonzero(np.bincount(codes)[1:])
    if len(used) > MOST_LEVELS:
        return CategorySums(products, None, np.empty(0))
    levels: dict[Level, int] = {}
    places = np.zeros(len(column.levels) + 1, np.int64)
    places[used + 1] = [1 + levels.setdefault(column.levels[at], len(levels)) for at in used]
    ones = np.ones((1, len(codes)))
    table = kernels_for(weighted).group_sums(weighted, ones, places[codes], len(levels) + 1)
    return CategorySums(products, levels, table[:, 0, 1:])


def _moments(column: Floats, empty: Integers, weights: Floats, name: str, tile: Tile) -> Moments:
    x = np.array([column], np.float64)
    if (huge := np.abs(x[0]) >= LARGEST_VALUE).any():
        row = tile.start + (huge.argmax() if tile.kept is None else tile.kept[huge.argmax()])
        raise DataError(
            f"column {name!r} is infinite or too large at row {row:,}; "
            "replace it with NaN to treat it as missing"
        )
    some = x[0, :64] if not len(empty) else np.delete(x[0], empty)[:64]
    x[0, empty] = middle = np.sort(some)[len(some) // 2]
    anchor = np.full((len(weights), 1, 1), middle)
    return Moments(kernels_for(x).moments(x, weights, anchor), anchor)
