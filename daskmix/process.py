"""Undoing what other libraries change in the user's process on our behalf."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def keep_start_method() -> Iterator[None]:
    """joblib and Dask's nannies fix multiprocessing's start method, which is the user's choice."""
    import multiprocessing

    unset = multiprocessing.get_start_method(allow_none=True) is None
    try:
        yield
    finally:
        if unset:
            multiprocessing.set_start_method(None, force=True)
