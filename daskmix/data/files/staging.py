"""Plain local copies of data that are slow to read again."""

import pickle
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from daskmix.core.errors import DataError
from daskmix.data.block import Block
from daskmix.data.files.scratch import find_scratch
from daskmix.data.scheduler import compute
from daskmix.data.source import Partition, Source

STAGE_ABOVE = 128 * 2**20
"""Smaller data stay in the engine's cache after their first read."""
SECONDS_A_BYTE = 2e-9
"""What loads more quickly, as plain Parquet from a local disk does, would not repay a copy."""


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
    """Loads a partition from its source and, once that has been slow, from a plain copy."""

    load: Callable[..., Block]
    folder: Path
    number: int

    def __call__(self, *needed: Any) -> Block:
        path = self.folder / str(self.number)
        if path.exists():
            return restore(path)
        began, block = time.perf_counter(), self.load(*needed)
        if time.perf_counter() - began > SECONDS_A_BYTE * block.nbytes:
            with suppress(OSError):  # Without a copy, the source is simply read again.
                save(block, path)
        return block


def _write(load: Callable[..., Block], path: Path, *needed: Any) -> None:
    save(load(*needed), path)


def staged(source: Source, size: int) -> Source:
    """A source of about ``size`` bytes whose slow parts are read once, if there is room."""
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
