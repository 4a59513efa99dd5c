"""Temporary folders that every worker can see, and that never outlive their use."""

import os
import shutil
import socket
import tempfile
import weakref
from pathlib import Path
from typing import Any

from daskmix.core.errors import DataError
from daskmix.data.scheduler import current_client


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

    def __reduce__(self) -> tuple[Any, ...]:
        return Path, (str(self.path),)

    def __deepcopy__(self, memo: Any) -> "Scratch":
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
    """A folder with room for ``size`` bytes and as much again, which all workers can see."""
    import dask

    client = current_client()
    chosen = dask.config.get("daskmix.staging-directory", None)
    parents: list[Any] = [
        chosen or dask.config.get("temporary-directory", None) or tempfile.gettempdir()
    ]
    if client is not None and not chosen:
        # Workers that have yet to start cannot be asked, and rarely share a temporary folder.
        shared = [Path.cwd()]
        parents = parents + shared if client.nthreads() else shared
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
