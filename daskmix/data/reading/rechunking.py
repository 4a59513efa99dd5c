"""Local copies of variables whose stored chunks cut across the rows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from daskmix.core.arrays import Array
from daskmix.data.files.staging import require_scratch
from daskmix.data.formats.grids.arrays import NpyReader, as_dask
from daskmix.data.scheduler import current_client, thread_count
from daskmix.data.schema.columns import is_a, on_device
from daskmix.data.schema.table import Box, Variable

LARGEST_BOX = 64 * 2**20


def rechunk_by_rows(variables: Sequence[Variable]) -> dict[Variable, Variable]:
    """Copies that can be cut anywhere, for variables whose smallest box would be huge.

    A year of daily maps, one to a chunk, holds no whole row until every chunk has been read.
    """
    chunk_bytes, box_bytes = {}, 0
    for variable in variables:
        data = variable.data
        if not hasattr(data, "dtype") or data.dtype.kind not in "biufmM" or hasattr(data, "levels"):
            continue
        if is_a(data, "dask.array", "Array") and (current_client() or on_device(_meta_of(data))):
            continue
        sides = np.minimum([np.max(steps) for steps in variable.chunks or ()], data.shape).tolist()
        rows = math.prod(
            n for n, axis in zip(sides, variable.axes, strict=True) if axis is not None
        )
        chunk_bytes[variable] = math.prod(sides) * data.dtype.itemsize
        box_bytes += rows * variable.width * data.dtype.itemsize
    if box_bytes <= max(LARGEST_BOX, 2 * max(chunk_bytes.values(), default=0)):
        return {}

    import dask.array as da

    size = sum(math.prod(each.data.shape) * each.data.dtype.itemsize for each in chunk_bytes)
    scratch, copies = require_scratch("data whose chunks cut across the rows", size), {}
    for number, variable in enumerate(chunk_bytes):
        data, path = variable.data, str(scratch.path / f"{number}.npy")
        copy: Array = _blank(path, data.dtype, data.shape)
        if gives_masked(data):
            copy = _MaskedCopy(copy, _blank(f"{path}.mask", np.dtype(bool), data.shape))
        lazy = as_dask(data, variable.chunks)
        da.store(lazy, copy, lock=False, scheduler="threads", num_workers=thread_count())
        if release := getattr(variable.holds, "release", None):
            release()
        copies[variable] = replace(variable, data=copy, chunks=None, slow=False, holds=scratch)
    return copies


def gives_masked(data: object) -> bool:
    """Whether the slices of an array or a reader are masked arrays."""
    if is_a(data, "dask.array", "Array"):
        data = _meta_of(data)
    return np.ma.isMaskedArray(data) or getattr(data, "masked", False)


def _meta_of(array: Array) -> Array:
    from dask.array.utils import meta_from_array

    return meta_from_array(array)


def _blank(path: str, dtype: np.dtype, shape: tuple[int, ...]) -> NpyReader:
    np.lib.format.open_memmap(path, "w+", dtype, shape)
    return NpyReader(path)


class _MaskedCopy:
    """A masked array in two files."""

    masked = True

    def __init__(self, values: NpyReader, mask: NpyReader) -> None:
        self.values, self.mask, self.shape, self.dtype = values, mask, values.shape, values.dtype

    def __getitem__(self, index: Box) -> Array:
        return np.ma.MaskedArray(self.values[index], self.mask[index])

    def __setitem__(self, index: Box, values: Array) -> None:
        self.values[index] = np.ma.getdata(values)
        if np.ma.is_masked(values):
            self.mask[index] = values.mask
