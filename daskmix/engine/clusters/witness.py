"""Proving that a worker reads the same data as the driver.

A path that a worker cannot see does not always fail there: absent Zarr chunks may read as the
fill value, and a path on a local disk may hold another file.
"""

import socket
import uuid
import zlib
from collections import deque

import numpy as np

from daskmix.core.errors import DataError
from daskmix.data.source import Partition

_agreed: deque[str] = deque(maxlen=64)


class Witness:
    """Made on the driver from a partition that needs no Dask keys, and sent with the tasks."""

    def __init__(self, partition: Partition) -> None:
        self._partition, self._token = partition, uuid.uuid4().hex
        self._checksum = self._read()
        _agreed.append(self._token)

    def check(self) -> None:
        """Raise unless this process reads the same values. It reads only on the first call."""
        if self._token in _agreed:
            return
        try:
            problem = None if self._read() == self._checksum else "it reads other values"
        except (OSError, ValueError) as error:
            problem = str(error)
        if problem is not None:
            raise DataError(
                f"a worker on {socket.gethostname()} cannot see the data that this program sees; "
                "put them where every node has them at the same path, or in an object store. "
                f"On the worker: {problem}"
            )
        _agreed.append(self._token)

    def _read(self) -> int:
        features = self._partition.load().features
        return zlib.crc32(features.tobytes()) if isinstance(features, np.ndarray) else 0
