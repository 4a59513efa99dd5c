"""The device's memory: how much there is, and copying rows into it."""

import threading
from collections.abc import Callable

import cupy
import cupyx

from daskmix.core.arrays import Array

_own = threading.local()


def capacity() -> int:
    """Bytes of memory on the device, or CuPy's limit if that is less."""
    total = cupy.cuda.runtime.memGetInfo()[1]
    return int(min(cupy.get_default_memory_pool().get_limit() or total, total))


def has_room() -> bool:
    """Whether a quarter of the memory is still free to work in."""
    pool, total = cupy.get_default_memory_pool(), capacity()
    free = min(cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes(), total - pool.used_bytes())
    return bool(free > total // 4)


def receiver(rows: int, d: int) -> tuple[Array, Callable[[int, Array], None]]:
    """An empty (rows, d) array that is feature-major, and ``send(first row, values)`` to fill it.

    Any number of threads can send at once. Each has a stream of its own, so that the copies run
    beside the kernels, and goes through page-locked memory, which the device reads at full speed.
    """
    x = cupy.empty((d, rows))
    # The pool may have handed out memory that kernels in the queue have yet to finish with.
    vacated = cupy.cuda.get_current_stream().record()

    def send(first: int, values: Array) -> None:
        if not values.size:
            return
        if not hasattr(_own, "stream"):
            _own.stream = cupy.cuda.Stream(non_blocking=True)
        if isinstance(values, cupy.ndarray):
            x[:, first : first + len(values)] = cupy.asarray(values).T
            cupy.cuda.get_current_stream().synchronize()
            return
        order = "F" if values.strides[0] < values.strides[1] else "C"
        dtype = values.dtype if values.itemsize <= 8 else x.dtype
        pinned = cupyx.empty_pinned(values.shape, dtype, order)
        pinned[...] = values
        with _own.stream as stream:
            arrived = cupy.empty(values.shape, dtype, order)
            arrived.set(pinned, stream)
            stream.wait_event(vacated)
            x[:, first : first + len(values)] = arrived.T
            stream.synchronize()

    return x.T, send
