"""Writing to Zarr in whole chunks: part of one costs a read and a second write."""

from functools import partial
from operator import call
from pathlib import Path
from typing import Any

import numpy as np
from google_crc32c import value as checksum
from zarr.codecs import Crc32cCodec

from daskmix.data.ahead import Later
from daskmix.data.formats.zarr_chunks import overlaps
from daskmix.data.table import Box


def checked_layout() -> dict[str, Any]:
    """Zarr options for data that are quick to read, and whose damage shows."""
    return {"compressors": [Crc32cCodec()], "config": {"write_empty_chunks": True}}


class ChunkWriter:
    """Assigns to a local array that has the ``checked_layout``.

    Whole chunks of numbers go straight to their files. Zarr would copy each several times.
    """

    def __init__(self, array: Any, later: Later = call) -> None:
        self.shape, self.chunks, self.dtype = array.shape, array.chunks, np.dtype(array.dtype)
        self._array, self._folder = array, Path(array.store.root, array.path)
        self._later = later

    def __setitem__(self, box: Box, values: Any) -> None:
        box = (*box, *[slice(None)] * (len(self.shape) - len(box)))
        sides = [range(*side.indices(size)) for side, size in zip(box, self.shape, strict=True)]
        if self.dtype.kind not in "iuf" or not all(map(_is_whole, sides, self.chunks, self.shape)):
            self._array[box] = values
            return
        for place, inside, outside in overlaps(sides, self.chunks):
            self._later(partial(self._write, place, inside, values[outside]))

    def _write(self, place: tuple[int, ...], inside: Box, values: Any) -> None:
        if values.shape != self.chunks:
            values, part = np.full(self.chunks, self._array.fill_value, self.dtype), values
            values[inside] = part
        data = np.ascontiguousarray(values, self.dtype.newbyteorder("<")).view(np.uint8)
        path = self._folder / self._array.metadata.encode_chunk_key(place)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines([data.data, checksum(data).to_bytes(4, "little")])


def _is_whole(side: range, step: int, size: int) -> bool:
    return not side.start % step and (side.stop == size or not side.stop % step)


class WholeChunks:
    """Takes an array's boxes in order. On one axis of rows, they wait for their chunk's end."""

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
            array[(slice(start, stop),)] = values[: stop - start]
        self._held = values[stop - start :]
