"""Keeping threads busy beside a stream: on the next few items, or on the last few."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from daskmix.data.scheduler import thread_count

_MOST_THREADS = 16

T = TypeVar("T")
U = TypeVar("U")
Later = Callable[[Callable[[], None]], None]


def _threads() -> int:
    return min(thread_count(), _MOST_THREADS)


def ahead(function: Callable[[T], U], items: Iterable[T]) -> Iterator[tuple[T, Callable[[], U]]]:
    """Each item in order, and a call that gives its result or raises its error."""
    items = iter(items)
    if len(first := list(islice(items, 2))) < 2:
        yield from ((item, partial(function, item)) for item in first)
        return
    threads = _threads()
    waiting: deque[tuple[T, Callable[[], U]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in chain(first, items):
            waiting.append((item, pool.submit(function, item).result))
            if len(waiting) > threads + 1:
                yield waiting.popleft()
        yield from waiting


@contextmanager
def behind() -> Iterator[Later]:
    """Give a function that starts a task. All have ended, and any error is raised, by the end."""
    threads = _threads()
    waiting: deque[Future[None]] = deque()

    def later(task: Callable[[], None]) -> None:
        waiting.append(pool.submit(task))
        if len(waiting) > 2 * threads:
            waiting.popleft().result()

    with ThreadPoolExecutor(threads) as pool:
        yield later
        for each in waiting:
            each.result()
