"""Holding rows out, by a hash of the row number, so that folds are the same for any chunking."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.errors import DataError
from daskmix.core.queries import Engine, Query, Run
from daskmix.core.tile import Tile
from daskmix.em.subsample import Subsample
from daskmix.engine.reduction import Answers
from daskmix.fitting.training import sample_of
from daskmix.kernels import kernels_for
from daskmix.row_sampling import RowNumbers, UniformSample


def folds_of(chances: Floats, folds: int) -> Integers:
    """Each row's fold, from the later bits of its chance. The leading ones decide the sample."""
    return (chances * 2**26 % 1 * folds).astype(np.int64)


@dataclass(frozen=True)
class _FoldSizes:
    """A query for (2, folds): how many rows each fold has, and their weight."""

    folds: int
    seed: int
    width: int = 1

    def __call__(self, tile: Tile) -> Floats:
        own = folds_of(RowNumbers.of(tile).chances(self.seed), self.folds)
        weights = None if tile.weights is None else kernels_for(tile.x).to_host(tile.weights)
        return np.array([np.bincount(own, each, self.folds) for each in (None, weights)], float)


@dataclass(frozen=True)
class _FoldQuery:
    """A query that puts others to the rows inside one fold, or to those outside it."""

    folds: int
    seed: int
    fold: int
    inside: bool
    queries: Sequence[Query] = ()

    @property
    def width(self) -> int:
        return max(query.width for query in self.queries)

    def __call__(self, tile: Tile) -> Answers | None:
        own = folds_of(RowNumbers.of(tile).chances(self.seed), self.folds) == self.fold
        if not len(rows := np.flatnonzero(own == self.inside)):
            return None
        part = tile.take(kernels_for(tile.x).namespace(tile.x).asarray(rows))
        part.kept = rows if tile.kept is None else tile.kept[rows]
        return Answers(query(part) for query in self.queries)


@dataclass(frozen=True)
class Fold:
    """A split that trains on the rows outside one fold, and tests on those inside."""

    sample: Subsample
    """A sample of the rows outside the fold."""
    test_engine: Engine | None
    """The engine for the rows inside, if all the rows are in memory."""
    query: _FoldQuery

    def ask_training(self, queries: list[Query]) -> Run[list[Any]]:
        if self.test_engine is not None:
            return self.sample.engine.answer(queries)
        return (yield [replace(self.query, queries=queries)])[0]

    def ask_test(self, queries: list[Query]) -> Run[list[Any]]:
        if self.test_engine is not None:
            return self.test_engine.answer(queries)
        return (yield [replace(self.query, queries=queries, inside=True)])[0]


def make_folds(sample: Subsample, engine: Engine, folds: int, wanted: int, seed: int) -> list[Fold]:
    """The first ``wanted`` folds, from one pass of an engine that knows the rows' numbers."""
    data_summary = sample.data_summary
    draw = UniformSample(len(sample.tile), data_summary.rows, seed)
    drawn, sizes = engine.answer([draw, _FoldSizes(folds, seed)])
    if not sizes[0, :wanted].all() or sizes[0].max() == data_summary.rows:
        raise DataError(
            f"{data_summary.rows} rows leave one of {folds} folds empty; use fewer folds, or BIC"
        )
    own, made = folds_of(drawn.chances, folds), []
    for fold in range(wanted):
        count, weight = sizes.sum(axis=1) - sizes[:, fold]
        outside = drawn.tile.take(own != fold)
        rest = replace(
            data_summary, sample=outside, rows=int(count), total_weight=weight, clipped=None
        )
        test_engine = (
            sample.engine_for(drawn.tile.take(own == fold)) if sample.is_all_rows else None
        )
        fitted = sample_of(sample.parts, rest, sample.engine_for)
        made.append(Fold(fitted, test_engine, _FoldQuery(folds, seed, fold, inside=False)))
    return made
