"""Dask collections whose rows come in another order each time that they are computed.

A shuffle on disk or between workers delivers the rows of a partition as they happen to arrive.
It is behind most sorts, merges and groupings. Such rows match only within one evaluation.
"""

import math
import secrets
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from daskmix.core.errors import DataError
from daskmix.data.files.staging import find_scratch, no_space, restore, save
from daskmix.data.scheduler import compute, current_client
from daskmix.data.schema.columns import is_a
from daskmix.data.schema.table import Variable

if TYPE_CHECKING:
    import dask.array as da
    from dask.typing import Key

_BARRIERS = ("barrier-", "shuffle-barrier-")
"""How Dask names the one task of such a shuffle that waits for all the rows to be sent."""
CAUSE = (
    "a Dask DataFrame that was shuffled (as by sort_values, set_index, merge or groupby), whose "
    "rows come in another order each time that it is computed"
)
REMEDY = "fix the order first with frame = frame.persist(), or write the frame to Parquet"


def shuffles_in(keys: Iterable[Hashable]) -> frozenset[str]:
    """The shuffles among the tasks of a graph."""
    names = {key[0] if isinstance(key, tuple) else key for key in keys}
    return frozenset(name for name in names if isinstance(name, str) and name.startswith(_BARRIERS))


def shuffles_behind(data: Any) -> frozenset[str]:
    """The shuffles that decide the order of an array's rows."""
    if not is_a(data, "dask.array", "Array"):
        return frozenset()
    if (origin := getattr(data, "origin", None)) is not None:
        return frozenset() if origin.rows.is_sorted else origin.rows.shuffles
    layers = data.dask.layers.values()
    return shuffles_in(key for layer in layers if layer.is_materialized() for key in layer)


def unmatched_error() -> DataError:
    return DataError(
        f"the inputs cannot be matched row by row: one comes from {CAUSE}, and another does not "
        "come from the same computation. Make them all columns of one frame and give that frame "
        f"or its columns, not arrays; or {REMEDY}"
    )


class _OnWorkers:
    """Persisted arrays, which a cluster keeps for as long as this process refers to them."""

    def __init__(self, arrays: list["da.Array"]) -> None:
        self.arrays = arrays

    def close(self) -> None:
        self.arrays = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tuple, ()


def pin(variables: Sequence[Variable]) -> dict[Variable, Variable]:
    """Copies of Dask variables that keep one evaluation of them all, for every later read."""
    import dask.array as da
    from dask.base import persist
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import Task, TaskRef

    arrays = [each.data for each in variables]
    scratch = find_scratch(sum(8 * math.prod(array.shape) for array in arrays))
    if scratch is None:
        if current_client() is None:
            raise no_space("a shuffled Dask DataFrame")
        owner = _OnWorkers(list(persist(*arrays)))
        kept = zip(variables, owner.arrays, strict=True)
        return {each: replace(each, data=array, slow=False, holds=owner) for each, array in kept}
    token, copies = secrets.token_hex(8), {}
    writes: dict[Key, Task] = {}
    for number, variable in enumerate(variables):
        array, name = variable.data, f"pinned{number}-{token}"
        reads: dict[Key, Task] = {}
        for place in np.ndindex(*array.numblocks):
            key, path = (f"pin-{token}", len(writes)), scratch.path / str(len(writes))
            writes[key] = Task(key, partial(save, path=path), TaskRef((array.name, *place)))
            reads[name, *place] = Task((name, *place), partial(restore, path))
        copy = da.Array(reads, name, array.chunks, meta=da.utils.meta_from_array(array))
        copies[variable] = replace(variable, data=copy, slow=False, holds=scratch)
    try:
        graph = HighLevelGraph.merge(*(array.dask for array in arrays))
        compute(dict([*graph.items(), *writes.items()]), list(writes))
    except BaseException:
        scratch.close()
        raise
    return copies
