"""The stored arrays behind a Dask array or a lazy xarray variable."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from daskmix.data.files.changes import Stamp, guard_reads, stamp
from daskmix.data.files.location import Location
from daskmix.data.schema.columns import is_a
from daskmix.data.schema.table import Box, Variable

_SELECTIONS = (
    *("original", "open_dataset", "xarray", "array", "getitem", "shuffle", "take", "copy"),
    *("concatenate", "stack", "rechunk", "transpose", "broadcast_to", "reshape", "astype"),
)
"""How the names begin of Dask's steps that move values without changing them."""


class Origin(NamedTuple):
    leaf: Any
    """What Dask or xarray slices."""
    array: Any
    """The array of Zarr, netCDF4 or another library within it."""
    decoded: bool
    """Whether xarray decodes its values on the way."""
    reads: Sequence[Box] | None = None
    """The slices of the leaf that are needed, where they are known."""


def origins(array: Any) -> Iterator[Origin]:
    return map(origin_of, _leaves(array))


def _leaves(array: Any) -> list[Any]:
    layers = array.dask.layers
    return [layer[name] for name, layer in layers.items() if name.startswith("original-")]


def origin_of(leaf: Any, reads: Sequence[Box] | None = None) -> Origin:
    item, decoded = getattr(leaf, "leaf", leaf), False
    while _is_xarrays(item):
        decoded |= hasattr(item, "func")
        item = item.get_array() if hasattr(item, "get_array") else getattr(item, "array", None)
    return Origin(leaf, item, decoded, reads)


def _is_xarrays(item: Any) -> bool:
    return type(item).__module__.startswith("xarray.")


def only_selects(array: Any) -> bool:
    """Whether a Dask array holds stored values as they were read, with no arithmetic."""
    return all(name.startswith(_SELECTIONS) for name in array.dask.layers)


def map_origins(array: Any, change: Callable[[Origin], Any]) -> Any:
    """A Dask array that slices ``change(origin)`` in place of each origin."""
    import dask.array as da
    from dask.core import flatten
    from dask.highlevelgraph import HighLevelGraph

    needed = cache(lambda: array.dask.cull(set(flatten(array.__dask_keys__()))))
    layers = dict(array.dask.layers)
    for name in layers:
        if name.startswith("original-"):
            origin = origin_of(layers[name][name])
            if _is_zarr(origin.array):
                reads = _reads(needed(), tuple(array.dask.dependents[name]))
                origin = origin._replace(reads=reads)
            layers[name] = {name: change(origin)}
    graph = HighLevelGraph(layers, array.dask.dependencies)
    return da.Array(graph, array.name, array.chunks, meta=array)


def _reads(culled: Any, readers: tuple[str, ...]) -> list[Box] | None:
    """The slices that these layers take. A selection from a huge array needs few of its chunks."""
    slices = []
    for name, layer in culled.layers.items():
        if name.startswith(readers):  # Culling adds to a layer's name.
            for task in layer.values():
                arguments: Sequence[Any] = getattr(task, "args", ())
                index = getattr(arguments[1], "value", None) if len(arguments) > 1 else None
                if not isinstance(index, tuple):
                    return None
                slices.append(index)
    return slices or None


def watch_origins(variable: Variable, location: Location) -> Variable:
    """A variable whose stored arrays are whole, and whose reads fail if those change."""
    data, watch = variable.data, partial(_watch, location)
    if hasattr(data, "variable"):
        return replace(variable, data=watch(Origin(data, *origin_of(data.variable._data)[1:])))
    if not is_a(data, "dask.array", "Array") or hasattr(data, "origin"):  # a frame's columns
        return variable
    inlined = [  # as with inline_array=True
        watch(origin_of(argument, ()))
        for layer in data.dask.layers.values()
        for argument, index in getattr(layer, "indices", ())
        if index is None and (_is_zarr(argument) or _is_xarrays(argument))
    ]
    stamps = [each for leaf in inlined for each in stamps_within(leaf)[:1]]  # of the metadata
    if any(_is_xarrays(leaf) or hasattr(leaf, "leaf") or _is_zarr(leaf) for leaf in _leaves(data)):
        data = map_origins(data, watch)
    elif not stamps:
        return variable
    return replace(variable, data=data, stamps=(*variable.stamps, *stamps))


def _is_zarr(item: Any) -> bool:
    return is_a(item, "zarr", "Array")


def _watch(location: Location, origin: Origin) -> Any:
    if _is_zarr(origin.array):
        from daskmix.data.formats.grids.zarr_stores import watch_origin

        return watch_origin(origin, location)
    if is_a(origin.array, "netCDF4", "Variable"):
        from daskmix.data.formats.grids.netcdf import require_whole

        if (path := Path(origin.array.group().filepath()).absolute()).is_file():
            require_whole(str(path), Location(path))
            return _InFile(origin.leaf, stamp(str(path)))
    return origin.leaf


class _InFile:
    def __init__(self, reader: Any, stamp: Stamp) -> None:
        self.reader, self.stamps = reader, (stamp,)
        self.shape, self.dtype = reader.shape, reader.dtype
        self.masked = getattr(reader, "masked", False)

    def __getitem__(self, index: Box) -> Any:
        with guard_reads(self.stamps):
            return self.reader[index]


def stamps_within(data: Any) -> list[Stamp]:
    """Of all the files that a reader, or the readers behind a Dask array, check as they read."""
    readers = _leaves(data) if is_a(data, "dask.array", "Array") else [data]
    return [each for reader in readers for each in getattr(reader, "stamps", ())]
