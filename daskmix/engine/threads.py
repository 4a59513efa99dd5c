"""Using this process's cores for rows that are already here, with no Dask graph to pay for."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from daskmix.data.scheduler import thread_count
from daskmix.engine.blas import single_threaded_blas
from daskmix.engine.reduction import subtrees, tree_sum


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1024, "daskmix")  # it starts threads only as they are needed


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def parallel_map(
    function: Callable[[Any], Any], items: Sequence[Any], most_threads: int | None = None
) -> list[Any]:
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
    function: Callable[[Any], Any], items: Sequence[Any], most_threads: int | None = None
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
