"""Temporary folders that every worker can see, and copies in them of data that are slow to read."""

import os
import pickle
import secrets
import shutil
import socket
import tempfile
import time
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from daskmix.core.errors import DataError
from daskmix.data.block import Block
from daskmix.data.scheduler import compute, current_client
from daskmix.data.source import Partition, Source

STAGE_ABOVE = 128 * 2**20
"""Smaller data stay in the engine's cache after their first read."""
SECONDS_A_BYTE = 2e-9
"""Data that load more quickly, such as plain Parquet from a local disk, are not worth copying."""


def save(value: object, path: Path) -> None:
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

    def __call__(self, *needed: object) -> Block:
        path = self.folder / str(self.number)
        if path.exists():
            return restore(path)
        began, block = time.perf_counter(), self.load(*needed)
        if time.perf_counter() - began > SECONDS_A_BYTE * block.nbytes:
            with suppress(OSError):  # Without a copy, the source is simply read again.
                save(block, path)
        return block


def _write(load: Callable[..., Block], path: Path, *needed: object) -> None:
    save(load(*needed), path)


def stage(source: Source, size: int) -> Source:
    """A source of about ``size`` bytes whose slow parts are read once, if there is disk space."""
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

    name, copies = f"stage-{scratch.path.name}", []
    tasks: dict[Hashable, Task] = {}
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


class Scratch:
    """A private folder, removed on ``close``, when nothing refers to it any more, or at exit.

    A copy in another process knows the path but does not own it.
    """

    def __init__(self, parent: str | os.PathLike[str]) -> None:
        prefix = f"daskmix-{socket.gethostname()}-"
        _sweep(Path(parent), prefix)
        self.path = Path(tempfile.mkdtemp(prefix=f"{prefix}{os.getpid()}-", dir=parent)).absolute()
        self._remove = weakref.finalize(self, _remove, self.path, os.getpid())

    def close(self) -> None:
        self._remove()

    def __reduce__(self) -> tuple[type[Path], tuple[str]]:
        return Path, (str(self.path),)

    def __deepcopy__(self, memo: object) -> "Scratch":
        return self


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)


def _sweep(parent: Path, prefix: str) -> None:
    """Remove what killed processes of this machine left behind."""
    import psutil

    for folder in parent.glob(f"{prefix}*-*"):
        owner = folder.name.removeprefix(prefix).partition("-")[0]
        if owner.isdigit() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(folder, ignore_errors=True)


def find_scratch(size: int = 0) -> Scratch | None:
    """A folder that all workers can see, with free space for twice ``size`` bytes."""
    import dask

    client = current_client()
    chosen = dask.config.get("daskmix.staging-directory", None)
    parents = [chosen or dask.config.get("temporary-directory", None) or tempfile.gettempdir()]
    if client is not None and not chosen:
        # Workers that have yet to start cannot be asked, and rarely share a temporary folder.
        parents = [*parents, Path.cwd()] if client.nthreads() else [Path.cwd()]
    for parent in parents:
        try:
            scratch = Scratch(Path(parent).expanduser())
        except OSError as error:
            if chosen:
                raise DataError(f"cannot use the staging directory {chosen}: {error}") from error
            continue
        if shutil.disk_usage(scratch.path).free > 2 * size and (
            client is None or all(client.run(os.path.isdir, str(scratch.path)).values())
        ):
            return scratch
        scratch.close()
    return None


def require_scratch(what: str, size: int = 0) -> Scratch:
    if (scratch := find_scratch(size)) is None:
        raise no_space(what)
    return scratch


def no_space(what: str) -> DataError:
    return DataError(
        f"{what} must be staged, but no folder was found that has room and that all workers see; "
        "name one in the environment variable DASK_DASKMIX__STAGING_DIRECTORY"
    )
