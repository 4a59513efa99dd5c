"""Parquet files, and folders of them with or without key=value partitions."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from daskmix.core.errors import DataError
from daskmix.data.boxes import PARTITION_BYTES
from daskmix.data.formats.segments import Columns, from_arrow, grid_of, spool
from daskmix.data.location import File
from daskmix.data.naming import column_names
from daskmix.data.scratch import find_scratch
from daskmix.data.source import Kind
from daskmix.data.table import Grid, Table, Wanted

LARGEST_GROUP = 96 * 2**20
"""Row groups that decode to more bytes are streamed into a staged copy, to bound memory."""


@dataclass(frozen=True)
class _Reader:
    """Chosen columns of one file."""

    file: File
    constants: Mapping[str, Any]
    opening: str
    """Sets this opening's footer apart from that of an earlier file of the same name."""
    fields: Sequence[tuple[str, Any]] = ()
    """Each column's name and, if it is to be left in Arrow, its type."""

    def __hash__(self) -> int:
        return hash((self.file.path, self.opening))

    @contextmanager
    def opened(self, **options: Any) -> Iterator[Any]:
        with self.file.explained(), self.file.open_binary() as stream:
            yield pq.ParquetFile(stream, page_checksum_verification=True, **options)

    def group(self, number: int) -> Columns:
        footer = _footer(replace(self, fields=()))
        with self.opened(metadata=footer, pre_buffer=not self.file.location.is_local) as parquet:
            return self._columns(parquet.read_row_group(number, self._stored, use_threads=False))

    def batches(self) -> Iterator[tuple[int, Columns]]:
        size = max(256, PARTITION_BYTES // (8 * max(1, len(self.fields))) + 1)
        with self.opened(buffer_size=2**16, pre_buffer=False) as parquet:
            for number in range(parquet.num_row_groups):
                for batch in parquet.iter_batches(size, [number], self._stored):
                    yield batch.num_rows, self._columns(batch)

    @property
    def _stored(self) -> list[str]:
        return [name for name, _ in self.fields if name not in self.constants]

    def _columns(self, table: Any) -> Columns:
        columns = []
        for name, raw in self.fields:
            if name in self.constants:
                column = pa.repeat(self.constants[name], table.num_rows)
            else:
                column = table[name]
            if isinstance(column, pa.ChunkedArray):
                column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            columns.append(from_arrow(column) if raw is None else column.cast(raw))
        return columns


@lru_cache(maxsize=4)
def _footer(reader: _Reader) -> Any:
    with reader.opened() as parquet:
        return parquet.metadata


def open_parquet(files: Sequence[File]) -> Table:
    opening = secrets.token_hex(8)
    readers = [_Reader(*pair, opening) for pair in zip(files, _partition_keys(files), strict=True)]
    schemas, groups = [], []
    for at, reader in enumerate(readers):
        with reader.opened() as parquet:
            schemas.append(parquet.schema_arrow)
            footer = parquet.metadata
            groups.append([footer.row_group(n).num_rows for n in range(footer.num_row_groups)])
        keys = {k: v for k, v in reader.constants.items() if k not in schemas[at].names}
        readers[at] = replace(reader, constants=keys)
    types = _types(schemas, readers)
    names, named = column_names(int(n) if n.isdigit() and n == str(int(n)) else n for n in types)
    stored = dict(zip(names, types, strict=True))
    kinds = {name: _kind(types[stored[name]]) for name in names}

    def bind(wanted: Mapping[str, Wanted]) -> Grid:
        fields = [
            (stored[name], _plain(types[stored[name]]) if kind == "raw" else None)
            for name, kind in wanted.items()
        ]
        for reader, schema in zip(readers, schemas, strict=True):
            present = {*schema.names, *reader.constants}
            for name, _ in fields:
                if name not in present:
                    raise DataError(f"{reader.file.shown} lacks the column {name!r} of other files")
                if pa.types.is_nested(types[name]):
                    raise DataError(
                        f"column {name!r} holds {types[name]}; split it, or leave it out"
                    )
        chosen = [replace(reader, fields=fields) for reader in readers]
        delivered = {name: kinds[name] for name in wanted}
        row_bytes = 8 * len(fields)
        largest = row_bytes * max((rows for lengths in groups for rows in lengths), default=0)
        if largest > LARGEST_GROUP and (scratch := find_scratch(row_bytes * sum(map(sum, groups)))):
            batches = (batch for reader in chosen for batch in reader.batches())
            return grid_of(spool(batches, files[0].shown, scratch)[0], delivered, holds=scratch)
        segments = [
            (rows, partial(reader.group, number))
            for reader, lengths in zip(chosen, groups, strict=True)
            for number, rows in enumerate(lengths)
        ]
        return grid_of(segments, delivered, slow=True)

    def vet(name: str) -> None:
        from daskmix.data.formats.frames import refuse_stray_text

        if types[stored[name]] in (pa.string(), pa.large_string()):
            reader = replace(readers[0], fields=[(stored[name], pa.string())])
            if stored[name] in schemas[0].names and (first := next(reader.batches(), None)):
                refuse_stray_text(first[1][0].to_pandas(), name)

    index = (schemas[0].pandas_metadata or {}).get("index_columns", [])
    defaults = [
        name
        for name, kind in kinds.items()
        if kind == "numeric"
        and stored[name] not in index
        and not pa.types.is_duration(types[stored[name]])
    ]
    numbered = frozenset(
        name
        for name, kind in kinds.items()
        if kind == "categorical" and _kind(_plain(types[stored[name]])) == "numeric"
    )
    return Table(kinds, bind, named, defaults, numbered=numbered, vet=vet)


def _types(schemas: Sequence[Any], readers: Sequence[_Reader]) -> dict[str, Any]:
    """A type for each column that suits all the files."""
    for schema in schemas:
        column_names(schema.names)
    plain = [pa.schema([(f.name, _plain(f.type)) for f in schema]) for schema in schemas]
    with readers[0].file.explained("the columns differ in type among the files beside"):
        unified = pa.unify_schemas(plain, promote_options="permissive")
    types = {f.name: f.type for f in unified if not f.name.startswith("__null_dask_index")}
    types |= {f.name: f.type for f in schemas[0] if pa.types.is_dictionary(f.type)}
    for reader in readers:
        types |= {k: pa.dictionary(pa.int32(), v.type) for k, v in reader.constants.items()}
    return types


def _plain(arrow_type: Any) -> Any:
    return arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type


def _kind(arrow_type: Any) -> Kind:
    is_ = pa.types
    if is_.is_timestamp(arrow_type) or is_.is_date(arrow_type):
        return "datetime"
    numbers = (is_.is_integer, is_.is_floating, is_.is_decimal, is_.is_boolean, is_.is_duration)
    return "numeric" if any(test(arrow_type) for test in numbers) else "categorical"


def _partition_keys(files: Sequence[File]) -> list[dict[str, Any]]:
    """For each file, the columns that its folders' key=value names stand for."""
    found = [
        {
            unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, mark, value in (folder.partition("=") for folder in file.folders)
            if mark
        }
        for file in files
    ]
    keys: list[dict[str, Any]] = [{} for _ in files]
    for name in dict.fromkeys(name for each in found for name in each):
        texts = [each.get(name) for each in found]
        whole = all(t is None or (t.isdecimal() and t == str(int(t))) for t in texts)
        values = pa.array(texts, pa.string()).cast(pa.int64() if whole else pa.string())
        for each, value in zip(keys, values, strict=True):
            each[name] = value
    return keys
