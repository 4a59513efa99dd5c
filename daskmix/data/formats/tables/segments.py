"""Tables that are stored as runs of rows: Parquet's row groups, and streams once spooled."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from daskmix.data.block import Coded, join_codes
from daskmix.data.files import staging
from daskmix.data.files.staging import Scratch, no_space, require_scratch
from daskmix.data.scheduler import background_tasks
from daskmix.data.schema.boxes import PARTITION_BYTES
from daskmix.data.schema.columns import as_coded, make_coded
from daskmix.data.schema.table import Box, Column, Grid, Variable, Wanted

SPOOL_IN_MEMORY = 16 * 2**20
Values: TypeAlias = np.ndarray | Coded | pa.Array
"""Some rows of a column. Raw columns stay Arrow arrays."""
Columns = list[Values]
Segment = tuple[int, Callable[[], Columns]]
"""A number of rows, and what reads them."""


class _Segments:
    def __init__(self, segments: Sequence[Segment]) -> None:
        self.reads = [read for _, read in segments]
        self.edges = list(itertools.accumulate((rows for rows, _ in segments), initial=0))

    def part(self, index: Box) -> Callable[[], Columns]:
        start, stop = index[0].start, index[0].stop
        first = bisect.bisect_right(self.edges, start) - 1
        last = bisect.bisect_left(self.edges, stop)
        rows = slice(start - self.edges[first], stop - self.edges[first])
        return partial(_read, self.reads[first:last], rows)


def _read(reads: Sequence[Callable[[], Columns]], rows: slice) -> Columns:
    return [column[rows] for column in _join([read() for read in reads])]


def _join(batches: Sequence[Columns]) -> Columns:
    return batches[0] if len(batches) == 1 else [*map(_one_column, zip(*batches, strict=True))]


def _one_column(parts: Sequence[Any]) -> Values:
    if isinstance(parts[0], pa.Array):
        if len({part.type for part in parts}) > 1:
            parts = [part.cast(pa.float64(), safe=False) for part in parts]
        return pa.concat_arrays(parts)
    if any(isinstance(part, Coded) for part in parts):
        return join_codes(map(as_coded, parts))
    return np.concatenate(parts)


def one_array(column: pa.ChunkedArray) -> pa.Array:
    """Unlike ``combine_chunks``, this does not copy a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def from_arrow(column: pa.Array) -> Any:
    """An Arrow array as a NumPy array with NaN or NaT for nulls, or as codes and levels."""
    types = pa.types
    if not column.null_count and (types.is_floating(column.type) or types.is_integer(column.type)):
        return np.from_dlpack(column)  # to_numpy would import pandas
    if types.is_string(column.type) or types.is_large_string(column.type):
        column = column.dictionary_encode()
    if types.is_dictionary(column.type):
        codes = column.indices.cast(pa.int32()).fill_null(-1).to_numpy()
        return make_coded(codes, column.dictionary.to_pylist())
    inexact = types.is_decimal(column.type) or types.is_null(column.type)
    if inexact or (types.is_boolean(column.type) and column.null_count):
        return from_arrow(column.cast(pa.float64()))
    return column.to_numpy(zero_copy_only=False)


def grid_of(
    segments: Sequence[Segment],
    kinds: Mapping[str, Wanted],
    *,
    slow: bool = False,
    holds: Scratch | None = None,
) -> Grid:
    """The grid of segments that give the columns in ``kinds``, in that order."""
    segments = [segment for segment in segments if segment[0]]
    lengths = tuple(rows for rows, _ in segments)
    variable = Variable(_Segments(segments), (0,), (lengths,), len(kinds), slow, holds)
    columns = {
        name: Column(name, "categorical" if kind == "raw" else kind, variable, position)
        for position, (name, kind) in enumerate(kinds.items())
    }
    return Grid((sum(lengths),), columns, in_memory=False)


def spool(
    batches: Iterable[tuple[int, Columns]], what: str, scratch: Scratch | None = None
) -> tuple[list[Segment], Scratch | None]:
    """Read a stream of (rows, columns) once. What memory should not hold goes to files."""
    segments: list[Segment] = []
    size = 0

    def save(columns: Columns, path: Path) -> None:
        try:
            staging.save(columns, path)
        except OSError as error:
            raise no_space(what) from error

    try:
        with background_tasks() as later:
            for rows, columns in _regroup(batches):
                size += sum(column.nbytes for column in columns)
                if size <= SPOOL_IN_MEMORY:
                    segments.append((rows, partial(list, columns)))
                    continue
                scratch = scratch or require_scratch(what)
                later(partial(save, columns, path := scratch.path / str(len(segments))))
                segments.append((rows, partial(staging.restore, path)))
    except BaseException:
        if scratch:
            scratch.close()
        raise
    pa.default_memory_pool().release_unused()
    return segments, scratch


def _regroup(batches: Iterable[tuple[int, Columns]]) -> Iterator[tuple[int, Columns]]:
    waiting: list[Columns] = []
    total = 0
    for rows, columns in batches:
        waiting.append(columns)
        total += rows
        if 8 * total * max(1, len(columns)) >= PARTITION_BYTES:
            yield total, _join(waiting)
            waiting, total = [], 0
    if total:
        yield total, _join(waiting)
