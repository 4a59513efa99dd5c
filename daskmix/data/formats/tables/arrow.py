"""What the columns of an Arrow schema mean, in memory, in a lazy query or in Parquet files."""

import json
import re
import uuid
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from daskmix.core.errors import DataError
from daskmix.data.files.location import Location
from daskmix.data.formats.grids.arrays import open_stored
from daskmix.data.formats.tables.column_checks import refuse_stray_text, refuse_unread_vectors
from daskmix.data.formats.tables.segments import (
    Columns,
    Values,
    from_arrow,
    grid_of,
    one_array,
    spool,
)
from daskmix.data.schema.boxes import PARTITION_BYTES
from daskmix.data.schema.columns import is_a
from daskmix.data.schema.names import column_names
from daskmix.data.schema.table import Column, Grid, Hints, Table, Variable, Wanted, element_names
from daskmix.data.source import Kind

ArrowColumn: TypeAlias = pa.Array | pa.ChunkedArray
SAMPLE_ROWS = 1000
_VETTED_ROWS = 50
_PANDAS_TYPES = ("pandas.period", "pandas.interval")
_SAVED_INDEX = re.compile(r"__index_level_\d+__")
_UNORDERED = re.compile(r"\b(AGGREGATE|JOIN|UNIQUE|SORT|UNION)\b")
"""The steps of a Polars plan that may give their rows in any order."""
_DRAINED: WeakKeyDictionary[pa.RecordBatchReader, pa.Table] = WeakKeyDictionary()
"""The rows of each stream that can be read only once, for as long as the stream is alive."""


@dataclass(frozen=True)
class Field:
    """A stored column."""

    name: str
    type: pa.DataType
    """The type of its plain values."""
    kind: Kind
    extension: str = ""
    details: bytes = b""
    """The parameters of the extension type."""
    width: int = 0
    """The length of its vectors, if it holds any."""


class Pick(NamedTuple):
    """A column to deliver: a field, or one element of its vectors."""

    field: Field
    element: int | None
    wanted: Wanted


def plain_type(arrow_type: pa.DataType) -> pa.DataType:
    """The type of the values, however they are encoded."""
    types = pa.types
    if isinstance(arrow_type, pa.BaseExtensionType):
        return plain_type(arrow_type.storage_type)
    if types.is_dictionary(arrow_type) or types.is_run_end_encoded(arrow_type):
        return plain_type(arrow_type.value_type)
    if types.is_string_view(arrow_type):
        return pa.large_string()
    return pa.large_binary() if types.is_binary_view(arrow_type) else arrow_type


def kind_of_type(arrow_type: pa.DataType) -> Kind:
    is_ = pa.types
    if is_.is_timestamp(arrow_type) or is_.is_date(arrow_type):
        return "datetime"
    numbers = (is_.is_integer, is_.is_floating, is_.is_decimal, is_.is_boolean, is_.is_duration)
    return "numeric" if any(test(arrow_type) for test in numbers) else "categorical"


def field_of(field: pa.Field, samples: Iterable[pa.Array]) -> Field:
    """The meaning of a column. ``samples`` of its values are only read if it holds lists."""
    # An extension type that this process has not registered is left in the metadata.
    metadata, plain = field.metadata or {}, plain_type(field.type)
    extension = metadata.get(b"ARROW:extension:name", b"").decode()
    values = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    extension = getattr(values, "extension_name", extension)
    details = metadata.get(b"ARROW:extension:metadata", b"")
    if extension in _PANDAS_TYPES and isinstance(values, pa.ExtensionType):
        details = values.__arrow_ext_serialize__()
    if width := _width(plain, samples):
        return Field(field.name, plain, "numeric", width=width)
    coded = pa.types.is_dictionary(field.type) or extension not in ("", "arrow.bool8")
    kind = "categorical" if coded else kind_of_type(plain)
    return Field(field.name, plain, kind, extension, details)


def _width(plain: pa.DataType, samples: Iterable[pa.Array]) -> int:
    """The length that most lists of numbers have, or 0. Others are errors when they are read."""
    is_ = pa.types
    lists = (is_.is_list, is_.is_large_list, is_.is_list_view, is_.is_large_list_view)
    if not any(test(plain) for test in (is_.is_fixed_size_list, *lists)):
        return 0
    if kind_of_type(plain.value_type) != "numeric" or is_.is_duration(plain.value_type):
        return 0
    if is_.is_fixed_size_list(plain):
        return int(plain.list_size)
    for sample in islice(samples, 1):
        counts = np.bincount(from_arrow(_storage(sample).drop_null().value_lengths()), minlength=2)
        if 2 * counts[1:].max() > counts[1:].sum():
            return int(counts[1:].argmax()) + 1
    return 0


def _storage(column: ArrowColumn) -> pa.Array:
    """One array, without an extension type or runs."""
    if isinstance(column, pa.ChunkedArray):
        column = one_array(column)
    if isinstance(column, pa.RunEndEncodedArray):
        import pyarrow.compute as pc

        return pc.run_end_decode(column)
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _values(column: ArrowColumn, field: Field, wanted: Wanted) -> Values:
    column = _storage(column)
    if wanted == field.kind == "numeric" and isinstance(column, pa.NumericArray):
        return from_arrow(column)  # the usual case, which many small row groups repeat often
    if pa.types.is_null(column.type):
        column = pa.nulls(len(column), field.type)
    if field.extension == "arrow.uuid":
        texts = [each and str(uuid.UUID(bytes=each)) for each in column.to_pylist()]
        column = pa.array(texts, pa.string())
    elif field.extension in _PANDAS_TYPES:
        if pa.types.is_dictionary(column.type):
            column = _storage(column.dictionary).take(column.indices)
        column = _as_text(column, field)
    elif pa.types.is_dictionary(column.type):
        levels = column.dictionary.cast(field.type)
        if wanted == "raw" or levels.null_count:
            column = levels.take(column.indices)
    elif wanted == "raw" or column.type != plain_type(column.type):
        column = column.cast(field.type)
    if wanted == "categorical" and pa.types.is_integer(column.type) and column.null_count:
        column = column.dictionary_encode()  # floats would merge long codes
    return column if wanted == "raw" else from_arrow(column)


def _as_text(column: pa.Array, field: Field) -> pa.Array:
    """Periods or intervals as pandas writes them, which are their levels in a DataFrame too."""
    import pandas as pd

    details, present = json.loads(field.details), column.drop_null()
    if field.extension == "pandas.period":
        values = pd.PeriodIndex.from_ordinals(present.to_numpy(), freq=details["freq"])
    else:
        ends = (end.to_pandas() for end in present.flatten())
        values = pd.IntervalIndex.from_arrays(*ends, closed=details["closed"])
    codes, levels = values.factorize()
    texts = pa.array(map(str, levels), pa.string()).take(codes)
    return texts.take(_places(column))


def _places(column: pa.Array) -> pa.Array:
    """Each row's position among those that are not null."""
    present = column.is_valid().to_numpy(zero_copy_only=False)
    return pa.array(np.cumsum(present) - 1, mask=~present)


def _elements(column: ArrowColumn, field: Field, start: int) -> tuple[pa.Array, pa.Array]:
    """A column of vectors, and the numbers of those that are not null, end to end."""
    column = _storage(column)
    if pa.types.is_null(column.type):
        column = pa.nulls(len(column), field.type)
    lengths = from_arrow(column.value_lengths())
    if (wrong := np.flatnonzero((lengths != field.width) & ~np.isnan(lengths))).size:
        raise DataError(
            f"column {field.name!r} holds {lengths[wrong[0]]:,.0f} number(s) at row "
            f"{start + wrong[0]:,}, where other rows hold {field.width:,}; give lists of one "
            "length, with null for what is missing"
        )
    return column, column.flatten()


def matrix_of(column: ArrowColumn, field: Field, start: int = 0) -> np.ndarray:
    """(rows, width) numbers of a column of vectors. A null vector is a row of NaN."""
    column, elements = _elements(column, field, start)
    present = from_arrow(elements).reshape(-1, field.width)
    if not column.null_count:
        return present
    matrix = np.full((len(column), field.width), np.nan, np.result_type(present, np.float32))
    matrix[column.is_valid().to_numpy(zero_copy_only=False)] = present
    return matrix


def columns_of(
    picks: Sequence[Pick],
    batch: pa.RecordBatch | pa.Table | Mapping[str, ArrowColumn],
    start: int = 0,
) -> Columns:
    """The picked columns of a batch, or dict of arrays, that begins at row ``start``."""
    columns, vectors = [], {}
    for field, element, wanted in picks:
        if element is None:
            columns.append(_values(batch[field.name], field, wanted))
            continue
        if (key := (field.name, wanted == "raw")) not in vectors:
            read = _raw_elements if wanted == "raw" else lambda *given: matrix_of(*given).T
            vectors[key] = read(batch[field.name], field, start)
        columns.append(vectors[key][element])
    return columns


def _raw_elements(column: ArrowColumn, field: Field, start: int) -> list[pa.Array]:
    column, elements = _elements(column, field, start)
    elements = elements.cast(field.type.value_type)
    places = _places(column) if column.null_count else None
    order = np.arange(len(elements)).reshape(-1, field.width).T
    return [
        elements.take(each if places is None else pa.array(each).take(places)) for each in order
    ]


def stored_names(picks: Iterable[Pick]) -> list[str]:
    return list(dict.fromkeys(pick.field.name for pick in picks))


def row_bytes(picks: Iterable[Pick]) -> int:
    """About how much memory a row takes while it is read."""
    widths = {pick.field.name: pick.field.width or 1 for pick in picks}
    return 8 * max(1, sum(widths.values()))


def sample_of(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Array]:
    """The first of the one-column batches that holds a value, if any does."""
    columns = (batch.column(0) for batch in batches)
    return islice((column for column in columns if column.null_count < len(column)), 1)


def saved_index(schema: pa.Schema) -> set[str]:
    """The columns that hold the index of the DataFrame which was saved."""
    listed = (schema.pandas_metadata or {}).get("index_columns", [])
    return {name for name in schema.names if name in listed or _SAVED_INDEX.fullmatch(name)}


def describe(
    schema: pa.Schema,
    samples: Callable[[str], Iterator[pa.Array]],
    bind: Callable[[Mapping[str, Pick]], Grid],
    keys: Collection[str] = (),
    no_features: Collection[str] = (),
) -> Table:
    """The table of a schema. ``samples(name)`` gives a few values from each part of a column.

    ``keys`` are the columns that partition it, which are categories whatever their type.
    """
    own = [each for each in schema if not each.name.startswith("__null_dask_index")]
    labels = (int(n) if n.isdecimal() and n == str(int(n)) else n for n in (f.name for f in own))
    names, named = column_names(labels)
    found: list[tuple[str, Field, int | None]] = []
    vectors = {}
    for name, stored in zip(names, own, strict=True):
        field = field_of(stored, samples(stored.name))
        if field.width:
            vectors[name] = element_names(name, field.width)
            found += [(label, field, at) for at, label in enumerate(vectors[name])]
        else:
            field = replace(field, kind="categorical") if name in keys else field
            found.append((name, field, None))
    column_names(name for name, _, _ in found)
    fields = {name: field for name, field, _ in found}
    elements = {name: element for name, _, element in found}

    def bind_names(wanted: Mapping[str, Wanted]) -> Grid:
        for name in wanted:
            field = fields[name]
            if field.type.num_fields and not field.width and field.extension not in _PANDAS_TYPES:
                raise DataError(
                    f"column {name!r} holds {field.type}, which is neither single values nor "
                    "lists of numbers of one length; split it, or leave it out"
                )
        return bind({n: Pick(fields[n], elements[n], kind) for n, kind in wanted.items()})

    def vet(name: str) -> None:
        field = fields[name]
        declared = name in keys or pa.types.is_dictionary(schema.field(field.name).type)
        if hasattr(getattr(field.type, "value_type", None), "value_type"):  # lists of lists
            for sample in islice(samples(field.name), 1):
                refuse_unread_vectors(_storage(sample)[:_VETTED_ROWS].drop_null().to_pylist(), name)
        elif field.type in (pa.string(), pa.large_string()) and not declared:
            for sample in islice(samples(field.name), 1):
                refuse_stray_text(_storage(sample).cast(field.type).to_pandas(), name)

    def order(name: str) -> list[Any]:
        if not getattr(schema.field(fields[name].name).type, "ordered", False):
            return []
        parts = (each for each in samples(fields[name].name) if hasattr(each, "dictionary"))
        return [level for part in parts for level in _levels(part.dictionary)]

    passed_over = {*no_features, *saved_index(schema)}
    defaults = [
        name
        for name, field in fields.items()
        if field.kind == "numeric"
        and field.name not in passed_over
        and not pa.types.is_duration(field.type)
    ]
    numbered = frozenset(
        name
        for name, field in fields.items()
        if field.kind == "categorical"
        and field.extension not in _PANDAS_TYPES
        and kind_of_type(field.type) == "numeric"
    )
    kinds = {name: field.kind for name, field in fields.items()}
    return Table(
        kinds, bind_names, named, defaults, numbered=numbered, vet=vet, vectors=vectors, order=order
    )


def _levels(dictionary: pa.Array) -> list[Any]:
    field = field_of(pa.field("", dictionary.type), ())
    levels: pa.Array = _values(dictionary, field, "raw")
    return levels.drop_null().to_pylist()


def kinds_of(picks: Mapping[str, Pick]) -> dict[str, Wanted]:
    return {name: pick.field.kind for name, pick in picks.items()}


class _Slices:
    """An Arrow array, as a variable of one column."""

    def __init__(self, values: pa.Array) -> None:
        self.values = values

    def part(self, index: tuple[slice]) -> Callable[[], Columns]:
        return partial(list, [self.values[index[0]]])


def open_arrow(X: object, hints: Hints) -> Table:
    """A table, stream or array of any library that speaks Arrow. Results are plain arrays."""
    with Location(X).explained():
        rows = _in_memory(X)
    if isinstance(rows, pa.Table):
        return open_columns(rows)
    table = open_columns(pa.table([rows], ["0"]))
    if table.vectors:
        matrix = matrix_of(rows, field_of(pa.field("0", rows.type), [rows]))
        return open_stored(matrix, None, hints, in_memory=True)
    return replace(table, defaults=list(table.kinds))


def _in_memory(X: Any) -> pa.Table | pa.ChunkedArray:
    if isinstance(X, pa.RecordBatchReader):
        if X not in _DRAINED:
            _DRAINED[X] = X.read_all()
        return _DRAINED[X]
    if isinstance(X, pa.Table | pa.RecordBatch):
        return pa.table(X)
    rows = pa.chunked_array(X if hasattr(X, "__arrow_c_stream__") else [pa.array(X)])
    return pa.Table.from_struct_array(rows) if pa.types.is_struct(rows.type) else rows


def open_columns(rows: pa.Table) -> Table:
    """An Arrow table in memory."""

    def samples(name: str) -> Iterator[pa.Array]:
        return (chunk for chunk in rows[name].chunks if chunk.null_count < len(chunk))

    def bind(picks: Mapping[str, Pick]) -> Grid:
        columns, matrices = {}, {}
        single = {n: p for n, p in picks.items() if p.element is None or p.wanted == "raw"}
        with Location(rows).explained():
            values = dict(zip(single, columns_of(list(single.values()), rows), strict=True))
        for name, (field, element, wanted) in picks.items():
            if name in single:
                data = _Slices(values[name]) if wanted == "raw" else values[name]
                columns[name] = Column(name, field.kind, Variable(data))
                continue
            if field.name not in matrices:
                matrix = matrix_of(rows[field.name], field)
                matrices[field.name] = Variable(matrix, (0, None), width=field.width)
            columns[name] = Column(name, field.kind, matrices[field.name], element or 0)
        return Grid((rows.num_rows,), columns, True)

    return describe(rows.schema, samples, bind)


def open_query(X: Any) -> Table:
    """A Polars LazyFrame, or a dataset or scanner of Arrow's.

    It is evaluated once, in order, into a staged copy, so that every pass sees the same rows.
    """
    location, keys, polars = Location(X), [], is_a(X, "polars", "LazyFrame")
    with location.explained():
        if polars:
            schema = X.collect_schema().to_frame().to_arrow().schema
        else:
            schema = getattr(X, "projected_schema", None) or X.schema
        if is_a(getattr(X, "partitioning", None), "pyarrow.dataset", "HivePartitioning"):
            keys = X.partitioning.schema.names

    def batches(names: list[str], size: int) -> Iterator[pa.RecordBatch]:
        with location.explained():
            if polars:
                import polars as pl

                for frame in X.select(pl.selectors.by_name(names)).collect_batches(chunk_size=size):
                    yield from frame.to_arrow().to_batches()
            elif is_a(X, "pyarrow.dataset", "Scanner"):
                yield from (batch.select(names) for batch in X.to_batches())
            else:
                ahead = {"batch_readahead": 1, "fragment_readahead": 1, "use_threads": False}
                yield from X.to_batches(columns=names, batch_size=size, **ahead)

    def samples(name: str) -> Iterator[pa.Array]:
        yield from sample_of(batches([name], SAMPLE_ROWS))

    def bind(picks: Mapping[str, Pick]) -> Grid:
        chosen = list(picks.values())
        names = stored_names(chosen) or schema.names[:1]
        evaluate = partial(batches, names, PARTITION_BYTES // row_bytes(chosen) + 1)
        stream, order = evaluate(), None
        if polars and _UNORDERED.search(X.explain(optimized=False)):
            order = _Order()
            stream = map(order.add, stream)
        segments, scratch = spool(_convert(chosen, stream), location.shown)
        grid = grid_of(segments, kinds_of(picks), holds=scratch)
        if order is None:
            return grid
        return replace(grid, require_order=cache(partial(order.require_same, evaluate)))

    return describe(schema, samples, bind, keys)


class _Order:
    """A checksum of the rows of one evaluation of a Polars query, in their order."""

    def __init__(self) -> None:
        self.checksum = 0

    def add(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        import polars as pl

        # The last bits of a sum depend on the order in which threads add it up.
        rows = pl.DataFrame(batch).cast({pl.Float64: pl.Float32})
        self.checksum = zlib.crc32(rows.hash_rows().to_numpy().tobytes(), self.checksum)
        return batch

    def require_same(self, evaluate: Callable[[], Iterator[pa.RecordBatch]]) -> None:
        again = _Order()
        for batch in evaluate():
            again.add(batch)
        if again.checksum != self.checksum:
            raise DataError(
                "the LazyFrame gives its rows in another order each time, as after group_by, join "
                "or unique, so results and other inputs cannot be matched to them; end the query "
                "with a sort on distinct keys, give maintain_order, or collect it first"
            )


def _convert(
    picks: Sequence[Pick], batches: Iterable[pa.RecordBatch]
) -> Iterator[tuple[int, Columns]]:
    start = 0
    for batch in batches:
        yield batch.num_rows, columns_of(picks, batch, start)
        start += batch.num_rows
