"""Steps in the query plan of a Dask DataFrame, which keep results with their rows.

The plan also tells which files and arrays a frame reads, though for Parquet only through private
attributes. The methods with a leading underscore are those that Dask asks of any expression.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from os import PathLike
from os.path import isfile
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import pandas as pd
from dask.dataframe.dask_expr import expr, new_collection
from dask.dataframe.dask_expr.io import (
    FromGraph,
    FromMap,
    ReadParquetFSSpec,
    ReadParquetPyarrowFS,
)
from dask.delayed import Delayed
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key
from fsspec import AbstractFileSystem
from fsspec.core import OpenFile
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.local import LocalFileSystem

from daskmix.core.errors import DataError
from daskmix.data.files.location import File, Location
from daskmix.data.formats.grids.origin_checks import is_stored
from daskmix.data.formats.grids.origins import Origin, origin_of, slices_of

PartitionFunction = Callable[[int, int], Callable[..., Any]]
"""Takes a partition's number and the number of partitions, and gives its function."""


class _RowWise(expr.Elemwise):
    _parameters = ["frame", "function", "meta"]  # noqa: RUF012

    @property
    def _meta(self) -> pd.DataFrame | pd.Series:
        return self.operand("meta")

    @property
    def _projection_columns(self) -> list[Hashable]:
        return [label for frame in self.dependencies() for label in frame.columns]

    def _divisions(self) -> tuple[Hashable, ...]:
        return self.frame.divisions

    def _task(self, name: Key, index: int) -> Task:
        parts = (TaskRef((frame._name, index)) for frame in (self.frame, *self.operands[3:]))
        return Task(name, self.operand("function")(index, self.npartitions), *parts)


def map_frames(
    function: PartitionFunction, frames: Sequence[dd.DataFrame], meta: pd.DataFrame | pd.Series
) -> dd.DataFrame | dd.Series:
    """Map the frames' partitions with functions that treat each row by itself.

    ``map_partitions`` would not do. Dask moves ``head`` below a sort for the columns of a frame
    but not for a mapped result, and may shuffle once more for a subset of the columns.
    """
    first, *others = (frame.expr for frame in frames)
    return new_collection(_RowWise(first, function, meta, *others))


def with_sort_keys(frame: dd.DataFrame) -> dd.DataFrame:
    """A choice of columns with those that the rows were sorted by, without which ``head`` fails."""
    whole = frame.expr
    while isinstance(whole, expr.Projection) and whole.frame.ndim == 2:
        whole = whole.frame
    sorts = [step for step in whole.walk() if type(step).__name__ == "SortValues"]
    keys = [key for step in sorts for key in step.by if key in whole.columns]
    return new_collection(whole)[list(dict.fromkeys([*frame.columns, *keys]))] if keys else frame


def files_behind(frame: dd.DataFrame) -> list[File]:
    """The files that Dask's readers, or ``from_map`` over local paths, read for a frame."""
    found = {path: system for step in frame.expr.walk() for system, path in _files_of(step)}
    return [
        File(system, path, Location(path if _is_local(system) else system.unstrip_protocol(path)))
        for path, system in found.items()
    ]


def arrays_behind(frame: dd.DataFrame) -> list[Origin]:
    """The stored arrays that a frame reads, as after ``from_dask_array``."""
    if not any(True for step in frame.expr.walk() for _ in _arrays_of(step)):
        return []
    # Simplifying drops the arrays of the columns that are not chosen.
    return [origin for step in frame.expr.simplify().walk() for origin in _arrays_of(step)]


def _arrays_of(step: object) -> Iterator[Origin]:
    if isinstance(step, FromGraph):
        graph = step.operand("layer")
        items = list(_contents(list(graph.values())))
        reads: dict[int, list[Any]] = defaultdict(list)
        for task in items:
            if isinstance(task, Task) and task.args and isinstance(task.args[0], TaskRef):
                node = graph.get(task.args[0].key)
                reads[id(getattr(node, "value", node))].append(slices_of(task))
        for key, array in {id(item): item for item in items if is_stored(item)}.items():
            yield origin_of(array, reads[key] if reads[key] and all(reads[key]) else None)


def _is_local(system: AbstractFileSystem) -> bool:
    return "local" in system.protocol


def _files_of(step: Any) -> Iterator[tuple[AbstractFileSystem, str]]:
    if isinstance(step, ReadParquetFSSpec):
        paths = (item for item in _contents(step._plan["parts"]) if isinstance(item, str))
        files = set(step._dataset_info["ds"].files)
        yield from ((step._dataset_info["fs"], path) for path in paths if path in files)
    elif isinstance(step, ReadParquetPyarrowFS):
        system = ArrowFSWrapper(step.fs)
        yield from ((system, each.path) for each in step.fragments_unsorted)
    elif isinstance(step, FromMap) or type(step).__name__ == "DelayedsExpr":
        mapped = isinstance(step, FromMap)
        for item in _contents(step.iterables if mapped else step.operands):
            if isinstance(item, OpenFile):
                yield item.fs, item.path
            elif mapped and isinstance(item, str | PathLike) and isfile(item):  # noqa: PTH113
                yield LocalFileSystem(), str(Path(item).absolute())


def _contents(value: object) -> Iterator[object]:
    """The tasks, and all else that is nested in containers or in the arguments of tasks."""
    waiting, seen = [value], set()
    while waiting:
        item = waiting.pop()
        if isinstance(item, Task):
            waiting += item.args
            yield item
        elif isinstance(item, DataNode):
            waiting.append(item.value)
        elif isinstance(item, Delayed):
            graph = item.__dask_graph__()
            for name, layer in getattr(graph, "layers", {item.key: graph}).items():
                waiting += () if name in seen else layer.values()
                seen.add(name)
        elif isinstance(item, dict):
            waiting += item.values()
        elif isinstance(item, list | tuple):
            waiting += item
        else:
            yield item


def _same(part: pd.DataFrame) -> pd.DataFrame:
    return part


class _Detached(expr.Blockwise):
    _parameters = ["frame"]  # noqa: RUF012
    operation = staticmethod(_same)

    def _simplify_up(self, parent: expr.Expr, dependents: Any) -> None:
        waiting: list[expr.Expr] = [self]
        seen: set[expr.Expr] = set()
        while waiting:
            step = waiting.pop()
            if isinstance(step, expr.MaybeAlignPartitions) and self._has_repeats():
                raise DataError(
                    "this result cannot be assigned to a frame whose index has repeats, since its "
                    "covariates were given by position; make them columns of the frame, or give "
                    "the frame a unique index"
                )
            later = {ref() for ref in dependents.get(step._name, ())} - seen - {None}
            seen |= later
            waiting += later

    def _has_repeats(self) -> bool:
        index = new_collection(self.frame).index
        return bool(index.nunique(dropna=False).compute() < len(index))


def guard_alignment(result: dd.DataFrame | dd.Series) -> dd.DataFrame | dd.Series:
    """A result that is no expression of its frame, and refuses to be misaligned with it.

    Without divisions, Dask aligns the two by shuffling both, which mixes up rows of one label.
    """
    if result.known_divisions or result.npartitions == 1:
        return result
    return new_collection(_Detached(result.expr))
