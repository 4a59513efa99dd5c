"""Running work: graphs on Dask's current scheduler, and reads or writes on background threads.

Finding the scheduler avoids the slow import of ``distributed`` that Dask itself makes.
"""

import os
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from daskmix.data.schema.columns import is_a

if TYPE_CHECKING:
    from distributed import Client

_MOST_THREADS = 16

T = TypeVar("T")
U = TypeVar("U")
Submit = Callable[[Callable[[], None]], None]


class Deferred(NamedTuple):
    """Results for each row that are yet to be computed."""

    graph: Mapping[Hashable, Any]
    keys: Sequence[Hashable]
    """One for each partition. It gives a list of (rows, ...) arrays."""


def current_scheduler() -> Callable[..., Any]:
    """The function that runs graphs."""
    from dask import base, config, threaded

    chosen = "distributed" in sys.modules or config.get("scheduler", None)
    return (chosen and base.get_scheduler()) or threaded.get


def runs_on_threads() -> bool:
    """Whether graphs would run on this process's threads."""
    return "dask" not in sys.modules or current_scheduler() is import_module("dask.threaded").get


def current_client() -> "Client | None":
    """The ``distributed.Client`` that computations go to, if any."""
    if "distributed" not in sys.modules:
        return None
    owner = getattr(current_scheduler(), "__self__", None)
    return owner if is_a(owner, "distributed", "Client") else None


def thread_count() -> int:
    """The number set for Dask's threaded scheduler, or else all the cores that we may use."""
    import dask.system

    if dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded"):
        return 1
    cores = dask.system.CPU_COUNT
    return int(dask.config.get("num_workers", None) or min(cores, _thread_limit() or cores))


def _thread_limit() -> int:
    """``OMP_NUM_THREADS``, by which joblib too limits its workers' threads; 0 if it is not set."""
    variables: Mapping[str, str] = os.environ
    if "distributed.nanny" in sys.modules:
        import psutil
        from dask import config

        # A nanny leaves its worker's variables behind in the process that started it.
        left = config.get("distributed.nanny.pre-spawn-environ")
        if all(variables.get(name) == str(value) for name, value in left.items()):
            variables = psutil.Process().environ()  # as they were when this process started
    outermost = variables.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() else 0


def in_worker_process() -> bool:
    """Whether a nanny started this process, for a Dask worker alone."""
    from multiprocessing import current_process

    return current_process().name.startswith("Dask Worker")


def compute(graph: Mapping[Hashable, Any], keys: Sequence[Hashable]) -> Any:
    """Run a graph on the current scheduler. The threaded one uses ``thread_count`` threads."""
    limit = {"num_workers": thread_count()} if runs_on_threads() else {}
    return current_scheduler()(graph, keys, **limit)


def prefetch(function: Callable[[T], U], items: Iterable[T]) -> Iterator[tuple[T, Callable[[], U]]]:
    """Map on threads, a few items ahead. Yields each item, and a call that returns its result."""
    items = iter(items)
    if len(first := list(islice(items, 2))) < 2:
        yield from ((item, partial(function, item)) for item in first)
        return
    threads = min(thread_count(), _MOST_THREADS)
    waiting: deque[tuple[T, Callable[[], U]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in chain(first, items):
            waiting.append((item, pool.submit(function, item).result))
            if len(waiting) > threads + 1:
                yield waiting.popleft()
        yield from waiting


@contextmanager
def background_tasks() -> Iterator[Submit]:
    """Give a function that starts a task on a thread. Exiting waits for all, and raises errors."""
    threads = min(thread_count(), _MOST_THREADS)
    waiting: deque[Future[None]] = deque()

    def submit(task: Callable[[], None]) -> None:
        waiting.append(pool.submit(task))
        if len(waiting) > 2 * threads:
            waiting.popleft().result()

    with ThreadPoolExecutor(threads) as pool:
        yield submit
        for each in waiting:
            each.result()
