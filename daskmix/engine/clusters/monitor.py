"""Computations that fail with a reason, where Dask's would hang or mix versions."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, KilledWorker
from distributed.client import FutureCancelledError, futures_of

from daskmix.core.errors import ClusterError
from daskmix.engine.clusters.versions import check_versions

_TIMEOUT = "daskmix.no_workers_timeout"


@dataclass
class Monitor:
    """It watches from the client's side, so a shared scheduler keeps its own settings."""

    client: Client
    no_workers_timeout: float
    advice: str
    check_launch: Callable[[], None] = lambda: None
    mismatches: dict[str, str] = field(default_factory=dict)
    """A complaint for each worker that must not be used, by address."""

    def get(self, dsk: Any, keys: Any, *args: Any, **options: Any) -> Any:
        """Compute a graph."""
        if self.mismatches:
            for gone in set(self.mismatches) - set(self.client.nthreads()):
                del self.mismatches[gone]
        self.check()
        futures = self.client.get(dsk, keys, *args, **options | {"sync": False})
        try:
            return self.client.sync(self._gather, futures)
        except KilledWorker as error:
            raise ClusterError(
                f"{error.allowed_failures + 1} workers died in turn on the same task, most likely "
                "out of memory; raise memory, lower threads, or store the data in smaller chunks"
            ) from error
        except FutureCancelledError as error:
            if error.reason != "scheduler-connection-lost":
                raise
            raise ClusterError("the connection to the scheduler was lost") from error
        finally:
            for future in futures_of(futures):
                future.release()
            self._refuse_mismatches()  # they explain any other error, and spoil any result

    async def _gather(self, futures: Any) -> Any:
        client, limit, staffed = self.client, self.no_workers_timeout, time.monotonic()
        result = asyncio.ensure_future(client.gather(futures, asynchronous=True))
        try:
            while not (await asyncio.wait([result], timeout=1))[0]:
                self.check()
                if client.status != "running" or await client.scheduler.ncores_running():
                    staffed = time.monotonic()
                elif time.monotonic() - staffed > limit:
                    raise ClusterError(
                        f"no worker has been running for {limit:g} s (no_workers_timeout): all "
                        f"are lost, or paused for lack of memory; {self.advice}"
                    )
            return result.result()
        finally:
            result.cancel()

    def check(self) -> None:
        self._refuse_mismatches()
        self.check_launch()

    def _refuse_mismatches(self) -> None:
        if messages := list(self.mismatches.values()):
            raise ClusterError(messages[0])


@contextmanager
def monitor_for(client: Client) -> Iterator[Monitor]:
    """The monitor that ``dm.cluster`` gave the client, or one for a client of the user's own."""
    if isinstance(monitor := getattr(client, "monitor", None), Monitor):
        yield monitor
        return
    queued = getattr(client.cluster, "plan", None) or getattr(client.cluster, "_adaptive", None)
    limit = parse_timedelta(dask.config.get(_TIMEOUT, 1800 if queued else 120))
    monitor = Monitor(client, limit, f"start workers, or raise {_TIMEOUT} in Dask's configuration")
    with check_versions(client, monitor.mismatches):
        yield monitor
