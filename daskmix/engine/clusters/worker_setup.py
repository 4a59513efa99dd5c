"""Making a worker's process fit for daskmix's kernels."""

import os
import socket
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from daskmix.engine.threads import single_threaded_blas

_INSTALL = Path(__file__).parents[2]


@contextmanager
def set_up_worker(driver_host: str, worker_directory: str) -> Iterator[None]:
    """One BLAS thread, and a numba cache that is writable and that no other node writes.

    numba's cache has no lock, so nodes must not share the one beside the source.
    """
    beside_source = socket.gethostname() == driver_host and os.access(_INSTALL, os.W_OK)
    if not beside_source and not os.environ.get("NUMBA_CACHE_DIR"):
        from numba.core.config import reload_config

        os.environ["NUMBA_CACHE_DIR"] = str(_node_cache() or Path(worker_directory, "numba"))
        reload_config()
    with single_threaded_blas():
        yield


def _node_cache() -> Path | None:
    """A folder that outlives the worker, unless others could have put code in it."""
    with suppress(OSError, AttributeError):  # Windows has no getuid
        folder = Path(tempfile.gettempdir(), f"daskmix.numba.{os.getuid()}.{socket.gethostname()}")
        folder.mkdir(0o700, exist_ok=True)
        found = folder.lstat()
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o77:
            return folder
    return None
