"""Zarr arrays, plain groups and groups written by xarray."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import unquote

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, MemoryStore

from daskmix.core.errors import DataError
from daskmix.data.block import Coded, Level
from daskmix.data.files.location import Location
from daskmix.data.files.store_marks import read_mark
from daskmix.data.formats.grids.arrays import open_stored
from daskmix.data.formats.grids.cf_masking import (
    MISSING,
    PACKING,
    TIMES,
    decoding_reader,
    zarr_limits,
)
from daskmix.data.formats.grids.origins import Origin
from daskmix.data.formats.grids.zarr_chunks import ChunkReader
from daskmix.data.formats.grids.zarr_versions import (
    ListedStore,
    Versions,
    WatchedReader,
    blocking_system,
    folder_of,
    is_web,
)
from daskmix.data.schema.columns import make_coded
from daskmix.data.schema.names import quote
from daskmix.data.schema.table import Box, Hints, Table

if TYPE_CHECKING:
    import xarray as xr

LEVELS = "daskmix_levels"
"""The attribute that lists the categories which an array's codes stand for."""
_CF = (*MISSING, *PACKING, *TIMES)


def open_zarr(location: Location, hints: Hints) -> Table:
    """An array as rows of features, or a group as a cube."""
    with location.explained():
        node = _open_node(location)
        slow = not isinstance(node.store, LocalStore | MemoryStore)
        if isinstance(node, zarr.Array):
            reader = _reader(node, location, _packing(node))
            return open_stored(reader, node.chunks, hints, slow=slow)

        from daskmix.data.formats.grids import cubes, variables

        dataset, arrays = _open_group(node, location)

    def read(name: str) -> variables.Stored:
        variable, array = dataset.variables[name], arrays[name]
        if name in dataset.xindexes or variable.shape != array.shape:
            return variables.open_variable(dataset[name])
        if LEVELS in array.attrs:
            return _reader(array, location, {}, array.attrs[LEVELS]), array.chunks, slow
        packing = {key: variable.encoding[key] for key in _CF if key in variable.encoding}
        packing = packing or _packing(array)
        if variable.dtype.kind in "iuf":  # times that cannot be decoding_reader
            packing.pop("units", None)
        return _reader(array, location, packing), array.chunks, slow

    own = read_mark(node.attrs)
    if hints.feature_dims is None and "feature_dims" in own:
        hints = replace(hints, feature_dims=own["feature_dims"])
    vectors, orders = own.get("vectors", {}), own.get("orders", {})

    def elements(names: Sequence[str]) -> list[str]:
        return [element for name in names for element in vectors.get(name, [name])]

    hints = replace(
        hints, features=hints.features and elements(hints.features), others=elements(hints.others)
    )
    table = cubes.open_cube(dataset, hints, read)
    levels = {
        n: a.attrs[LEVELS] for n, a in arrays.items() if LEVELS in a.attrs and n in table.kinds
    }
    return replace(
        table,
        vectors=vectors,
        order=lambda name: orders.get(name, ()),
        kinds={**table.kinds, **dict.fromkeys(levels, "categorical")},
        defaults=[n for n in own.get("features", table.defaults or ()) if n not in levels],
        numbered=frozenset(
            n for n, found in levels.items() if not isinstance([*found, ""][0], str)
        ),
    )


class _Categories:
    """Slices of an array of codes."""

    def __init__(self, reader: ChunkReader, levels: list[Level]) -> None:
        self.reader, self.shape, self.dtype = reader, reader.shape, reader.dtype
        merged = make_coded(np.arange(len(levels), dtype=reader.dtype), levels)
        self.levels = merged.levels
        self._places = np.append(merged.codes, -1) if len(self.levels) < len(levels) else None

    def __getitem__(self, index: Box) -> Coded:
        codes = self.reader[index]
        return Coded(codes if self._places is None else self._places[codes], self.levels)


def _open_node(location: Location) -> zarr.Array | zarr.Group:
    """The array or group as it is now: consolidated metadata can be older than the store."""
    node = location.path
    if location.is_path and location.is_local:
        node = LocalStore(location.urls[0], read_only=True)
    elif location.is_path:
        system, (path,) = location.filesystem()
        node = FsspecStore.from_mapper(system.get_mapper(path), read_only=True)
    store, path, version = node, "", None
    if isinstance(node, zarr.Array | zarr.Group):
        store, path, version = node.store, node.path, node.metadata.zarr_format
    if location.group is not None:
        path = f"{path}/{location.group.strip('/')}".strip("/")
    try:
        return _open_afresh(store, path, version)
    except FileNotFoundError:
        if location.group is None:
            raise
        raise DataError(f"{location.shown} holds nothing named {location.group!r}") from None


def _open_afresh(store: Store, path: str, version: Literal[2, 3] | None) -> zarr.Array | zarr.Group:
    options: dict[str, Any] = {"path": path, "zarr_format": version}
    with suppress(FileNotFoundError, ValueError):  # It may be a group.
        return zarr.open_array(store, mode="r", **options)
    return zarr.open_group(store, mode="r", use_consolidated=False, **options)


def _member_names(group: zarr.Group) -> list[str]:
    """Those that a web server's index page links to, and those in the consolidated metadata."""
    store, names = group.store, []
    if is_web(store):
        with suppress(OSError):
            links = blocking_system(store).ls(f"{folder_of(group)}/", detail=False)
            names = [unquote(link.rstrip("/").rpartition("/")[2]) for link in links]
    for path in dict.fromkeys(["", group.path]):
        with suppress(FileNotFoundError, ValueError, KeyError):
            above = zarr.open_group(
                store,
                path=path,
                mode="r",
                zarr_format=group.metadata.zarr_format,
                use_consolidated=True,
            )
            own: Any = above if path == group.path else above[group.path]
            names += list(own)
    plain = (name for name in dict.fromkeys(names) if name.strip(".") and "?" not in name)
    return [name for name in plain if name in group]


def _open_group(group: zarr.Group, location: Location) -> tuple["xr.Dataset", dict[str, Any]]:
    """A group as a lazy xarray Dataset, and its arrays."""
    from daskmix.data.formats.grids import cubes

    store, version = group.store, group.metadata.zarr_format
    if not store.supports_listing or is_web(store):
        store = ListedStore(store, _member_names(group))
        group = zarr.open_group(
            store, path=group.path, mode="r", zarr_format=version, use_consolidated=False
        )
    arrays = dict(sorted(group.arrays()))
    if not arrays:
        raise DataError(
            f"{location.shown} holds no arrays; choose among its groups "
            f"({quote(group.group_keys()) or 'none'}) with dm.open(path, group=...)"
        )
    order = read_mark(group.attrs).get("variables", {})
    names = {key: name for name, key in order.items() if key in arrays}
    arrays = {key: arrays[key] for key in names} | arrays
    if not all(_has_dims(array) for array in arrays.values()):
        return cubes.outline(arrays), arrays
    options: dict[str, Any] = {
        "group": group.path or None,
        "consolidated": False,
        "zarr_format": version,
    }
    if order:  # A table's dates may lie beyond the range of nanoseconds, as 9999-12-31 does.
        from xarray.coders import CFDatetimeCoder

        options["decode_times"] = CFDatetimeCoder(time_unit="us")
    dataset = cubes.open_lazily(store, engine="zarr", **options)
    dataset = dataset[list(arrays)].rename({k: name for k, name in names.items() if k != name})
    return dataset, {names.get(key, key): array for key, array in arrays.items()}


def _has_dims(array: Any) -> bool:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return not array.ndim or bool(names and all(names))


def _packing(array: Any) -> dict[str, Any]:
    """The CF attributes of an array that is read outside its dataset."""
    found = {key: array.attrs[key] for key in _CF if key in array.attrs}
    if isinstance(found.get("_FillValue"), str) and array.dtype.kind == "f":
        from xarray.backends.zarr import FillValueCoder

        found["_FillValue"] = FillValueCoder.decode(found["_FillValue"], array.dtype)
    if "_ARRAY_DIMENSIONS" in array.attrs and array.fill_value is not None:
        found.setdefault("_FillValue", array.fill_value)
    if " since " not in str(found.get("units")):
        found.pop("units", None)
    return found


def _reader(
    array: zarr.Array, location: Location, packing: Mapping[str, Any], levels: Any = None
) -> WatchedReader:
    packing = {key: value for key, value in packing.items() if value is not None}
    chunks, versions = _open_chunks(array, location, packing)
    if levels is not None:
        return WatchedReader(_Categories(chunks, levels), versions)
    return WatchedReader(
        decoding_reader(chunks, packing | zarr_limits(array.attrs, array.dtype)), versions
    )


def _open_chunks(
    array: zarr.Array,
    location: Location,
    packing: Mapping[str, Any],
    reads: Sequence[Box] | None = None,
) -> tuple[ChunkReader, Versions]:
    reader = ChunkReader(array, location, [packing[key] for key in MISSING if key in packing])
    # With no read known, absence could matter anywhere.
    versions = Versions(array, location, None if reader.strict and not reads else reads)
    reader.require_whole(versions)
    return reader, versions


def watch_array(origin: Origin, location: Location) -> WatchedReader:
    """Check an array that Dask or xarray reads. Only xarray turns a fill value into NaN."""
    packing = _packing(origin.array) if origin.decoded else {}
    # Where xarray has already taken a selection, its slices are not the array's.
    reads = origin.reads if origin.leaf.shape == origin.array.shape else ()
    return WatchedReader(origin.leaf, _open_chunks(origin.array, location, packing, reads)[1])
