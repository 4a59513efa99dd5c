"""The rows by their most probable group: exact counts and totals, and a sample of each group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from daskmix.core.arrays import LARGEST_VALUE, Floats, Integers
from daskmix.core.errors import DataError
from daskmix.core.tile import Tile
from daskmix.data.block import Block
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.encoding.validation import row_weights
from daskmix.engine.reduction import Answers
from daskmix.kernels import kernels_for
from daskmix.model.fitted import FittedMixture
from daskmix.model.other_columns import own_tile
from daskmix.plot.columns import PlotColumn
from daskmix.plot.features import Feature, features_of
from daskmix.plot.plot_data import PlotData
from daskmix.row_sampling import UniformSample

_GROUP = "group"


@dataclass(frozen=True)
class GroupTally:
    """The ``Tally`` behind ``GroupedRows``. Its sample has about as many rows of each group."""

    encoding: Encoding
    preferences: Floats

    @classmethod
    def of(cls, model: FittedMixture) -> Self:
        shares = np.maximum(model.for_display()[1].shares, 1e-9)
        return cls(model.encoding, shares.max() / shares)

    def __call__(
        self,
        block: Block,
        tile: Tile,
        groups: Integers,
        totals: Sequence[PlotColumn],
        sampler: UniformSample,
    ) -> Answers:
        count, weights = len(self.preferences), row_weights(block)
        places = np.full(len(block), count)
        places[slice(None) if tile.kept is None else tile.kept] = groups
        amounts = [_amounts(column, block, tile) * weights for column in totals]
        sums = np.array([np.bincount(places, each, count + 1) for each in (weights, *amounts)])
        if not len(tile):
            return Answers([sums, None])
        if self.encoding.prepared is not None:
            tile = own_tile(replace(self.encoding, prepared=None), block, tile.start)
        labels = kernels_for(tile.x).namespace(tile.x).asarray(groups)
        tile = replace(tile, covariates=None, codes=None, inputs={_GROUP: labels})
        return Answers([sums, sampler.preferring(tile, self.preferences[groups])])


def _amounts(column: PlotColumn, block: Block, tile: Tile) -> Floats:
    """The column in all the block's rows, with 0 for a missing value."""
    values = cast(Floats, replace(column, cycle=None).values(block, replace(tile, kept=None)))
    if (huge := np.abs(values) >= LARGEST_VALUE).any():
        raise DataError(
            f"column {column.name!r} is infinite or too large at row "
            f"{tile.start + huge.argmax():,}; replace it with NaN to treat it as missing"
        )
    return np.nan_to_num(values)


@dataclass(frozen=True)
class GroupedRows:
    """What the first screen is made from. Values are the input's own, before any preparation."""

    features: list[Feature]
    sums: Floats
    """(1 + totals, groups) the weight of all the rows in each group, and then each total."""
    skipped: Floats
    """(1 + totals,) the same of the rows that the model cannot use."""
    x: Floats
    """(features, rows) the sample. The rows of a group are in random order."""
    groups: Integers
    weights: Floats
    """(rows,) they add up to each group's weight in all the rows."""

    @classmethod
    def of(cls, data: PlotData) -> Self:
        assert data.scores is not None
        sums, drawn = data.scores.tallied
        groups, weights = drawn.tile.inputs[_GROUP], drawn.tile.frequencies
        weights = weights * sums[0, groups] / np.bincount(groups, weights)[groups]
        unprepared = replace(data.fitted, encoding=replace(data.fitted.encoding, prepared=None))
        return cls(
            features_of(unprepared), sums[:, :-1], sums[:, -1], drawn.tile.x, groups, weights
        )

    @property
    def sizes(self) -> Floats:
        return self.sums[0]

    @cached_property
    def importance(self) -> Floats:
        """(rows,) weights for judging what tells groups apart.

        A group counts as the square root of its size, so a large one does not hide the others.
        """
        return self.weights / np.sqrt(self.sizes[self.groups])
