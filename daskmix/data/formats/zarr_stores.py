"""Zarr arrays, plain groups and groups written by xarray."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore, MemoryStore

from daskmix.core.errors import DataError
from daskmix.data.block import Coded
from daskmix.data.columns import coded
from daskmix.data.formats.arrays import open_stored
from daskmix.data.formats.zarr_chunks import ChunkReader
from daskmix.data.location import Location
from daskmix.data.naming import shown
from daskmix.data.table import Box, Hints, Table

LEVELS = "daskmix_levels"
"""The attribute that lists the categories which an array's codes stand for."""
_GAPS = ("_FillValue", "missing_value")
_CF = (*_GAPS, "scale_factor", "add_offset", "_Unsigned", "units", "calendar")


def open_zarr(location: Location, hints: Hints) -> Table:
    with location.explained():
        node = open_node(location)
        slow = not isinstance(node.store, LocalStore | MemoryStore)
        if isinstance(node, zarr.Array):
            reader = _decoded(node, location, _packing(node))
            return open_stored(reader, node.chunks, hints, slow=slow)

        from daskmix.data.formats import cubes

        dataset, arrays = open_group(node, location)

    def read(name: str) -> cubes.Stored:
        variable, array = dataset.variables[name], arrays[name]
        if name in dataset.xindexes or variable.shape != array.shape:
            return cubes.stored(variable)
        if LEVELS in array.attrs:
            return (
                _Categories(_decoded(array, location, {}), array.attrs[LEVELS]),
                array.chunks,
                slow,
            )
        packing = {key: variable.encoding[key] for key in _CF if key in variable.encoding}
        return _decoded(array, location, packing or _packing(array)), array.chunks, slow

    own = node.attrs.get("daskmix", {})
    if hints.feature_dims is None and "feature_dims" in own:
        hints = replace(hints, feature_dims=own["feature_dims"])
    table = cubes.open_cube(dataset, hints, read)
    levels = {
        n: a.attrs[LEVELS] for n, a in arrays.items() if LEVELS in a.attrs and n in table.kinds
    }
    return replace(
        table,
        kinds={**table.kinds, **dict.fromkeys(levels, "categorical")},
        defaults=[n for n in own.get("features", table.defaults) if n not in levels],
        numbered=frozenset(
            n for n, found in levels.items() if not isinstance([*found, ""][0], str)
        ),
    )


class _Categories:
    """Slices of an array of codes."""

    def __init__(self, reader: ChunkReader, levels: list[Any]) -> None:
        self.reader, self.shape, self.dtype = reader, reader.shape, reader.dtype
        merged = coded(np.arange(len(levels), dtype=reader.dtype), levels)
        self.levels = merged.levels
        self._places = np.append(merged.codes, -1) if len(self.levels) < len(levels) else None

    def __getitem__(self, index: Box) -> Coded:
        codes = self.reader[index]
        return Coded(codes if self._places is None else self._places[codes], self.levels)


def open_node(location: Location) -> Any:
    """The array or group as it is now: consolidated metadata can be older than the store."""
    node = location.path
    if location.is_path and location.is_local:
        node = LocalStore(location.urls[0], read_only=True)
    elif location.is_path:
        system, (path,) = location.filesystem()
        node = FsspecStore.from_mapper(system.get_mapper(path), read_only=True)
    if not isinstance(node, zarr.Array | zarr.Group):
        store, node = node, zarr.open(node, mode="r")
        if isinstance(node, zarr.Group) and isinstance(store, LocalStore):
            node = zarr.open_group(store, mode="r", use_consolidated=False)
    if location.group is None:
        return node
    if not isinstance(node, zarr.Group) or location.group not in node:
        raise DataError(f"{location.shown} holds nothing named {location.group!r}")
    return node[location.group]


def open_group(group: Any, location: Location) -> tuple[Any, dict[str, Any]]:
    """A group as a lazy xarray Dataset, and its arrays."""
    import xarray as xr

    from daskmix.data.formats import cubes

    arrays = dict(sorted(group.arrays()))
    if not arrays:
        raise DataError(
            f"{location.shown} holds no arrays; choose among its groups "
            f"({shown(group.group_keys()) or 'none'}) with dm.open(path, group=...)"
        )
    order = group.attrs.get("daskmix", {}).get("variables", {})
    names = {key: name for name, key in order.items() if key in arrays}
    arrays = {key: arrays[key] for key in names} | arrays
    if not all(_has_dims(array) for array in arrays.values()):
        return cubes.outline(arrays), arrays
    dataset = xr.open_dataset(
        group.store,
        engine="zarr",
        group=group.path or None,
        consolidated=group.metadata.consolidated_metadata is not None,
        zarr_format=group.metadata.zarr_format,
        cache=False,
        create_default_indexes=False,
    )
    dataset = dataset[list(arrays)].rename({k: name for k, name in names.items() if k != name})
    return cubes.indexed(dataset), {names.get(key, key): array for key, array in arrays.items()}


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


def _decoded(array: Any, location: Location, packing: Mapping[str, Any]) -> Any:
    reader = ChunkReader(array, location, [packing[key] for key in _GAPS if key in packing])
    reader.require_whole()
    needed = {k: v for k, v in packing.items() if v is not None and np.all(v == v)}
    return _Unpacked(reader, needed) if needed and reader.dtype.kind in "iuf" else reader


class _Unpacked:
    """Slices of a reader, decoded by the CF conventions."""

    def __init__(self, reader: ChunkReader, packing: Mapping[str, Any]) -> None:
        self.reader, self.packing, self.shape = reader, packing, reader.shape
        self.dtype = self._unpack(np.zeros((1,) * len(self.shape), reader.dtype)).dtype

    def __getitem__(self, index: Box) -> Any:
        return self._unpack(self.reader[index])

    def _unpack(self, values: Any) -> Any:
        import xarray as xr

        packed = xr.Variable([f"axis{n}" for n in range(values.ndim)], values, self.packing)
        return xr.decode_cf(xr.Dataset({"v": packed}), decode_timedelta=True)["v"].to_numpy()


def require_whole_behind(data: Any) -> None:
    """Check the Zarr arrays that a Dask array or a lazy xarray variable reads for absent chunks."""
    for array in _arrays_behind(data):
        packing = _packing(array)
        gaps = [packing[key] for key in _GAPS if key in packing]
        ChunkReader(array, Location(array), gaps).require_whole()


def _arrays_behind(data: Any) -> Iterator[Any]:
    layers = getattr(getattr(data, "dask", None), "layers", {})
    found = [layer[name] for name, layer in layers.items() if name.startswith("original-")]
    for item in found or [getattr(getattr(data, "variable", None), "_data", None)]:
        while type(item).__module__.startswith("xarray"):
            item = item.get_array() if hasattr(item, "get_array") else getattr(item, "array", None)
        if isinstance(item, zarr.Array):
            yield item
