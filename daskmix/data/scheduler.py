"""Where Dask computes at present, without the slow import of ``distributed`` that Dask makes."""

import sys
from collections.abc import Hashable, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from daskmix.data.columns import is_a


class Deferred(NamedTuple):
    """Results for each row that are yet to be computed."""

    graph: Mapping[Hashable, Any]
    keys: Sequence[Hashable]
    """One for each partition. It gives a list of (rows, ...) arrays."""


def current_scheduler() -> Any:
    """The function that runs graphs."""
    from dask import base, config, threaded

    chosen = "distributed" in sys.modules or config.get("scheduler", None)
    return (chosen and base.get_scheduler()) or threaded.get


def is_default() -> bool:
    """Whether graphs would run on this process's threads."""
    return "dask" not in sys.modules or current_scheduler() is import_module("dask.threaded").get


def current_client() -> Any:
    """The ``distributed.Client`` that computations go to, if any."""
    if "distributed" not in sys.modules:
        return None
    owner = getattr(current_scheduler(), "__self__", None)
    return owner if is_a(owner, "distributed", "Client") else None


def thread_count() -> int:
    """As many threads as Dask's threaded scheduler would use."""
    import dask.system

    if dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded"):
        return 1
    return int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)


def compute(graph: Mapping[Any, Any], keys: list[Any]) -> Any:
    return current_scheduler()(graph, keys)
