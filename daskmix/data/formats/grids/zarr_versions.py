"""Which version of a Zarr array was opened: a stamp for its metadata and for each stored chunk."""

import itertools
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import getitem
from pathlib import Path
from typing import Any, TypeGuard

import zarr
from fsspec import AbstractFileSystem
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from daskmix.data.files.changes import GuardedRead, Stamp, remote_version, stamp, stamps_of
from daskmix.data.files.location import File, Location
from daskmix.data.formats.grids.arrays import Reader
from daskmix.data.schema.table import Box

Place = tuple[int, ...]
_PAGE = 1000
"""How many files an object store lists for one request."""


def inner_store(store: Store) -> Any:
    return inner_store(store.inner) if isinstance(store, ListedStore) else store


class ListedStore(WrapperStore[Store]):
    """A store in which a group's members are known, so that the server need not list them."""

    def __init__(self, store: Store, names: Sequence[str] = ()) -> None:
        super().__init__(store)
        self.inner, self.names = store, names

    @property
    def supports_listing(self) -> bool:
        return True

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in self.names:
            yield name


def is_web(store: Store) -> TypeGuard[FsspecStore]:
    return isinstance(store, FsspecStore) and "http" in store.fs.protocol


def blocking_system(store: FsspecStore) -> AbstractFileSystem:
    """A store's file system for plain calls. Its own belongs to Zarr's event loop."""
    return getattr(store.fs, "sync_fs", None) or type(store.fs)(
        *store.fs.storage_args, **{**store.fs.storage_options, "asynchronous": False}
    )


def folder_of(node: Any) -> str:
    return f"{inner_store(node.store).path.rstrip('/')}/{node.path}".rstrip("/")


class Versions:
    """The stamps of the chunks that ``reads`` need, or of all. A store in memory has none."""

    def __init__(self, array: zarr.Array, location: Location, reads: Sequence[Box] | None) -> None:
        self.shape, self.steps = array.shape, array.shards or array.chunks
        needed = map(self._places, [()] if reads is None else reads)
        self.places = list(dict.fromkeys(itertools.chain.from_iterable(needed)))
        keys = ["zarr.json" if array.metadata.zarr_format == 3 else ".zarray"]
        keys += map(array.metadata.encode_chunk_key, self.places)
        each, self.stamps = _stamps(array, keys, location)
        self.metadata, self.chunks = each[:1], dict(zip(self.places, each[1:], strict=False))

    def within(self, index: Box) -> list[Stamp]:
        """The stamps on which a read of ``array[index]`` depends."""
        return [*self.metadata, *filter(None, map(self.chunks.get, self._places(index)))]

    def _places(self, index: Sequence[Any]) -> Iterator[Place]:
        """Where the chunks or shards that a read needs lie in the array's grid of them."""
        sides = [side for side in index if side is not None]
        spans = []
        for side, size, step in itertools.zip_longest(sides, self.shape, self.steps):
            cells = range(size)[side] if isinstance(side, slice | int) else range(size)
            ends = sorted([cells] * 2 if isinstance(cells, int) else [*cells[:1], *cells[-1:]])
            spans.append(range(ends[0] // step, ends[1] // step + 1) if ends else range(0))
        return itertools.product(*spans)


class _Listing(Stamp):
    """The versions of all the files in a remote folder, which one request gives by the thousand."""

    def check(self) -> None:
        assert isinstance(self.file, File) and isinstance(self.version, dict)
        now = _list_versions(self.file)
        for path, version in self.version.items():
            if now.get(path) != version:
                Stamp(replace(self.file, path=path), version).check()


def _list_versions(folder: File) -> dict[str, dict[str, str]]:
    with folder.explained():
        folder.system.invalidate_cache(folder.path)
        found = folder.system.find(folder.path, detail=True)
    return {path: remote_version(details) for path, details in found.items()}


def _stamps(
    array: zarr.Array, keys: Sequence[str], location: Location
) -> tuple[tuple[Stamp, ...], tuple[Stamp, ...]]:
    """A stamp for each key, and the stamps that check them all most quickly."""
    store = inner_store(array.store)
    if isinstance(store, LocalStore):
        root = Path(store.root, array.path).absolute()
        each = tuple(stamp(f"{root}/{key}") for key in keys)
        return each, each
    if not isinstance(store, FsspecStore):
        return (), ()
    system, folder = blocking_system(store), folder_of(array)
    url = "file" not in system.protocol and system.unstrip_protocol(folder)
    within = Location(url or folder, storage_options=location.storage_options)
    files = [File(system, f"{folder}/{key}", within) for key in keys]
    whole = File(system, folder, within)
    listed = {} if is_web(store) or array.nchunks > _PAGE * len(keys) else _list_versions(whole)
    if "etag" not in listed.get(files[0].path, ()):
        each = stamps_of(files)
        return each, each
    versions = {file.path: listed.get(file.path) for file in files}
    return tuple(Stamp(file, versions[file.path]) for file in files), (_Listing(whole, versions),)


class WatchedReader:
    """A reader of a Zarr array that fails if what it reads has changed since it was opened."""

    def __init__(self, reader: Reader, versions: Versions) -> None:
        self.reader, self.versions, self.stamps = reader, versions, versions.stamps
        self.shape, self.dtype = reader.shape, reader.dtype
        self.masked = getattr(reader, "masked", False)
        if hasattr(reader, "levels"):
            self.levels = reader.levels

    def part(self, index: Box) -> GuardedRead[Any]:
        whole = self.shape == self.versions.shape
        stamps = self.versions.within(index) if whole else self.versions.metadata
        return GuardedRead(partial(getitem, self.reader, index), stamps)

    def __getitem__(self, index: Box) -> Any:
        return self.part(index)()
