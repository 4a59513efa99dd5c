"""Turning chosen columns into partitions, each of which reads one box of rows as a block."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import getitem
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from daskmix.core.arrays import Array
from daskmix.core.errors import DataError
from daskmix.data.block import Block, Coded
from daskmix.data.files.changes import GuardedRead, Stamp, require_unchanged
from daskmix.data.schema.boxes import PARTITION_BYTES, boxes, choose_chunks, extent
from daskmix.data.schema.columns import as_features, as_kind, is_a, on_device
from daskmix.data.schema.table import Box, Chunks, Column, Grid, Resource, Variable
from daskmix.data.source import Kind, Partition

Axes = tuple[int | None, ...]
T = TypeVar("T")
U = TypeVar("U")


class Auxiliary(NamedTuple, Generic[T]):
    """The columns that go with the numeric features, in the order of a block's fields."""

    covariates: tuple[T, ...]
    weights: T | None
    inputs: Mapping[str, tuple[T, ...]]
    coded: tuple[T, ...]

    @property
    def columns(self) -> list[T]:
        weights = () if self.weights is None else (self.weights,)
        return [*self.covariates, *weights, *itertools.chain(*self.inputs.values()), *self.coded]

    def map(self, change: Callable[[T], U]) -> "Auxiliary[U]":
        return Auxiliary(
            tuple(map(change, self.covariates)),
            None if self.weights is None else change(self.weights),
            {name: tuple(map(change, own)) for name, own in self.inputs.items()},
            tuple(map(change, self.coded)),
        )


class _Pick(NamedTuple):
    """One auxiliary column of a variable."""

    variable: int
    position: int
    name: str
    kind: Kind


class _Run(NamedTuple):
    """Neighbouring features that come from one variable."""

    variable: int
    positions: Sequence[int]
    names: tuple[str, ...]


@dataclass(frozen=True)
class _Plan:
    """How the variables' values make a block. All partitions share one."""

    axes: tuple[Axes, ...]
    features: tuple[_Run, ...]
    auxiliary: Auxiliary[_Pick]
    holds: tuple[Resource, ...]
    """What must live as long as any partition does."""
    stamps: tuple[Stamp, ...]
    """The files behind Dask arrays and memory maps, whose own reads cannot check them."""


@dataclass(frozen=True, slots=True)
class _Load:
    """Reads the block of one partition."""

    plan: _Plan
    box: Box
    start: int
    pieces: tuple[Any, ...]
    """One for each variable, as ``piece_of`` gives it."""

    def __call__(self, *needed: Array) -> Block:
        plan = self.plan
        require_unchanged(plan.stamps)
        values = read_pieces(self.pieces, plan.axes, self.box, iter(needed))

        def column(pick: _Pick) -> Array | Coded:
            cells = column_at(values[pick.variable], pick.position)
            return as_kind(cells, pick.kind, pick.name, self.start)

        covariates, weights, inputs, coded = plan.auxiliary.map(column)
        stacked = {k: own[0] if len(own) == 1 else np.stack(own).T for k, own in inputs.items()}
        return Block(self._features(values), covariates, weights, stacked, coded)

    def _features(self, values: Sequence[Array]) -> Array:
        parts = []
        for variable, positions, names in self.plan.features:
            found = values[variable]
            if isinstance(found, list) or found.dtype.kind not in "biuf":
                parts += [
                    as_features(column_at(found, position), name, self.start)[None]
                    for position, name in zip(positions, names, strict=True)
                ]
            else:
                whole = positions == range(found.shape[1])
                chosen = found if whole else found[:, list(positions)]
                parts.append(as_features(chosen, names[0], self.start).T)
        if not parts:
            return np.empty((math.prod(extent(self.box)), 0))
        return (parts[0] if len(parts) == 1 else np.concatenate(parts)).T


def relocate(model: Partition, start: int, rows: int) -> Partition:
    """A partition like ``model``, all of whose columns Dask supplies, for other rows."""
    assert isinstance(model.load, _Load)
    load = replace(model.load, box=(slice(start, start + rows),), start=start)
    return Partition(start, rows, load, model.needs)


def column_at(values: Array | list[Array], position: int) -> Array:
    return values[position] if isinstance(values, list) else values[:, position]


def _is_resident(data: object) -> bool:
    return isinstance(data, np.ndarray | Coded) or on_device(data)


def _index(axes: Axes, box: Box) -> Box:
    return tuple(slice(None) if axis is None else box[axis] for axis in axes)


def piece_of(variable: Variable, box: Box) -> Any:
    """What a task needs to read a box: a view, a callable, or None if Dask supplies it."""
    data, index = variable.data, _index(variable.axes, box)
    if _is_resident(data):
        return data[index or ...]
    if is_a(data, "dask.array", "Array"):
        return None
    read = data.part(index) if hasattr(data, "part") else partial(getitem, data, index)
    return GuardedRead(read, variable.stamps) if variable.stamps else read


def read_pieces(
    pieces: Sequence[Any], axes: Sequence[Axes], box: Box, supplied: Iterator[Array]
) -> list[Array | list[Array]]:
    """Read each variable's piece. Dask supplies those that are None."""
    return [
        read_piece(next(supplied) if piece is None else piece, own, box)
        for piece, own in zip(pieces, axes, strict=True)
    ]


def read_piece(piece: Any, axes: Axes, box: Box) -> Array | list[Array]:
    """The rows of a box, as a (rows, width) array or a list of columns."""
    if callable(piece):
        piece = piece()
    if isinstance(piece, list):
        return piece
    if isinstance(piece, Coded):
        return [Coded(_as_rows(piece.codes, axes, box)[:, 0], piece.levels)]
    if np.ma.isMaskedArray(piece):  # even if nothing is masked: the first box sets a stored type
        mask = _as_rows(np.ma.getmaskarray(piece), axes, box)
        return np.ma.MaskedArray(_as_rows(piece.data, axes, box), mask)
    return _as_rows(piece if on_device(piece) else np.asarray(piece), axes, box)


def _as_rows(values: Array, axes: Axes, box: Box) -> Array:
    """Reshape to (rows, width), repeating values along the axes of the grid that they lack."""
    sides = extent(box)
    along = [axes.index(axis) for axis in range(len(box)) if axis in axes]
    values = values.transpose(along + [at for at, axis in enumerate(axes) if axis is None])
    expected = tuple(side for axis, side in enumerate(sides) if axis in axes)
    if values.shape[: len(along)] != expected:
        raise DataError(
            f"a chunk has shape {values.shape} where {expected} rows were expected; the input "
            "changed while it was read, or its declared chunks are wrong"
        )
    if len(along) < len(box):
        values = values.reshape([n if axis in axes else 1 for axis, n in enumerate(sides)] + [-1])
        values = np.broadcast_to(values, (*sides, values.shape[-1]))
    return values.reshape(math.prod(sides), -1)


def cut(shape: Sequence[int], variables: Sequence[Variable], in_memory: bool) -> Chunks:
    """The boxes in which to read the variables."""
    target = PARTITION_BYTES
    if in_memory:
        target *= 2
    elif is_a(variables[0].data, "dask.array", "Array"):
        target //= 4  # Joining chunks copies them, and moves them between workers.
    return choose_chunks(shape, variables, target)


def dask_needs(
    variables: Sequence[Variable], chunks: Chunks
) -> tuple[list[tuple[Hashable, ...]], Mapping[Hashable, Any]]:
    """For each box, the keys of its part of every Dask variable; and the graph that holds them."""
    lazy = [variable for variable in variables if is_a(variable.data, "dask.array", "Array")]
    if not lazy:
        return [()] * math.prod(map(len, chunks)), {}
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    arrays = [
        each.data.rechunk(tuple(-1 if axis is None else chunks[axis] for axis in each.axes))
        for each in lazy
    ]
    needs: list[tuple[Hashable, ...]] = [
        tuple(
            (array.name, *(0 if axis is None else place[axis] for axis in each.axes))
            for array, each in zip(arrays, lazy, strict=True)
        )
        for place in np.ndindex(*map(len, chunks))
    ]
    graph = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
    keys = list(dict.fromkeys(itertools.chain.from_iterable(needs)))
    return needs, dict(da.optimize(graph, keys))


def partition(
    grid: Grid,
    features: Sequence[Column],
    auxiliary: Auxiliary[Column],
    holds: tuple[Resource, ...],
) -> tuple[list[Partition], Mapping[Hashable, Any], Chunks]:
    """Partitions that deliver the columns, the graph that they need, and their boxes."""
    variables = list(dict.fromkeys(each.variable for each in (*features, *auxiliary.columns)))
    number = {variable: at for at, variable in enumerate(variables)}

    def pick(column: Column) -> _Pick:
        return _Pick(number[column.variable], column.position, column.name, column.kind)

    runs = []
    for variable, group in itertools.groupby(features, lambda column: column.variable):
        positions, names = zip(*((column.position, column.name) for column in group), strict=True)
        leading = range(len(positions))
        runs.append(
            _Run(number[variable], leading if positions == tuple(leading) else positions, names)
        )
    stamps = tuple(
        {
            id(stamp): stamp
            for each in variables
            if _is_resident(each.data) or is_a(each.data, "dask.array", "Array")
            for stamp in each.stamps
        }.values()
    )
    axes = tuple(each.axes for each in variables)
    plan = _Plan(axes, tuple(runs), auxiliary.map(pick), holds, stamps)
    shape = grid.shape
    chunks = cut(shape, variables, grid.in_memory) if variables else tuple((n,) for n in shape)
    needs, graph = dask_needs(variables, chunks)
    partitions, start = [], 0
    for box, keys in zip(boxes(chunks), needs, strict=True):
        rows = math.prod(extent(box))
        pieces = tuple(piece_of(variable, box) for variable in variables)
        partitions.append(Partition(start, rows, _Load(plan, box, start, pieces), keys))
        start += rows
    return partitions, graph, chunks
