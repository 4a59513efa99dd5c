"""Limiting the threads of NumPy's and SciPy's linear algebra."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


class _BlasLimit:
    """The limit is process-wide, so the first user sets it and the last one lifts it."""

    lock = threading.Lock()
    users = 0
    limiter: Any = None


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (it brings a BLAS of its own)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _from_any_thread() -> Iterator[None]:
    """Recent threadpoolctl lets one thread own OpenBLAS's limit, and ignores the others."""

    def disown() -> None:
        for library in _blas().lib_controllers:
            if hasattr(library, "clear_controlling_thread"):
                library.clear_controlling_thread(force=True)

    disown()
    yield
    disown()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS from starting threads of its own beside ours."""
    with _BlasLimit.lock:
        if not _BlasLimit.users:
            with _from_any_thread():
                _BlasLimit.limiter = _blas().limit(limits=1)
        _BlasLimit.users += 1
    try:
        yield
    finally:
        with _BlasLimit.lock:
            _BlasLimit.users -= 1
            if not _BlasLimit.users:
                with _from_any_thread():
                    _BlasLimit.limiter.restore_original_limits()
