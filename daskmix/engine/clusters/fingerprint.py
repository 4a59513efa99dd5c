"""Proving that a worker reads the same data as the driver.

A path that a worker cannot see does not always fail there: absent Zarr chunks may read as the
fill value, and a path on a local disk may hold another file.
"""

import socket
import uuid
from collections import deque
from typing import Any

from daskmix.core.errors import DataError
from daskmix.data.source import Partition, Source
from daskmix.engine.checksum import checksum

_agreed: deque[str] = deque(maxlen=64)


class Fingerprint:
    """Made on the driver from a partition that needs no Dask keys, and sent with the tasks.

    The driver reads the partition when the fingerprint first leaves it, so threads pay nothing.
    """

    def __init__(self, partition: Partition) -> None:
        self._partition, self._token = partition, uuid.uuid4().hex
        self._seen: int | str | None = None
        """The driver's checksum, or why it has none."""

    def __getstate__(self) -> dict[str, Any]:
        if self._seen is None:
            self._seen = self._read()
        return self.__dict__

    def check(self) -> None:
        """Raise unless this process reads the same values. It reads only on the first call."""
        if self._seen is None or self._token in _agreed:
            return
        if isinstance(self._seen, str):
            raise DataError(self._seen)
        if (found := self._read()) != self._seen:
            problem = found if isinstance(found, str) else "it reads other values"
            raise DataError(
                f"a worker on {socket.gethostname()} cannot see the data that this program sees; "
                "put them where every node has them at the same path, or in an object store. "
                f"On the worker: {problem}"
            )
        _agreed.append(self._token)

    def _read(self) -> int | str:
        try:
            return checksum(self._partition.load(), 0)
        except (OSError, ValueError) as error:
            return str(error)


def fingerprint_of(source: Source) -> Fingerprint | None:
    """None if the rows reach the workers through Dask, and not by a path."""
    stored = source.partitions and not (source.in_memory or source.graph)
    return Fingerprint(source.partitions[0]) if stored else None
