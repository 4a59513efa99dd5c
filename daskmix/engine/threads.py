"""Using this process's cores without a Dask graph, and keeping BLAS from starting more threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from daskmix.data.scheduler import thread_count
from daskmix.engine.reduction import subtrees, tree_sum

T = TypeVar("T")
U = TypeVar("U")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1024, "daskmix")  # it starts threads only as they are needed


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def parallel_map(
    function: Callable[[T], U], items: Sequence[T], most_threads: int | None = None
) -> list[U]:
    """Map on all threads, the caller's among them. The error of the earliest item is raised."""
    if (
        len(items) < 2
        or (threads := min(thread_count(), len(items), most_threads or len(items))) < 2
    ):
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    errors: dict[int, Exception] = {}
    tickets = iter(range(len(items)))

    def work() -> None:
        try:
            for ticket in tickets:
                results[ticket] = function(items[ticket])
        except Exception as error:
            errors[ticket] = error
        finally:
            deque(tickets, maxlen=0)

    with single_threaded_blas():
        helpers = [_pool().submit(work) for _ in range(threads - 1)]
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    if errors:
        raise errors[min(errors)]
    return results


def parallel_sum(
    function: Callable[[T], Any], items: Sequence[T], most_threads: int | None = None
) -> Any:
    """``tree_sum(map(function, items))``, to the last bit, on all threads."""
    if len(items) == 1:
        return function(items[0])
    runs = subtrees(len(items), min(len(items) / (8 * thread_count()), 256))
    waiting: dict[tuple[int, int], Any] = {}  # by their first run, and how many runs they cover
    lock = threading.Lock()

    def add(first: int) -> None:
        """A sum joins its sibling in the tree as soon as both are ready, so few of them wait."""
        total, size = tree_sum(function(items[i]) for i in runs[first]), 1
        while True:
            with lock:
                if (first ^ size, size) not in waiting:
                    waiting[first, size] = total
                    return
                other = waiting.pop((first ^ size, size))
            total = tree_sum([other, total] if first & size else [total, other])
            first, size = first & ~size, 2 * size

    parallel_map(add, range(len(runs)), most_threads)
    total = None
    for key in sorted(waiting, reverse=True):
        total = tree_sum([waiting[key], total])
    return total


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
