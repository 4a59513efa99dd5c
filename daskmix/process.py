"""Undoing what other libraries change in the user's process on our behalf."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def keep_start_method() -> Iterator[None]:
    """scikit-learn's joblib fixes multiprocessing's start method, which is the user's to choose."""
    import multiprocessing

    unset = multiprocessing.get_start_method(allow_none=True) is None
    try:
        yield
    finally:
        if unset:
            multiprocessing.set_start_method(None, force=True)
