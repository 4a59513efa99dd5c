"""Writing runs of rows to Zarr in whole chunks: part of one costs a read and a second write."""

from typing import Any

import numpy as np

from daskmix.data.table import Box


class WholeChunks:
    """Takes a Zarr array's boxes in order. On one axis of rows, they wait for their chunk's end."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self._held: Any = ()

    def __setitem__(self, box: Box, values: Any) -> None:
        array = self._array
        if len(box) > 1:
            array[box] = values
            return
        if len(self._held):
            values = np.concatenate([self._held, values], dtype=array.dtype, casting="unsafe")
        start, stop = box[0].stop - len(values), box[0].stop
        if stop < array.shape[0]:
            stop -= stop % array.chunks[0]
        if stop > start:
            array[start:stop] = values[: stop - start]
        self._held = values[stop - start :]
