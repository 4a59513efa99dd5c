"""Dask DataFrames and Series.

Two evaluations of a partition need not hold its rows in one order. So the columns of related
frames are read by one expression, and results are an expression of the frame itself.
"""

import bisect
import itertools
import secrets
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task, TaskRef
from dask.typing import Graph, Key

from daskmix.core.errors import DataError
from daskmix.data.files.changes import GuardedRead, Stamp, guard_reads, partition_stamps, stamps_of
from daskmix.data.files.location import Location
from daskmix.data.formats.grids.origin_checks import stamps_within, watch_origin
from daskmix.data.formats.tables.dask_expressions import (
    arrays_behind,
    files_behind,
    guard_alignment,
    map_frames,
    with_sort_keys,
)
from daskmix.data.formats.tables.dask_shuffles import REMEDY, shuffles_in
from daskmix.data.formats.tables.frames import (
    Dtype,
    dtype_kind,
    numbered_names,
    numeric_names,
    on_index,
    orders_of,
    plain_values,
    vet_series,
)
from daskmix.data.scheduler import compute
from daskmix.data.schema.alignment import are_related, require_one_order
from daskmix.data.schema.columns import as_numbers
from daskmix.data.schema.names import column_names, quote
from daskmix.data.schema.table import Chunks, Column, Grid, Table, Variable, Wanted
from daskmix.data.source import Kind, Partition, PartitionResult

_DTYPES = {"numeric": "f8", "datetime": "M8[us]", "categorical": "O"}
Take = Callable[[pd.DataFrame, int], np.ndarray]
"""Gives one column of a partition that begins at some row."""
Parts: TypeAlias = pd.DataFrame | tuple[pd.DataFrame, ...]
"""A partition of one frame, or of several side by side."""


class _Summary(NamedTuple):
    """What counting finds in a partition of some frames."""

    lengths: set[int]
    span: tuple[Any, ...] | None
    """The least and greatest label, unless those are costly to find."""
    dtypes: dict[Hashable, Dtype]
    """The real types of the raw columns. A missing value makes floats of declared integers."""
    one_index: bool
    """Whether all the frames have the same index."""
    increasing: bool
    unvetted: pd.DataFrame | None
    """The columns to be vetted, if the partition has too few rows to judge them by."""


@dataclass(frozen=True, eq=False)
class _Rows:
    """One evaluation of some frames, as a task for each partition that gives its parts."""

    frames: tuple[dd.DataFrame, ...]
    graph: Graph
    keys: Sequence[Key]
    summaries: Sequence[_Summary]
    shuffles: frozenset[str]
    stamps: tuple[Stamp, ...]
    token: str = field(default_factory=lambda: secrets.token_hex(8))

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(max(summary.lengths) for summary in self.summaries)

    @property
    def is_sorted(self) -> bool:
        """Whether the index alone decides the order, as after ``set_index`` on distinct values."""
        return self.frames[0].known_divisions and all(
            summary.increasing for summary in self.summaries
        )


class _Origin(NamedTuple):
    rows: _Rows
    frame: int
    take: Take


class _FrameColumn(da.Array):
    """An array that remembers the column of a frame that it was made from."""

    origin: _Origin


def open_dask_frame(frame: dd.DataFrame | dd.Series, location: Location) -> Table:
    """The partitions are counted when columns are bound, which reads them once."""
    single = frame.ndim == 1
    frame = frame.to_frame() if single else frame
    names, named = column_names(frame.columns)
    labels = dict(zip(names, frame.columns, strict=True))
    dtypes = dict(zip(names, frame.dtypes, strict=True))
    kinds = {name: dtype_kind(dtype) for name, dtype in dtypes.items()}
    suspects: list[str] = []

    def bind(wanted: Mapping[str, Wanted]) -> Grid:
        chosen = frame[[labels[name] for name in dict.fromkeys([*wanted, *suspects])]]
        stamps = stamps_of(files_behind(chosen))
        for origin in arrays_behind(chosen):
            stamps += tuple(stamps_within(watch_origin(location, origin)))
        vetted = {name: labels[name] for name in suspects}
        raw = [labels[name] for name in wanted if wanted[name] == "raw"]
        rows = _count((chosen,), stamps, partial(_summarize, vetted, raw))
        short = [summary.unvetted for summary in rows.summaries if summary.unvetted is not None]
        if len(short) == len(rows.summaries):
            whole = pd.concat(short)
            for name, label in vetted.items():
                vet_series(whole[label], name)
        columns = {}
        for name in wanted:
            meta = np.empty(0, _DTYPES[kinds[name]])
            take = partial(_column, labels[name], name, kinds[name])
            if wanted[name] == "raw" and str(dtypes[name]).startswith("decimal"):
                meta, take = np.empty(0, "O"), partial(_digits, labels[name])
            elif wanted[name] == "raw" and kinds[name] == "numeric":
                types = {
                    summary.dtypes[labels[name]]
                    for summary in rows.summaries
                    if any(summary.lengths)
                }
                if (exact := _exact_meta(types)) is not None:
                    meta, take = exact, partial(_exact_column, labels[name], exact)
            columns[name] = Column(name, kinds[name], _variable(_Origin(rows, 0, take), meta))
        return Grid((sum(rows.lengths),), columns, False, partial(_by_position, rows))

    def vet(name: str) -> None:
        if dtypes[name] != "category":
            suspects.append(name)

    defaults = names if single or not named else numeric_names(dtypes, kinds)
    return Table(
        kinds,
        bind,
        named,
        defaults,
        numbered=numbered_names(dtypes),
        vet=vet,
        order=orders_of(frame),
    )


def _side_by_side(*parts: pd.DataFrame) -> tuple[pd.DataFrame, ...]:
    return parts


def _joiner(number: int, count: int) -> Callable[..., Parts]:
    return _side_by_side


def _parts(partition: Parts) -> tuple[pd.DataFrame, ...]:
    return partition if isinstance(partition, tuple) else (partition,)


def _count(
    frames: tuple[dd.DataFrame, ...],
    stamps: tuple[Stamp, ...],
    summarize: Callable[..., _Summary],
    known: Sequence[Sequence[_Summary]] = (),
) -> _Rows:
    """Evaluate the frames together, unless summaries of as many partitions are ``known``."""
    # Dask merges the small partitions of files that another step reads. A lone frame keeps its own.
    lone = len(frames) == 1
    joint = frames[0] if lone else map_frames(_joiner, frames, pd.Series(dtype=object))
    joint = joint.optimize()
    graph, keys, name = dict(joint.__dask_graph__()), joint.__dask_keys__(), secrets.token_hex(8)
    # The aliases of ``loc`` do not know their own keys, without which they cannot be fused.
    graph |= {key: Alias(key, node.target) for key, node in graph.items() if type(node) is Alias}
    summaries = next((each for each in known if len(each) == len(keys)), None)
    if summaries is None:
        summarize = partial(summarize, frames[0].known_divisions)
        tasks = [
            Task((f"summary-{name}", at), summarize, TaskRef(key)) for at, key in enumerate(keys)
        ]
        with guard_reads(stamps):
            summaries = compute(graph | {task.key: task for task in tasks}, [t.key for t in tasks])
    return _Rows(frames, graph, keys, summaries, shuffles_in(graph), stamps)


def _summarize(
    vetted: Mapping[str, Hashable], raw: Sequence[Hashable], divided: bool, partition: Parts
) -> _Summary:
    parts = _parts(partition)
    part, index = parts[0], parts[0].index
    short = len(part) < 20  # A handful of codes can all look like numbers by chance.
    if not short:
        for name, label in vetted.items():
            vet_series(part[label], name, " of a partition")
    return _Summary(
        set(map(len, parts)),
        (index.min(), index.max()) if index.dtype.kind in "iufmM" else None,
        {label: part[label].dtype for label in raw},
        all(each.index.equals(index) for each in parts[1:]),
        divided and index.is_monotonic_increasing and index.is_unique,
        part[list(vetted.values())] if short and vetted else None,
    )


def _variable(origin: _Origin, meta: np.ndarray) -> Variable:
    rows, name = origin.rows, f"column-{secrets.token_hex(8)}"
    lengths = rows.lengths
    starts = itertools.accumulate(lengths, initial=0)
    filled = [each for each in zip(rows.keys, starts, lengths, strict=False) if each[2]]
    take = partial(_take, origin.frame, origin.take)
    layer: dict[Key, Task] = {}
    for at, (key, start, length) in enumerate(filled):
        guarded = (
            GuardedRead(take, partition_stamps(rows.stamps, at, len(filled)))
            if rows.stamps
            else take
        )
        layer[name, at] = Task((name, at), guarded, TaskRef(key), start, length)
    layers = HighLevelGraph(
        {rows.token: rows.graph, name: layer}, {rows.token: set(), name: {rows.token}}
    )
    chunks = (tuple(filter(None, lengths)) or (0,),)
    array = _FrameColumn(layers, name, chunks, meta=meta)
    array.origin = origin
    return Variable(array, (0,), chunks, slow=True)


def _take(frame: int, take: Take, partition: Parts, start: int, length: int) -> np.ndarray:
    parts = _parts(partition)
    if len(parts[frame]) != length:
        raise DataError(
            f"a partition of the Dask DataFrame had {length:,} rows and now has "
            f"{len(parts[frame]):,}; its files have changed, or it differs each time that it is "
            f"computed. If it does, {REMEDY}"
        )
    if frame and not parts[frame].index.equals(parts[0].index):
        require_one_order(_by_description(parts))
    return take(parts[frame], start)


def _exact_meta(dtypes: set[Dtype]) -> np.ndarray | None:
    """An empty array that holds all these pandas types unchanged, or None if only floats would."""
    plain = [getattr(each, "numpy_dtype", each) for each in dtypes]
    kinds = {each.kind for each in plain}
    if not kinds or not (kinds <= set("biuf") or kinds == {"m"}):
        return None
    empty = np.empty(0, np.result_type(*plain))
    nullable = not all(isinstance(each, np.dtype) for each in dtypes)
    return np.ma.MaskedArray(empty) if nullable and empty.dtype.kind in "biu" else empty


def _exact_column(label: Hashable, like: np.ndarray, part: pd.DataFrame, start: int) -> np.ndarray:
    series = part[label]
    if np.ma.isMaskedArray(like):
        return np.ma.MaskedArray(series.to_numpy(like.dtype, na_value=0), series.isna().to_numpy())
    return plain_values(series).astype(like.dtype, copy=False)


def _digits(label: Hashable, part: pd.DataFrame, start: int) -> np.ndarray:
    return part[label].astype("string").to_numpy(object, na_value=None)


def _column(label: Hashable, name: str, kind: Kind, part: pd.DataFrame, start: int) -> np.ndarray:
    if kind == "categorical":
        return part[label].astype(object).to_numpy(object, na_value=None)
    values = plain_values(part[label])
    return as_numbers(values, name, start) if kind == "numeric" else values.astype(_DTYPES[kind])


def _by_description(
    frames: Sequence[pd.DataFrame | dd.DataFrame],
) -> dict[str, pd.DataFrame | dd.DataFrame]:
    return {f"Dask input {n} ({quote(frame.columns)})": frame for n, frame in enumerate(frames, 1)}


def join_frames(variables: Sequence[Variable]) -> dict[Variable, Variable]:
    """The same columns from one evaluation, where they are of frames that have the same rows."""
    separate = list(dict.fromkeys(each.data.origin.rows for each in variables))
    frames = tuple(rows.frames[0] for rows in separate)
    if len(frames) == 1:
        return {}
    joint = None
    if all(f.npartitions == frames[0].npartitions and are_related(f, frames[0]) for f in frames):
        stamps = {
            getattr(each.file, "path", each.file): each for rows in separate for each in rows.stamps
        }
        known = [rows.summaries for rows in separate] if _summaries_agree(separate) else []
        joint = _count(frames, tuple(stamps.values()), partial(_summarize, {}, ()), known)
    if joint is None or not all(summary.one_index for summary in joint.summaries):
        require_one_order(_by_description(frames), related=True)
    if (
        joint is None
        or any(len(summary.lengths) > 1 for summary in joint.summaries)
        or any(len(rows.shuffles) != len(joint.shuffles) for rows in separate)
    ):
        return {}
    copies = {}
    for each in variables:
        rows, _, take = each.data.origin
        meta = da.utils.meta_from_array(each.data)
        copies[each] = _variable(_Origin(joint, separate.index(rows), take), meta)
    return copies


def _summaries_agree(separate: Sequence[_Rows]) -> bool:
    """Whether lengths and spans agree, in the longest of the partitions that Dask has merged."""
    coarsest = min(separate, key=lambda rows: len(rows.summaries))
    ends = list(itertools.accumulate(coarsest.lengths))
    outlines = []
    for rows in separate:
        merged: dict[int, tuple[int, Any, Any]] = {}
        for end, summary in zip(itertools.accumulate(rows.lengths), rows.summaries, strict=True):
            if summary.span is None:
                return False
            if any(summary.lengths):
                at, (low, high) = bisect.bisect_left(ends, end), summary.span
                _, least, greatest = merged.get(at, (end, low, high))
                merged[at] = end, min(low, least), max(high, greatest)
        outlines.append(merged)
    return all(outline == outlines[0] for outline in outlines)


def _by_position(
    rows: _Rows,
    chunks: Chunks,
    values: np.ndarray | da.Array,
    name: str,
    columns: Sequence[Hashable] | None,
) -> dd.DataFrame | dd.Series:
    """Results that needed an array beside the frame, whose order is then known to be fixed."""
    values = da.asarray(values).rechunk((rows.lengths, *values.shape[1:]))
    index = rows.frames[0].optimize().index
    labels = name if columns is None else list(columns)
    return guard_alignment(dd.from_dask_array(values, labels, index))


@dataclass(frozen=True)
class _Results:
    """Gives the results of one partition of the frames, on that partition's own index."""

    result: PartitionResult
    locate: Callable[[int, int], Partition]
    takes: Sequence[tuple[int, Take]]
    starts: Mapping[int, tuple[int, int]]
    """The first row and the length of each partition, when it was counted."""
    name: str
    columns: Sequence[Hashable] | None
    stamps: Sequence[Stamp]
    token: str = field(default_factory=lambda: secrets.token_hex(8))

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, number: int, count: int) -> Callable[..., pd.DataFrame | pd.Series]:
        """The function for one partition, which carries nothing about the others."""
        own = replace(self, starts={}, stamps=())
        read = partial(own.compute, self.starts.get(number))
        return GuardedRead(read, partition_stamps(self.stamps, number, count))

    def compute(
        self, counted: tuple[int, int] | None, *parts: pd.DataFrame
    ) -> pd.DataFrame | pd.Series:
        index, blank = parts[0].index, self.result.blank
        if not len(index):
            values = np.empty((0, *blank.shape), blank.dtype)
            return on_index(index, (), values, self.name, self.columns)
        # Dask may have merged or chosen partitions since they were counted.
        known = counted[0] if counted and counted[1] == len(index) else None
        start = known or 0
        try:
            cells = [_take(frame, take, parts, start, len(index)) for frame, take in self.takes]
            values = self.result.compute(self.locate(start, len(index)), *cells)
        except DataError as error:
            if known is None:
                raise DataError(f"{error} (rows are counted within their partition)") from None
            raise
        return on_index(index, (), values, self.name, self.columns)


def on_partitions(
    variables: Sequence[Variable],
    locate: Callable[[int, int], Partition],
    result: PartitionResult,
    name: str,
    columns: Sequence[Hashable] | None,
) -> dd.DataFrame | dd.Series:
    """A result as an expression of the frames behind columns of one evaluation."""
    rows = variables[0].data.origin.rows
    takes = [each.data.origin[1:] for each in variables]
    lengths = rows.lengths
    starts = dict(enumerate(zip(itertools.accumulate(lengths, initial=0), lengths, strict=False)))
    results = _Results(result, locate, takes, starts, name, columns, rows.stamps)
    frames = [with_sort_keys(frame) for frame in rows.frames]
    return map_frames(results, frames, results.compute(None, dd.utils.make_meta(rows.frames[0])))
