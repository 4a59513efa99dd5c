"""A scheduler that someone else started, and that stays up afterwards."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distributed import Security

from daskmix.core.errors import ClusterError
from daskmix.engine.clusters.launch import Launch
from daskmix.engine.clusters.settings import Settings


@contextmanager
def start(settings: Settings) -> Iterator[Launch]:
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
