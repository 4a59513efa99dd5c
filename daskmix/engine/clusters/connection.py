"""Connecting to a cluster, and the client that ``dm.cluster`` gives."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import Client, Security

from daskmix.core.errors import ClusterError
from daskmix.engine.clusters.monitor import Monitor
from daskmix.engine.clusters.settings import ClusterSettings


@dataclass(frozen=True)
class Launch:
    """What each kind of cluster hands back once it has been asked to start."""

    connection: Mapping[str, Any]
    """The arguments of a ``Client``."""
    expected: int
    """How many workers to wait for, unless ``min_workers`` says otherwise."""
    advice: str
    """What to try when workers do not come."""
    check: Callable[[], None] = lambda: None
    """Raises if it is already known that they will not."""


@contextmanager
def join_existing(settings: ClusterSettings) -> Iterator[Launch]:
    """Use a scheduler that someone else started, and that stays up afterwards."""
    address, security = settings.address, None  # None: the keys in Dask's configuration, if any
    if settings.scheduler_file:
        try:
            address = json.loads(Path(settings.scheduler_file).read_text())["address"]
        except (ValueError, KeyError, TypeError):
            raise ClusterError(f"{settings.scheduler_file} names no scheduler address") from None
    if settings.tls_key:
        security = Security(
            require_encryption=True,
            tls_ca_file=settings.tls_ca_file,
            tls_client_cert=settings.tls_cert,
            tls_client_key=settings.tls_key,
        )
    yield Launch({"address": address, "security": security}, 1, "start workers, or raise timeout")


class MonitoredClient(Client):
    """A client that computes every graph under a ``Monitor``."""

    def __init__(self, launch: Launch, settings: ClusterSettings) -> None:
        self.monitor = Monitor(self, settings.no_workers_timeout, launch.advice, launch.check)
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
            self.monitor.check()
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
        return self.monitor.get(dsk, keys, *args, **options)
