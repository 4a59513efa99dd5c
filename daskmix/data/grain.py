"""Local copies of variables whose stored chunks cut across the rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from daskmix.data.columns import is_a, on_device
from daskmix.data.formats.npy import NpyReader
from daskmix.data.lazy import as_dask
from daskmix.data.scheduler import current_client
from daskmix.data.scratch import require_scratch
from daskmix.data.table import Variable

LARGEST_BOX = 64 * 2**20


def along_the_grain(variables: Sequence[Variable]) -> dict[Variable, Variable]:
    """Copies that can be cut anywhere, for variables whose smallest box would be huge.

    A year of daily maps, one to a chunk, holds no whole row until every chunk has been read.
    """
    chunk_bytes, box_bytes = {}, 0
    for variable in variables:
        data = variable.data
        if not hasattr(data, "dtype") or data.dtype.kind not in "biufmM" or hasattr(data, "levels"):
            continue
        if is_a(data, "dask.array", "Array") and (
            current_client() or on_device(data._meta) or np.ma.isMaskedArray(data._meta)
        ):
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
        np.lib.format.open_memmap(path, "w+", data.dtype, data.shape)
        copy: Any = NpyReader(path)
        da.store(as_dask(data, variable.chunks), copy, lock=False, scheduler="threads")
        if hasattr(variable.holds, "release"):
            variable.holds.release()
        copies[variable] = replace(variable, data=copy, chunks=None, slow=False, holds=scratch)
    return copies
