"""The stored arrays behind a Dask array or a lazy xarray variable."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from daskmix.data.schema.columns import is_a
from daskmix.data.schema.table import Box

if TYPE_CHECKING:
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph
    from dask.typing import Key

_SELECTIONS = (
    *("original", "open_dataset", "xarray", "array", "getitem", "shuffle", "take", "copy"),
    *("concatenate", "stack", "rechunk", "transpose", "broadcast_to", "reshape", "astype"),
)
"""How the names begin of Dask's steps that move values without changing them."""


class Origin(NamedTuple):
    """A stored array, and the way in which it is read."""

    leaf: Any
    """What Dask or xarray slices."""
    array: Any
    """The array of Zarr, netCDF4 or another library within it."""
    decoded: bool
    """Whether xarray decodes its values on the way."""
    reads: Sequence[Box] | None = None
    """The slices of the leaf that are needed, where they are known."""


def origins(array: "da.Array") -> Iterator[Origin]:
    return map(origin_of, leaves(array))


def leaves(array: "da.Array") -> list[Any]:
    layers = array.dask.layers
    return [layer[name] for name, layer in layers.items() if name.startswith("original-")]


def origin_of(leaf: Any, reads: Sequence[Box] | None = None) -> Origin:
    item, decoded = getattr(leaf, "leaf", leaf), False
    while is_xarrays(item):
        decoded |= hasattr(item, "func")
        item = item.get_array() if hasattr(item, "get_array") else getattr(item, "array", None)
    return Origin(leaf, item, decoded, reads)


def is_xarrays(item: object) -> bool:
    return type(item).__module__.startswith("xarray.")


def only_selects(array: "da.Array") -> bool:
    """Whether a Dask array holds stored values as they were read, with no arithmetic."""
    return all(name.startswith(_SELECTIONS) for name in array.dask.layers)


def map_origins(array: "da.Array", change: Callable[[Origin], object]) -> "da.Array":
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


def with_new_keys(array: "da.Array") -> "da.Array":
    """A copy that shares no key with the array, as it must if its values are to differ."""
    import dask.array as da
    from dask.base import clone_key
    from dask.graph_manipulation import clone
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import Alias, Task

    copy = clone(array, seed=(seed := secrets.token_hex(8)))
    keys, layers = set(array.dask), dict(copy.dask.layers)

    def relink(key: "Key", task: object) -> object:
        """Dask's clone leaves the old keys in task objects, as after slicing or rechunking."""
        if not isinstance(task, Task | Alias):
            return task
        return task.substitute({old: clone_key(old, seed) for old in task.dependencies & keys}, key)

    for name, layer in layers.items():
        if layer.is_materialized():
            layers[name] = {key: relink(key, task) for key, task in layer.items()}
    graph = HighLevelGraph(layers, copy.dask.dependencies)
    return da.Array(graph, copy.name, copy.chunks, meta=copy)


def _reads(culled: "HighLevelGraph", readers: tuple[str, ...]) -> list[Box] | None:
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
    arguments: Sequence[object] = getattr(task, "args", ())
    index = getattr(arguments[1], "value", arguments[1]) if len(arguments) > 1 else None
    return index if isinstance(index, tuple) else None
