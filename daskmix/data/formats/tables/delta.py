"""Delta tables, whose log says which Parquet files make the current version."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.dataset as ds

from daskmix.core.errors import DataError, NoRows
from daskmix.data.files.listing import DELTA_LOG, Listing
from daskmix.data.files.location import File, Location, require
from daskmix.data.files.staging import require_scratch
from daskmix.data.formats.tables.parquet import open_parquet
from daskmix.data.schema.names import quote
from daskmix.data.schema.table import Hints, Table


def open_delta(listing: Listing, root: str, location: Location, hints: Hints) -> Table:
    """The rows of the current version that lie under the location, in deltalake's order."""
    table = File(listing.system, root, location)
    with table.explained("cannot read the Delta table"):
        dataset, partitions = _current_version(table)
    current = {posixpath.join(root, each.path): each for each in dataset.get_fragments()}
    if stale := [path for path in listing.named if path not in current]:
        raise DataError(
            f"{File(listing.system, stale[0], location).shown} lies in the Delta table "
            f"{table.shown}, but is no part of its current version; give the table's folder, or "
            "copy the file elsewhere to read it alone"
        )
    # A file that the log names and the folder lacks must be an error, and not be passed over.
    listed = {file.path for file in listing.files}
    folders = tuple(f"{folder}/" for folder in listing.folders)
    whole = f"{root}/".startswith(folders)
    paths = listing.named if len(listing.named) == len(listed) else None
    paths = paths or [p for p in current if whole or p in listed or p.startswith(folders)]
    if not paths:
        raise NoRows(f"{location.shown} holds no rows of the Delta table's current version")
    keys = [
        {
            name: pa.scalar(value, dataset.schema.field(name).type)
            for name, value in ds.get_partition_keys(current[path].partition_expression).items()
            if name in partitions
        }
        for path in paths
    ]
    files = [File(listing.system, path, location) for path in paths]
    return open_parquet(files, hints, (dataset.schema, keys))


def _current_version(table: File) -> tuple[ds.FileSystemDataset, list[str]]:
    """The files and schema of the current version, and its partition columns."""
    deltalake = require("deltalake", "delta", "Delta tables")
    with _local_log(table) as folder:
        delta = deltalake.DeltaTable(folder)
        try:
            return delta.to_pyarrow_dataset(), delta.metadata().partition_columns
        except deltalake.exceptions.DeltaProtocolError:
            features = delta.protocol().reader_features or ["columnMapping"]
            raise DataError(
                f"the Delta table {table.shown} uses {quote(sorted(features))}, so its files "
                "cannot be read as they are; pass polars.scan_delta(path), or export it as Parquet"
            ) from None


@contextmanager
def _local_log(table: File) -> Iterator[str]:
    """A local folder with the table's log. A copy lets fsspec alone deal with the credentials."""
    if table.location.is_local:
        yield table.path
        return
    scratch = require_scratch(table.shown)
    try:
        log = f"{table.path}/{DELTA_LOG}"
        paths = [path for path in table.system.find(log) if not path.endswith("/")]
        copies = [str(scratch.path / posixpath.relpath(path, table.path)) for path in paths]
        table.system.get(paths, copies)
        yield str(scratch.path)
    finally:
        scratch.close()
