"""Where Dask computes at present, without the slow import of ``distributed`` that Dask makes."""

import sys
from collections.abc import Mapping
from typing import Any

from daskmix.data.columns import is_a


def current_scheduler() -> Any:
    """The function that runs graphs."""
    from dask import base, config, threaded

    chosen = "distributed" in sys.modules or config.get("scheduler", None)
    return (chosen and base.get_scheduler()) or threaded.get


def current_client() -> Any:
    """The ``distributed.Client`` that computations go to, if any."""
    if "distributed" not in sys.modules:
        return None
    owner = getattr(current_scheduler(), "__self__", None)
    return owner if is_a(owner, "distributed", "Client") else None


def compute(graph: Mapping[Any, Any], keys: list[Any]) -> Any:
    return current_scheduler()(graph, keys)
