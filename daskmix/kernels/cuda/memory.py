"""The device's memory: how much there is, and copying rows into it."""

import threading

import cupy
import cupyx
import numpy as np

from daskmix.core.arrays import Array

_own = threading.local()
_queue = threading.Semaphore(3)  # enough to keep the link busy; parameters wait behind them
_LONGEST_LINE = 2**31  # bytes, for a copy in two dimensions


def capacity() -> int:
    """Bytes of memory on the device, or CuPy's limit if that is less."""
    total = cupy.cuda.runtime.memGetInfo()[1]
    return int(min(cupy.get_default_memory_pool().get_limit() or total, total))


def has_memory() -> bool:
    """Whether a quarter of the memory is still free to work in."""
    pool, total = cupy.get_default_memory_pool(), capacity()
    free = min(cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes(), total - pool.used_bytes())
    return bool(free > total // 4)


class Receiver:
    """A (rows, d) array on the device, which any number of threads fill at once.

    Each has a stream of its own, so that the copies run beside the kernels, and goes through
    page-locked memory, which the device reads at full speed. The array has the dtype and order of
    ``like``, so that no conversion is left to the host.
    """

    def __init__(self, rows: int, like: Array) -> None:
        dtype = like.dtype if like.itemsize <= 8 else np.dtype(np.float64)
        by_column = like.strides[0] < like.strides[1] and rows * dtype.itemsize < _LONGEST_LINE
        self._order = "F" if by_column else "C"
        self._array = cupy.empty((rows, like.shape[1]), dtype, self._order)
        self._others: list[tuple[int, Array]] = []
        # The pool may have handed out memory that kernels in the queue have yet to finish with.
        self._vacated = cupy.cuda.get_current_stream().record()

    def send(self, first: int, values: Array, locked: bool = False) -> None:
        """Copy values, whose pages may be ``locked`` already, to the rows from number ``first``."""
        array, runtime = self._array, cupy.cuda.runtime
        if not isinstance(values, np.ndarray) or (values.dtype != array.dtype != np.float64):
            self._others.append((first, values))
            return
        if not values.size:
            return
        lines = values.shape[1] if self._order == "F" else 1
        step, pitch = values.strides
        by_column = step == values.itemsize and step * len(values) <= pitch < _LONGEST_LINE
        fits = by_column if lines > 1 else values.flags.c_contiguous
        if not (locked and fits and values.dtype == array.dtype):
            given, values = values, cupyx.empty_pinned(values.shape, array.dtype, self._order)
            values[...] = given
        length = values.nbytes // lines
        pitches = (array.strides[1], values.strides[1]) if lines > 1 else (length, length)
        if not hasattr(_own, "stream"):
            _own.stream = cupy.cuda.Stream(non_blocking=True)
        _own.stream.wait_event(self._vacated)
        target = array.data.ptr + first * array.strides[0], pitches[0]
        source, kind = (values.ctypes.data, pitches[1]), runtime.memcpyHostToDevice
        with _queue:
            runtime.memcpy2DAsync(*target, *source, length, lines, kind, _own.stream.ptr)
            _own.stream.synchronize()

    def finished(self) -> Array:
        """The array, with the values that had another dtype or were on the device already."""
        array = self._array
        if any(values.dtype != array.dtype for _, values in self._others):
            array = array.astype(np.float64, copy=False)
        for first, values in self._others:
            array[first : first + len(values)] = cupy.asarray(values)
        return array
