"""Cutting input into batches, and the two passes that a stream makes over one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.data.block import Block, Level
from daskmix.data.encoding.covariates import with_missing_levels
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.encoding.skipped_rows import lost_weight
from daskmix.data.encoding.validation import Validator, missing_counts
from daskmix.data.scheduler import compute
from daskmix.data.source import Partition, Source
from daskmix.engine.devices import Place
from daskmix.engine.passes import SourceEngine
from daskmix.engine.progress import Progress
from daskmix.engine.tiling import TILE_BYTES, Job, sweep
from daskmix.kernels import kernels_for
from daskmix.kernels.random import key_from
from daskmix.mixture.model import Expectation, Model
from daskmix.model.stream import WeightedRows, first_of_each_level
from daskmix.row_sampling import RowNumbers

_SMALL_ROWS = 2**16  # too few to repay an engine and a progress display


@dataclass(slots=True)
class BatchSums:
    """What a pass finds in the rows that count."""

    missing: Floats
    """The ``missing_counts``, which are of all the rows."""
    rows: int = 0
    weight: float = 0.0
    drawn: list[Block] = field(default_factory=list)
    expectation: Expectation | None = None
    level_rows: dict[tuple[int, Level], Block] = field(default_factory=dict)
    """One row for each level of each column."""
    lost: float = 0.0
    """The ``lost_weight``. Only a scan counts it."""

    def __add__(self, other: "BatchSums") -> "BatchSums":
        mine, theirs = self.expectation, other.expectation
        return BatchSums(
            self.missing + other.missing,
            self.rows + other.rows,
            self.weight + other.weight,
            self.drawn + other.drawn,
            mine + theirs if mine and theirs else mine or theirs,
            other.level_rows | self.level_rows,
            self.lost + other.lost,
        )

    def pieces(self, stride: int) -> list[WeightedRows]:
        """The rows drawn, and a row for any level that they lack."""
        pieces = [WeightedRows(block, float(stride)) for block in self.drawn]
        if not self.level_rows:
            return pieces
        present = {level for block in self.drawn for level, _ in first_of_each_level(block)}
        return pieces + [
            WeightedRows(row, 1.0) for key, row in self.level_rows.items() if key not in present
        ]


def _on_host(block: Block) -> Block:
    if isinstance(block.features, np.ndarray):
        return block
    return replace(block, features=kernels_for(block.features).to_host(block.features))


def _draw_rows(
    block: Block, start: int, kept: Integers | None, seed: int, stride: int, earlier: int = 0
) -> list[Block]:
    """One random row of each run of ``stride``, so that the work goes with the rows drawn."""
    places = RowNumbers(start, len(block), kept).draw_one_in(stride, key_from(seed) + earlier)
    return [_on_host(block[places])] if len(places) else []


@dataclass(frozen=True)
class BatchEStep:
    """The job that makes the E-step, and draws one row in ``stride``."""

    encoding: Encoding
    model: Model
    seed: int
    stride: int
    earlier: int = 0
    """How many rows the stream has had, so that each batch draws fresh random numbers."""

    @property
    def width(self) -> int:
        return self.model.width

    def __call__(self, block: Block, start: int) -> BatchSums:
        tile = self.encoding(block, start)
        # Principal components hide missing values.
        incomplete = tile.gaps or self.encoding.prepared is not None
        missing = missing_counts(block, tile.kept, incomplete)
        if not len(tile):
            return BatchSums(missing)
        weight = len(tile) if tile.weights is None else float(tile.weights.sum())
        block = with_missing_levels(block, self.encoding.schema)
        drawn = _draw_rows(block, start, tile.kept, self.seed, self.stride, self.earlier)
        return BatchSums(missing, len(tile), weight, drawn, self.model(tile))


@dataclass(frozen=True)
class BatchScan:
    """The job that checks the rows, draws one in ``stride``, and finds every level."""

    validator: Validator
    seed: int
    stride: int
    width = 1

    def __call__(self, block: Block, start: int) -> BatchSums:
        _, counted, incomplete, kept = self.validator(block, start)
        missing = missing_counts(block, kept, incomplete)
        lost = lost_weight(block, kept, self.validator.schema)
        if not (rows := len(counted)):
            return BatchSums(missing, lost=lost)
        weight = rows if counted.weights is None else float(counted.weights.sum(dtype=np.float64))
        found = {key: _on_host(counted[np.array([at])]) for key, at in first_of_each_level(counted)}
        block = with_missing_levels(block, self.validator.schema)
        drawn = _draw_rows(block, start, kept, self.seed, self.stride)
        return BatchSums(missing, rows, weight, drawn, None, found, lost)


@dataclass(frozen=True)
class Batch:
    """The rows that one step of a stream takes."""

    source: Source
    """Its partitions keep the row numbers of the whole input, for error messages."""
    place: Place
    progress: str | bool

    @property
    def rows(self) -> int:
        return self.source.rows - self.source.partitions[0].start

    def fold(self, job: Job) -> Any:
        """The sum of the job's results over the rows."""
        (first, *others), here = self.source.partitions, self.place is Place.HOST
        if self.source.in_memory and here and not others and first.rows < _SMALL_ROWS:
            return sweep(job, first.load(), first.start, True, TILE_BYTES)
        with (
            Progress(self.progress, self.rows) as shown,
            SourceEngine(self.source, 0, shown, self.place) as engine,
        ):
            return engine.fold(job)


def cut_into_batches(source: Source, rows: int) -> Iterator[Source]:
    """Consecutive sources of at most ``rows``. Nothing is read until one of them is."""
    if source.rows <= rows:
        yield source
        return
    group: list[Partition] = []
    for partition in source.partitions:
        if group and partition.start + partition.rows - group[0].start > rows:
            yield replace(source, partitions=group)
            group = []
        if partition.rows <= rows:
            group.append(partition)
            continue
        load = cache(partial(_load, source, partition))
        size = -(-partition.rows // -(-partition.rows // rows))
        for first in range(0, partition.rows, size):
            count = min(size, partition.rows - first)
            piece = partial(_slice, load, slice(first, first + count))
            yield Source(source.schema, [Partition(partition.start + first, count, piece)], True)
    if group:
        yield replace(source, partitions=group)


def _load(source: Source, partition: Partition) -> Block:
    return partition.load(*compute(source.graph, list(partition.needs)) if partition.needs else ())


def _slice(load: Callable[[], Block], rows: slice) -> Block:
    return load()[rows]
