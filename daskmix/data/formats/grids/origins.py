"""The stored arrays behind a Dask array or a lazy xarray variable."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from daskmix.data.schema.columns import is_a
from daskmix.data.schema.table import Box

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
    return map(origin_of, leaves(array))


def leaves(array: Any) -> list[Any]:
    layers = array.dask.layers
    return [layer[name] for name, layer in layers.items() if name.startswith("original-")]


def origin_of(leaf: Any, reads: Sequence[Box] | None = None) -> Origin:
    item, decoded = getattr(leaf, "leaf", leaf), False
    while is_xarrays(item):
        decoded |= hasattr(item, "func")
        item = item.get_array() if hasattr(item, "get_array") else getattr(item, "array", None)
    return Origin(leaf, item, decoded, reads)


def is_xarrays(item: Any) -> bool:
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
            if is_a(origin.array, "zarr", "Array"):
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
                if (index := slices_of(task)) is None:
                    return None
                slices.append(index)
    return slices or None


def slices_of(task: object) -> Box | None:
    """The slices that a task takes of its first argument, if that is what it does."""
    arguments = getattr(task, "args", ())
    index = getattr(arguments[1], "value", arguments[1]) if len(arguments) > 1 else None
    return index if isinstance(index, tuple) else None
