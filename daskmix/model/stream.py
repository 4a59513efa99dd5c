"""What a stream carries from one batch to the next, beside the model.

That includes a weighted sample of its rows, kept as they came so that it outlives any encoding.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.row_inputs import COMPONENT_LABELS
from daskmix.data.block import Block, Coded, Level, join_blocks
from daskmix.data.encoding.encoder import coded_labels
from daskmix.em.change_detection import ChangeDetector
from daskmix.em.stepwise import Totals

SMALL_GROUP = 0.25
"""Thinning leaves each group at least this much of an equal share of the rows."""
_FEWEST_ROWS = 2**14
_ROWS_A_PARAMETER = 20
_MOST_VALUES = 2**20
_MOST_PIECES = 128
_FAINTEST = 1e-30


def size_for(parameters: int, columns: int, components: int) -> int:
    """How many rows are left after thinning. Up to twice as many are kept."""
    wanted = max(_FEWEST_ROWS, _ROWS_A_PARAMETER * parameters)
    return max(min(wanted, _MOST_VALUES // columns), 32 * components)


def largest_size(components: int) -> int:
    """The most that ``size_for`` can give."""
    return size_for(_MOST_VALUES, 1, components)


class WeightedRows(NamedTuple):
    """A piece of a stream's sample."""

    block: Block
    stands_for: float | Floats
    """How many rows of the stream each row stands for: a number, or (rows,)."""

    def as_block(self) -> Block:
        """The block, with weights that count what its rows stand for. It must have weights."""
        assert self.block.weights is not None
        weights = np.maximum(self.block.weights * self.stands_for, _FAINTEST)
        return replace(self.block, weights=weights)


def merge_pieces(pieces: Sequence[WeightedRows]) -> WeightedRows:
    """One piece in float64, with weights, and with the labels that any piece has."""
    columns = [pair for block, _ in pieces for pair in block.inputs.items()]
    labels = {name for name, own in columns if name in COMPONENT_LABELS or isinstance(own, Coded)}

    def whole(block: Block) -> Block:
        inputs = {**block.inputs}
        for name in labels:
            inputs[name] = coded_labels(inputs.get(name, Coded(np.full(len(block), -1), ())), name)
        weights = np.ones(len(block)) if block.weights is None else block.weights
        features, weights = (np.asarray(each, np.float64) for each in (block.features, weights))
        return Block(features, block.covariates, weights, inputs, block.coded)

    stands_for = np.concatenate([np.full(len(block), each) for block, each in pieces])
    block = join_blocks([whole(block) for block, _ in pieces])
    return WeightedRows(replace(block, features=np.ascontiguousarray(block.features)), stands_for)


def first_of_each_level(block: Block) -> Iterator[tuple[tuple[int, Level], int]]:
    """For each level that occurs, its column's number and itself, and the first row that has it.

    The block comes from ``merge_pieces``.
    """
    for number, column in enumerate((*block.covariates, *block.coded, *block.inputs.values())):
        if isinstance(column, Coded):
            for code, row in zip(*np.unique(column.codes, return_index=True), strict=True):
                if code >= 0:
                    yield (number, column.levels[code]), int(row)


@dataclass(frozen=True)
class Reservoir:
    """A weighted sample of the stream, which is thinned to ``size`` rows when it is full."""

    size: int
    pieces: tuple[WeightedRows, ...] = ()
    """There are none in a model whose file came without its rows."""
    n_kept: int = 0
    """How many rows the pieces have."""
    rows: float = 0.0
    """How many rows of the stream it stands for, less what is forgotten."""
    whole: bool = True
    """Whether it holds every row of the stream."""

    @property
    def is_full(self) -> bool:
        return self.n_kept > 2 * self.size

    def stride_for(self, rows: int) -> int:
        """Of a batch with so many rows, one in this many is to be drawn."""
        if self.whole and self.rows + rows <= 2 * self.size:
            return 1
        return max(round((self.rows + rows) / self.size), 1)

    def fade(self, kept: float) -> "Reservoir":
        """Forget all but the fraction ``kept`` of each row's weight."""
        if kept == 1:
            return self
        pieces = tuple(WeightedRows(block, each * kept) for block, each in self.pieces)
        return Reservoir(self.size, pieces, self.n_kept, self.rows * kept, self.whole)

    def add(self, drawn: Sequence[WeightedRows], rows: int, whole: bool) -> "Reservoir":
        """Add the pieces that were drawn from a batch of so many rows."""
        pieces = (*self.pieces, *drawn)
        if len(pieces) > _MOST_PIECES:
            pieces = (merge_pieces(pieces),)
        n_kept = self.n_kept + sum(len(block) for block, _ in drawn)
        return Reservoir(self.size, pieces, n_kept, self.rows + rows, self.whole and whole)

    def thin(self, group: Callable[[Block], Integers], seed: Sequence[int]) -> "Reservoir":
        """Reduce the sample to its size. Small groups and rare levels keep some rows."""
        block, stands_for = merge_pieces(self.pieces)
        groups = group(block)
        sizes: Floats = np.maximum(np.bincount(groups, stands_for), _FAINTEST)
        rates = np.maximum(self.size / sizes.sum(), SMALL_GROUP * self.size / len(sizes) / sizes)
        odds = np.minimum(stands_for * rates[groups], 1)
        chosen = np.random.default_rng(seed).random(len(odds)) < odds
        stands_for = stands_for / np.where(chosen, odds, 1)
        if levels := dict(first_of_each_level(block)):
            present = dict(first_of_each_level(block[np.flatnonzero(chosen)]))
            chosen[[row for level, row in levels.items() if level not in present]] = True
        rows = np.flatnonzero(chosen)
        piece = WeightedRows(block[rows], stands_for[rows])
        return Reservoir(self.size, (piece,), len(rows), self.rows, False)


class StreamOrigin(NamedTuple):
    """What was settled when the stream began."""

    seed: int
    spline_dfs: list[int]
    """Of each spline among the covariates. The first rows may be too few for all its knots."""
    inherited: bool
    """Whether it began from a fit, whose preparation it keeps."""


class Marks(NamedTuple):
    """How many rows had been used at the latest of each event."""

    now: int
    refreshed: int
    searched: int
    changed: int
    """The last alarm, or 0."""


@dataclass(frozen=True)
class Stream:
    """The state of ``partial_fit``."""

    origin: StreamOrigin
    half_life: float | None
    totals: Totals
    reservoir: Reservoir
    watch: ChangeDetector
    marks: Marks
    constant_columns: int
    """How many features had one value at the last search."""
