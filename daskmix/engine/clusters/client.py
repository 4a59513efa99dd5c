"""The client that ``dm.cluster`` gives."""

import time
from typing import Any

from distributed import Client

from daskmix.core.errors import ClusterError
from daskmix.engine.clusters.launch import Launch
from daskmix.engine.clusters.settings import Settings
from daskmix.engine.clusters.watch import Watch


class WatchfulClient(Client):
    """A client that computes every graph under a ``Watch``."""

    def __init__(self, launch: Launch, settings: Settings) -> None:
        self.watch = Watch(self, settings.no_workers_timeout, launch.advice, launch.check)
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
            self.watch.check()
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
        return self.watch.get(dsk, keys, *args, **options)
