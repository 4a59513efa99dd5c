"""Plain local copies of data that are slow to read again, or are stored across the grain."""

import math
import pickle
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from daskmix.core.errors import DataError
from daskmix.data.block import Block, Coded
from daskmix.data.columns import is_a, on_device
from daskmix.data.formats.npy import NpyReader
from daskmix.data.scratch import current_client, find_scratch, require_scratch
from daskmix.data.source import Partition, Source
from daskmix.data.table import Variable

STAGE_ABOVE = 128 * 2**20
"""Smaller data stay in the engine's cache after their first read."""
LARGEST_BOX = 64 * 2**20


def save(value: Any, path: Path) -> None:
    draft = path.with_suffix(f".{secrets.token_hex(4)}")
    try:
        with draft.open("wb") as file:
            pickle.dump(value, file, protocol=5)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def restore(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return pickle.load(file)
    except FileNotFoundError:
        raise DataError(
            f"the staged copy {path} is gone or cannot be seen from here; keep a lazy result "
            "alive until it is computed, and set DASK_DASKMIX__STAGING_DIRECTORY to a shared folder"
        ) from None


@dataclass(frozen=True, slots=True)
class _ReadOnce:
    """Loads a partition from its source the first time, and from a plain copy after that."""

    load: Callable[..., Block]
    folder: Path
    number: int

    def __call__(self, *needed: Any) -> Block:
        path = self.folder / str(self.number)
        if path.exists():
            return restore(path)
        block = self.load(*needed)
        with suppress(OSError):  # Without a copy, the source is simply read again.
            save(block, path)
        return block


def _write(load: Callable[..., Block], path: Path, *needed: Any) -> None:
    save(load(*needed), path)


def staged(source: Source, size: int) -> Source:
    """A source of about ``size`` bytes that is read only once, if there is room for a copy."""
    if size <= STAGE_ABOVE or (scratch := find_scratch(size)) is None:
        return source

    def close() -> None:
        scratch.close()
        source.close()

    numbered = list(enumerate(source.partitions))
    if not source.graph:
        copies = [replace(p, load=_ReadOnce(p.load, scratch.path, at)) for at, p in numbered]
        return replace(source, partitions=copies, close=close)

    from dask.task_spec import Task, TaskRef

    name, tasks, copies = f"stage-{scratch.path.name}", {}, []
    for at, each in numbered:
        path = scratch.path / str(at)
        tasks[name, at] = Task((name, at), _write, each.load, path, *map(TaskRef, each.needs))
        copies.append(Partition(each.start, each.rows, partial(restore, path)))
    try:
        compute({**source.graph, **tasks}, list(tasks))
    except BaseException:
        close()
        raise
    return replace(source, partitions=copies, graph={}, close=close)


def compute(graph: Mapping[Any, Any], keys: list[Any]) -> Any:
    """Run a graph on Dask's current scheduler."""
    import dask.threaded
    from dask.base import get_scheduler

    return (get_scheduler() or dask.threaded.get)(graph, keys)


def is_long(array: Any) -> bool:
    """Whether a Dask array is computed in more steps than a read and a cast."""
    return len(getattr(array.dask, "layers", ())) > 3 and not on_device(array._meta)


def along_the_grain(variables: Sequence[Variable]) -> dict[Variable, Variable]:
    """Copies that can be cut anywhere, for variables whose smallest box would be huge.

    A year of daily maps, one to a chunk, holds no whole row until every chunk has been read.
    """
    chunk_bytes, box_bytes = {}, 0
    for variable in variables:
        data = variable.data
        if not hasattr(data, "dtype") or data.dtype.kind not in "biufmM" or hasattr(data, "levels"):
            continue
        if is_a(data, "dask.array", "Array") and (
            current_client() or on_device(data._meta) or np.ma.isMaskedArray(data._meta)
        ):
            continue
        sides = np.minimum([np.max(steps) for steps in variable.chunks or ()], data.shape).tolist()
        rows = math.prod(
            n for n, axis in zip(sides, variable.axes, strict=True) if axis is not None
        )
        chunk_bytes[variable] = math.prod(sides) * data.dtype.itemsize
        box_bytes += rows * variable.width * data.dtype.itemsize
    if box_bytes <= max(LARGEST_BOX, 2 * max(chunk_bytes.values(), default=0)):
        return {}

    import dask.array as da

    size = sum(math.prod(each.data.shape) * each.data.dtype.itemsize for each in chunk_bytes)
    scratch, copies = require_scratch("data whose chunks cut across the rows", size), {}
    for number, variable in enumerate(chunk_bytes):
        data, path = variable.data, str(scratch.path / f"{number}.npy")
        np.lib.format.open_memmap(path, "w+", data.dtype, data.shape)
        copy: Any = NpyReader(path)
        da.store(as_dask(data, variable.chunks), copy, lock=False, scheduler="threads")
        if hasattr(variable.holds, "release"):
            variable.holds.release()
        copies[variable] = replace(variable, data=copy, chunks=None, slow=False, holds=scratch)
    return copies


def as_dask(data: Any, chunks: Any) -> Any:
    """An array or a reader as a Dask array, with nothing copied or hashed."""
    import dask.array as da

    if isinstance(data, da.Array):
        return data
    return da.map_blocks(
        partial(_chunk_of, data),
        name=f"read-{secrets.token_hex(8)}",
        chunks=da.core.normalize_chunks(chunks, data.shape),
        meta=np.empty((0,) * len(data.shape), data.dtype),
    )


def _chunk_of(reader: Any, block_info: Any = None) -> Any:
    values = reader[tuple(slice(*ends) for ends in block_info[None]["array-location"])]
    return values.codes if isinstance(values, Coded) else values
