"""Parquet files, and folders of them with or without key=value partitions."""

import itertools
import posixpath
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from daskmix.core.errors import DataError
from daskmix.data.files.changes import GuardedRead, guard_reads, stamps_of
from daskmix.data.files.listing import subfolders
from daskmix.data.files.location import File
from daskmix.data.files.staging import find_scratch
from daskmix.data.formats.tables import arrow
from daskmix.data.formats.tables.arrow import Pick
from daskmix.data.formats.tables.segments import Columns, grid_of, spool
from daskmix.data.schema.boxes import PARTITION_BYTES
from daskmix.data.schema.names import column_names
from daskmix.data.schema.table import Grid, Hints, Table

LARGEST_GROUP = 96 * 2**20
"""Row groups that decode to more bytes are streamed into a staged copy, to bound memory."""

Keys = Mapping[str, pa.Scalar]
"""The value that each partition column has throughout a file."""


@dataclass(frozen=True)
class _Reader:
    """Chosen columns of one file."""

    file: File
    opening: str
    """Sets this opening's footer apart from that of an earlier file of the same name."""
    constants: Keys
    picks: Sequence[Pick] = ()

    def __hash__(self) -> int:
        return hash((self.file.path, self.opening))

    @contextmanager
    def open(self, **options: Any) -> Iterator[pq.ParquetFile]:
        with self.file.explained(), self.file.open_binary() as stream:
            yield pq.ParquetFile(stream, page_checksum_verification=True, **options)

    def group(self, number: int, start: int) -> Columns:
        footer = _footer(_Reader(self.file, self.opening, {}))
        with self.open(metadata=footer, pre_buffer=not self.file.location.is_local) as parquet:
            rows = parquet.read_row_group(number, self._stored_names, use_threads=False)
            return self._columns(rows, start)

    def batches(self, names: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        with self.open(buffer_size=2**16, pre_buffer=False) as parquet:
            for number in range(parquet.num_row_groups):
                yield from parquet.iter_batches(size, [number], names)

    def stream(self, start: int) -> Iterator[tuple[int, Columns]]:
        size = max(256, PARTITION_BYTES // arrow.row_bytes(self.picks) + 1)
        with self.file.explained():
            for batch in self.batches(self._stored_names, size):
                yield batch.num_rows, self._columns(batch, start)
                start += batch.num_rows

    @property
    def _stored_names(self) -> list[str]:
        return [name for name in arrow.stored_names(self.picks) if name not in self.constants]

    def _columns(self, rows: pa.Table | pa.RecordBatch, start: int) -> Columns:
        arrays = {
            name: pa.repeat(self.constants[name], rows.num_rows)
            if name in self.constants
            else rows[name]
            for name in arrow.stored_names(self.picks)
        }
        return arrow.columns_of(self.picks, arrays, start)


@lru_cache(maxsize=4)
def _footer(reader: _Reader) -> pq.FileMetaData:
    with reader.open() as parquet:
        return parquet.metadata


def open_parquet(
    files: Sequence[File], hints: Hints, declared: tuple[pa.Schema, Sequence[Keys]] | None = None
) -> Table:
    """The table of these files. A Delta table has ``declared`` their schema and their keys."""
    stamps, opening = stamps_of(files), secrets.token_hex(8)
    readers = [_Reader(file, opening, {}) for file in files]
    schemas, groups = [], []
    for reader, stamp in zip(readers, stamps, strict=True):
        with guard_reads([stamp]), reader.open() as parquet:
            schemas.append(parquet.schema_arrow)
            footer = parquet.metadata
            groups.append([footer.row_group(n).num_rows for n in range(footer.num_row_groups)])
    stored = [set(own.names) for own in schemas]
    for own, distinct in zip(schemas, stored, strict=True):
        if len(distinct) < len(own):
            column_names(own.names)  # which says what name is there twice
    clashes: dict[str, str] = {}
    no_features: set[str] = set()
    folder_keys: list[str] = []
    spellings: dict[str, pa.Array] = {}
    if declared:
        schema, keys = declared
    else:
        schema, clashes = _unify(schemas, files)
        keys, spellings = _partition_keys(files, hints, ignored=set.intersection(*stored))
        keys = [
            {k: v for k, v in a.items() if k not in b} for a, b in zip(keys, stored, strict=True)
        ]
        types = {name: value.type for each in keys for name, value in each.items()}
        folder_keys = [name for name in types if name not in schema.names]
        spellings = {name: spellings[name] for name in folder_keys if name in spellings}
        schema = pa.schema([*schema, *((name, types[name]) for name in folder_keys)])
        # As for pyarrow.dataset, the first file says which columns the table has by default.
        no_features = set(schema.names) - next(filter(None, stored), set())
        no_features.update(*map(arrow.saved_index, schemas))

    def samples(name: str) -> Iterator[pa.Array]:
        for reader, own in zip(readers, stored, strict=True):
            if name in own:
                yield from arrow.sample_of(reader.batches([name], arrow.SAMPLE_ROWS))

    def bind(picks: Mapping[str, Pick]) -> Grid:
        # A model asks for the levels that it fitted as numbers to be "numeric".
        spelled = {
            name: pick._replace(field=replace(pick.field, type=pa.string()))
            for name, pick in picks.items()
            if name in spellings
            and (pick.wanted == "raw" or (pick.wanted == "categorical" and name in hints.fitted))
        }
        picks = {**picks, **spelled}
        constants = [
            {**own, **{name: spellings[name][at] for name in spelled}}
            for at, own in enumerate(keys)
        ]
        chosen, names = list(picks.values()), arrow.stored_names(picks.values())
        if clash := next(filter(None, map(clashes.get, names)), None):
            raise DataError(clash)
        asked, bound = hints.names, []
        required = [
            pick.field.name
            for name, pick in picks.items()
            if not (declared or pick.wanted == "raw" or {name, pick.field.name} & asked)
        ]
        for reader, own, known, lengths in zip(readers, stored, constants, groups, strict=True):
            absent = {name: pa.scalar(None) for name in names if name not in own}
            lacking = [name for name in required if name in absent and name not in known]
            if lacking and sum(lengths):
                raise DataError(
                    f"{reader.file.shown} lacks the column {lacking[0]!r} of other files; name the "
                    "columns with features=, and those that a file lacks are missing in its rows"
                )
            bound.append(replace(reader, constants=absent | known, picks=chosen))
        starts = list(itertools.accumulate(map(sum, groups), initial=0))
        size = arrow.row_bytes(chosen)
        largest = size * max((rows for lengths in groups for rows in lengths), default=0)
        if largest > LARGEST_GROUP and (scratch := find_scratch(size * starts[-1])):
            batches = itertools.chain.from_iterable(map(_Reader.stream, bound, starts))
            with guard_reads(stamps):
                staged, _ = spool(batches, files[0].shown, scratch)
            return grid_of(staged, arrow.kinds_of(picks), holds=scratch)
        segments = [
            (rows, GuardedRead(partial(reader.group, number, start), (stamp,)))
            for reader, stamp, lengths, first in zip(bound, stamps, groups, starts, strict=False)
            for number, (rows, start) in enumerate(
                zip(lengths, itertools.accumulate(lengths, initial=first), strict=False)
            )
        ]
        return grid_of(segments, arrow.kinds_of(picks), slow=True)

    table = arrow.describe(schema, samples, bind, folder_keys, no_features)
    return replace(table, stamps=stamps, padded=frozenset(spellings))


def _unify(schemas: Sequence[pa.Schema], files: Sequence[File]) -> tuple[pa.Schema, dict[str, str]]:
    """A field for each column that suits all the files, and an error for each that has none."""
    versions: dict[str, dict[pa.Field, File]] = {}
    for at, (schema, file) in enumerate(zip(schemas, files, strict=True)):
        if not at or not schema.equals(schemas[at - 1]):
            for field in schema:
                versions.setdefault(field.name, {}).setdefault(field, file)
    fields, clashes = [], {}
    for name, found in versions.items():
        typed = [field for field in found if not pa.types.is_null(field.type)] or list(found)
        first = typed[0]
        plain = arrow.plain_type(first.type)
        for other in typed[1:]:
            try:
                pair = [pa.schema({name: each}) for each in (plain, arrow.plain_type(other.type))]
                plain = pa.unify_schemas(pair, promote_options="permissive").types[0]
            except (pa.ArrowInvalid, pa.ArrowTypeError):
                clashes[name] = (
                    f"column {name!r} holds {first.type} in {found[first].shown}, but {other.type} "
                    f"in {found[other].shown}; give it one type, or leave it out with features="
                )
                # Numbers in any file make it a default feature, so that the fault is not missed.
                if arrow.kind_of_type(other.type) == "numeric":
                    first, plain = other, other.type
        if pa.types.is_dictionary(first.type):
            first = first.with_type(pa.dictionary(pa.int32(), plain, first.type.ordered))
        elif plain != arrow.plain_type(first.type):
            first = first.with_type(plain)
        fields.append(first)
    return pa.schema(fields), clashes


def _partition_keys(
    files: Sequence[File], hints: Hints, ignored: set[str]
) -> tuple[list[Keys], dict[str, pa.Array]]:
    """For each file, the columns that its key=value folders stand for, as Arrow decodes them.

    Also each file's text for the keys whose numbers do not print as written, such as ``007``.
    Folders above the location count only when asked for, since they may belong to no table.
    """
    folders = {file.path: _key_folders(file, hints.names, ignored) for file in files}
    names = list(dict.fromkeys(name for own in folders.values() for name in own))
    keys: list[dict[str, pa.Scalar]] = [{} for _ in files]
    spellings = {}
    for name in names:
        own = [folders[file.path].get(name) for file in files]
        with files[0].explained():
            values = _key_values(name, own)
            with suppress(pa.ArrowInvalid):  # Arrow's rule: 32-bit integers if all are, else text
                numbers = values.cast(pa.int32())
                texts = _key_values(name, [*own, *_siblings(files[0], own)])
                if not texts.cast(pa.int32()).cast(pa.string()).equals(texts):
                    spellings[name] = values
                values = numbers
        for each, value in zip(keys, values, strict=True):
            each[name] = value
    return list(keys), spellings


def _key_values(name: str, folders: Sequence[str | None]) -> pa.Array:
    import pyarrow.dataset as ds  # which imports pandas, and so is slow

    hive = ds.HivePartitioning(pa.schema({name: pa.string()}))
    parsed = {
        folder: ds.get_partition_keys(hive.parse(f"/{posixpath.basename(folder)}/file")).get(name)
        for folder in filter(None, set(folders))
    }
    return pa.array([parsed.get(folder or "") for folder in folders], pa.string())


def _key_folders(file: File, asked: set[str], ignored: set[str]) -> dict[str, str]:
    """The path of the folder that gives each of a file's keys."""
    parts = file.name.split("/")[:-1]
    found: dict[str, str] = {}
    for at in reversed(range(len(parts))):
        key, mark, _ = parts[at].partition("=")
        below = at >= len(parts) - len(file.folders)
        if not (mark or below):
            break
        if mark and (name := unquote(key)) not in ignored and (below or name in asked):
            found.setdefault(name, "/".join(parts[: at + 1]))
    return dict(reversed(found.items()))


def _siblings(file: File, folders: Sequence[str | None]) -> set[str]:
    """The folders of the same key in the whole table: its type must not depend on the part read."""
    routes, found = set(), set()
    for folder in filter(None, () if file.location.is_web else set(folders)):
        keys: tuple[str, ...] = ()
        while "=" in (name := posixpath.basename(folder)):
            folder, keys = posixpath.dirname(folder), (f"{name.partition('=')[0]}=", *keys)
        routes.add((folder, keys))
    for root, keys in routes:
        level = [root]
        for key in keys:
            level = [each for above in level for each in subfolders(file.system, above, key)]
        found.update(level)
    return found
