"""Noticing that a file is no longer the one that was opened.

A stamp is taken before anything is read of a file, and is checked after each read. So whatever a
read returns comes from the version that was opened.
"""

import math
import os
import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from daskmix.core.arrays import Data
from daskmix.core.errors import DataError
from daskmix.data.files.location import File, Location
from daskmix.data.scheduler import prefetch
from daskmix.data.schema.columns import is_a
from daskmix.data.schema.table import Grid, Table, Wanted

if TYPE_CHECKING:
    import h5py
    import xarray as xr

T = TypeVar("T")

_VERSION_FIELDS = frozenset(
    {"size", "etag", "generation", "lastmodified", "last-modified", "last_modified", "mtime"}
    | {"modify", "created", "content-md5", "digest"}
)
"""What the file systems of fsspec call the details that change with a file's contents."""
_FRACTION_OF_TIME = 0.01
"""How much of a fit may go to checks between passes. Many remote files take long to check."""


class _Status(NamedTuple):
    """The version of a local file."""

    size: int
    modified: int
    host: str
    inode: int
    touched: int
    access: tuple[int, ...]

    def matches(self, other: "_Status") -> bool:
        if (self.size, self.modified) != (other.size, other.modified):
            return False
        if self.host != other.host:  # Each node may have its own copy.
            return True
        # A writer can put the modification time back, but not the time of the last status change.
        # That also moves with the permissions and links, which leave the contents alone.
        untouched = self.touched == other.touched or self.access != other.access
        return self.inode == other.inode and untouched


def _version(file: File | str) -> _Status | dict[str, str] | None:
    """The current version of a local or remote file, or None if there is no such file."""
    try:
        if isinstance(file, str):
            found = os.stat(file)  # noqa: PTH116 (making a Path costs more than the call)
            access = found.st_mode, found.st_uid, found.st_gid, found.st_nlink
            times = found.st_mtime_ns, platform.node(), found.st_ino, found.st_ctime_ns
            return _Status(found.st_size, *times, access)
        file.system.invalidate_cache(file.path)
        details = file.system.info(file.path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return remote_version(details)


def remote_version(details: Mapping[str, object]) -> dict[str, str]:
    """The details that identify a version. An ETag is enough, and listings also have it."""
    found = {
        name.lower(): str(details[name]) for name in details if name.lower() in _VERSION_FIELDS
    }
    return {"etag": found["etag"]} if details.get("ETag") else found


@dataclass(frozen=True, slots=True)
class Stamp:
    """A file, or the path of a local one, and the version of it that was opened."""

    file: File | str
    version: object

    def check(self) -> None:
        """Raise if the file has been changed, replaced or deleted."""
        if isinstance(self.file, str):
            with suppress(OSError):  # the usual case, which may come up for every chunk
                if _version(self.file) == self.version:
                    return
        location = Location(self.file) if isinstance(self.file, str) else self.file.location
        with location.explained():
            now, then = _version(self.file), self.version
        if now == then or (
            isinstance(now, _Status) and isinstance(then, _Status) and now.matches(then)
        ):
            return
        what = f"has {'been deleted or moved' if now is None else 'changed'} since it was opened"
        remedy = "let its writer finish, or work on a copy, and then fit or predict again"
        if isinstance(then, _Status) and then.host != platform.node():
            what += f", or is another file on {platform.node()}"
            remedy += ". Copies on several nodes must keep their times, as with rsync -a"
        raise DataError(f"{location.shown} {what}; {remedy}")


def stamp(file: File | str) -> Stamp:
    """The stamp of a file as it is now. A string is an absolute local path."""
    if isinstance(file, str):
        return Stamp(file, _version(file))
    with file.explained():
        return stamp(file.path) if file.location.is_local else Stamp(file, _version(file))


def stamps_of(files: Sequence[File]) -> tuple[Stamp, ...]:
    if all(file.location.is_local for file in files[:1]):
        return tuple(map(stamp, files))
    return tuple(result() for _, result in prefetch(stamp, files))


def require_unchanged(stamps: Sequence[Stamp]) -> None:
    if len(stamps) < 2 or all(isinstance(each.file, str) for each in stamps):
        for each in stamps:
            each.check()
    else:
        for _, result in prefetch(lambda each: each.check(), stamps):
            result()


@contextmanager
def guard_reads(stamps: Sequence[Stamp]) -> Iterator[None]:
    """Check the files once the body has read them. A change also explains the body's error."""
    try:
        yield
    except Exception:
        require_unchanged(stamps)
        raise
    require_unchanged(stamps)


class FileWatch:
    """Checks files between the passes of a fit, which may be served from memory."""

    def __init__(self, stamps: Sequence[Stamp]) -> None:
        self._stamps, self._due = stamps, 0.0

    def check(self) -> None:
        began = time.monotonic()
        require_unchanged(self._stamps)
        self._due = began + (time.monotonic() - began) / _FRACTION_OF_TIME

    def check_if_due(self) -> None:
        if self._stamps and time.monotonic() >= self._due:
            self.check()


@dataclass(frozen=True, slots=True)
class GuardedRead(Generic[T]):
    """A read that fails if one of the files behind it has changed."""

    read: Callable[..., T]
    stamps: Sequence[Stamp]

    def __call__(self, *arguments: object) -> T:
        with guard_reads(self.stamps):
            return self.read(*arguments)


def partition_stamps(stamps: Sequence[Stamp], number: int, count: int) -> Sequence[Stamp]:
    """The stamps that one of ``count`` partitions checks, so that each is checked about once."""
    return stamps[len(stamps) * number // count : math.ceil(len(stamps) * (number + 1) / count)]


def guard_bind(table: Table, stamps: tuple[Stamp, ...]) -> Table:
    """Check the files only around ``bind``, for a table that then holds a copy of them."""
    return replace(table, bind=GuardedRead(table.bind, stamps))


def watch_table(table: Table, stamps: tuple[Stamp, ...]) -> Table:
    """Check a few files around every read of a table."""

    def bind(wanted: Mapping[str, Wanted]) -> Grid:
        with guard_reads(stamps):
            grid = table.bind(wanted)
        variables = {column.variable for column in grid.columns.values()}
        marked = {
            each: each if _is_loaded(each.data) else replace(each, stamps=(*each.stamps, *stamps))
            for each in variables
        }
        columns = {n: replace(c, variable=marked[c.variable]) for n, c in grid.columns.items()}
        return replace(grid, columns=columns)

    return replace(table, bind=bind, stamps=stamps) if stamps else table


def _is_loaded(data: object) -> bool:
    return isinstance(data, np.ndarray) and _mapped_path(data) is None


def _mapped_path(array: np.ndarray) -> str | None:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array.filename if isinstance(array, np.memmap) else None


def _flushed_path(dataset: "h5py.Dataset") -> str:
    """Earlier writes to an open HDF5 file must not reach the disk after its stamp."""
    if dataset.file.mode != "r":
        dataset.file.flush()
    return str(dataset.file.filename)


def _was_computed(array: "xr.DataArray | xr.Variable") -> bool:
    """Whether a chunked DataArray no longer reads the file that its encoding still names."""
    graph: Any = array.__dask_graph__()
    return graph is not None and not any("open_dataset-" in str(name) for name in graph.layers)


def stamps_behind(X: Data) -> tuple[Stamp, ...]:
    """Stamp the local files behind a memory map, an xarray object or (Dask-wrapped) h5py data."""
    paths: list[object] = []
    if isinstance(X, np.ndarray):
        if (mapped := _mapped_path(X)) is None:
            return ()
        paths = [mapped]
    elif is_a(X, "h5py", "Dataset"):
        paths = [_flushed_path(X)]
    elif is_a(X, "dask.array", "Array"):
        layers = X.dask.layers
        leaves = (layers[name][name] for name in layers if name.startswith("original-"))
        paths = [_flushed_path(each) for each in leaves if is_a(each, "h5py", "Dataset")]
    elif is_a(X, "xarray", "DataArray", "Dataset"):
        arrays = [X.variables[n] for n in X.data_vars] if is_a(X, "xarray", "Dataset") else [X]
        sourced = [each for each in arrays if "source" in each.encoding]
        paths = [each.encoding["source"] for each in sourced if not _was_computed(each)]
    found = []
    for path in dict.fromkeys(each for each in paths if isinstance(each, str | os.PathLike)):
        with suppress(OSError):
            if Path(path).is_file():
                found.append(stamp(str(Path(path).absolute())))
    return tuple(found)
