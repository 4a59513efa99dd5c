"""Writing to Zarr in whole chunks, because writing part of one costs a read and a second write."""

import math
from collections.abc import Sequence
from functools import partial
from operator import call
from pathlib import Path
from typing import Any

import numpy as np
from google_crc32c import extend as extend_checksum
from zarr.codecs import Crc32cCodec

from daskmix.core.arrays import Array
from daskmix.data.formats.grids.zarr_chunks import overlaps
from daskmix.data.scheduler import Submit
from daskmix.data.schema.boxes import PARTITION_BYTES, choose_chunks
from daskmix.data.schema.table import Box, Variable

_WORTH_A_THREAD = 2**16
"""A chunk of fewer bytes is written in less time than a thread takes to start."""


def checked_layout() -> dict[str, Any]:
    """Zarr options for data that are quick to read, and whose damage shows."""
    return {"compressors": [Crc32cCodec()], "config": {"write_empty_chunks": True}}


def chunk_shape(shape: Sequence[int], width: int) -> tuple[int, ...]:
    """Stored chunks of whole rows, such that one of each column makes a partition."""
    chunks = choose_chunks(shape, [Variable(None, (), width=width)], PARTITION_BYTES)
    return tuple(map(max, chunks))


class ChunkWriter:
    """Assigns to a local array that has the ``checked_layout``.

    Whole chunks of numbers go straight to their files. Zarr would copy each several times.
    """

    def __init__(self, array: Any, submit: Submit = call) -> None:
        self.shape, self.chunks, self.dtype = array.shape, array.chunks, np.dtype(array.dtype)
        self._array, self._folder = array, Path(array.store.root, array.path)
        small = math.prod(self.chunks) * self.dtype.itemsize < _WORTH_A_THREAD
        self._submit = call if small else submit

    def __setitem__(self, box: Box, values: Array) -> None:
        box = (*box, *[slice(None)] * (len(self.shape) - len(box)))
        sides = [range(*side.indices(size)) for side, size in zip(box, self.shape, strict=True)]
        if self.dtype.kind not in "iuf" or not all(map(_is_whole, sides, self.chunks, self.shape)):
            self._array[box] = values
            return
        for place, inside, outside in overlaps(sides, self.chunks):
            self._submit(partial(self._write_part, place, inside, values[outside]))

    def write_rows(self, start: int, runs: list[Array]) -> None:
        """Write the chunk that begins at a row, from runs of its rows."""
        rows = sum(map(len, runs))
        if self.dtype.kind in "iuf" and rows == self.chunks[0]:
            place = start // rows, *[0] * (len(self.shape) - 1)
            self._submit(partial(self._write, place, runs))
        else:
            values = np.concatenate(runs, dtype=self.dtype, casting="unsafe")
            self[(slice(start, start + rows),)] = values

    def _write_part(self, place: tuple[int, ...], inside: Box, values: Array) -> None:
        if values.shape != self.chunks:
            values, part = np.full(self.chunks, self._array.fill_value, self.dtype), values
            values[inside] = part
        self._write(place, [values])

    def _write(self, place: tuple[int, ...], runs: list[Array]) -> None:
        path = self._folder / self._array.metadata.encode_chunk_key(place)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            checksum = 0
            for run in runs:
                data = np.ascontiguousarray(run, self.dtype.newbyteorder("<")).view(np.uint8)
                checksum = extend_checksum(checksum, data)
                file.write(data.data)
            file.write(checksum.to_bytes(4, "little"))


def _is_whole(side: range, step: int, size: int) -> bool:
    return not side.start % step and (side.stop == size or not side.stop % step)


class WholeChunks:
    """Takes an array's boxes in order, and buffers a table's rows until they fill a chunk."""

    def __init__(self, writer: ChunkWriter) -> None:
        self._writer = writer
        self._buffer: list[Array] = []

    def __setitem__(self, box: Box, values: Array) -> None:
        writer, row = self._writer, box[0].start
        if len(box) > 1:
            writer[box] = values
            return
        while len(values):
            start = row - row % writer.chunks[0]
            free = min(start + writer.chunks[0], writer.shape[0]) - row
            self._buffer.append(values[:free])
            if len(values) >= free:
                writer.write_rows(start, self._buffer)
                self._buffer = []
            values, row = values[free:], row + free
