"""Letting the device read an array where it lies on the host, if it is sent again and again."""

import threading
import weakref
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from daskmix.core.arrays import Array


@dataclass
class _Account:
    owner: weakref.ref[Any]
    sent: int = 0


class PageLocks:
    """Locking pages costs about as much as one copy, so an array is locked after it has had one."""

    def __init__(self) -> None:
        self._accounts: dict[int, _Account] = {}
        self._locked: dict[int, Array] = {}
        self._guard = threading.Lock()

    def cover(self, values: Array) -> bool:
        """Note that the values are about to be sent, and say whether their pages are locked."""
        owner = values
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        if not (isinstance(owner, np.ndarray) and owner.flags.owndata):  # it may be a mapped file
            return False
        with self._guard:
            account = self._accounts.get(id(owner))
            if account is None or account.owner() is not owner:
                account = self._accounts[id(owner)] = _Account(weakref.ref(owner))
            before, account.sent = account.sent, account.sent + values.nbytes
            if before <= owner.nbytes < account.sent:
                with suppress(cupy.cuda.runtime.CUDARuntimeError):  # the system may set a limit
                    cupy.cuda.runtime.hostRegister(owner.ctypes.data, owner.nbytes, 0)
                    self._locked[id(owner)] = owner
            return id(owner) in self._locked

    def release(self) -> None:
        while self._locked:
            cupy.cuda.runtime.hostUnregister(self._locked.popitem()[1].ctypes.data)

    def __del__(self) -> None:
        self.release()  # memory that is freed while locked would break later allocations
