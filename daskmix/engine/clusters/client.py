"""A client whose computations fail with a reason, where Dask's would hang or mix versions."""

import asyncio
import time
from typing import Any

from distributed import Client, KilledWorker
from distributed.client import FutureCancelledError, futures_of

from daskmix.engine.clusters.errors import ClusterError
from daskmix.engine.clusters.launch import Launch
from daskmix.engine.clusters.settings import Settings


class WatchfulClient(Client):
    """It watches from the client's side, so a shared scheduler keeps its own settings."""

    def __init__(self, launch: Launch, settings: Settings) -> None:
        self.strangers: dict[str, str] = {}
        """A complaint for each worker that must not be used, by address."""
        self._launch, self._settings = launch, settings
        try:
            super().__init__(**launch.connection, timeout=min(settings.timeout, 30))
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise ClusterError(
                f"cannot connect to the scheduler ({error}); check that it runs, its address "
                "and, for tls://, tls_ca_file, tls_cert and tls_key"
            ) from error

    def await_workers(self) -> None:
        """Wait, for at most ``timeout``, until enough workers have joined."""
        wanted, limit = self._settings.min_workers or self._launch.expected, self._settings.timeout
        deadline = time.monotonic() + limit
        while (joined := len(self.nthreads())) < wanted:
            self._check()
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"{joined} of {wanted} worker(s) joined within {limit:g} s (timeout); "
                    f"{self._launch.advice}"
                )
            time.sleep(0.1)

    def get(self, dsk: Any, keys: Any, *args: Any, **options: Any) -> Any:
        """What Dask calls to compute a graph."""
        if not options.get("sync", True) or self.asynchronous:
            return super().get(dsk, keys, *args, **options)
        if self.strangers:
            for gone in set(self.strangers) - set(self.nthreads()):
                del self.strangers[gone]
        self._check()
        futures = super().get(dsk, keys, *args, **options | {"sync": False})
        try:
            return self.sync(self._watch, futures)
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
            self._refuse_strangers()  # they explain any other error, and spoil any result

    async def _watch(self, futures: Any) -> Any:
        result = asyncio.ensure_future(self.gather(futures, asynchronous=True))
        limit, staffed = self._settings.no_workers_timeout, time.monotonic()
        try:
            while not (await asyncio.wait([result], timeout=1))[0]:
                self._check()
                if self.status != "running" or await self.scheduler.ncores_running():
                    staffed = time.monotonic()
                elif time.monotonic() - staffed > limit:
                    raise ClusterError(
                        f"no worker has been running for {limit:g} s (no_workers_timeout): all "
                        f"are lost, or paused for lack of memory; {self._launch.advice}"
                    )
            return result.result()
        finally:
            result.cancel()

    def _check(self) -> None:
        self._refuse_strangers()
        self._launch.check()

    def _refuse_strangers(self) -> None:
        for message in list(self.strangers.values()):
            raise ClusterError(message)
