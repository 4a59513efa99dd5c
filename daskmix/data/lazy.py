"""Dask arrays: making one from a reader, and telling whether one is costly to compute."""

import secrets
from functools import partial
from typing import Any

import numpy as np

from daskmix.data.block import Coded
from daskmix.data.columns import on_device


def is_long(array: Any) -> bool:
    """Whether a Dask array is computed in more steps than a read and a cast."""
    from dask.array.utils import meta_from_array

    return len(getattr(array.dask, "layers", ())) > 3 and not on_device(meta_from_array(array))


def as_dask(data: Any, chunks: Any) -> Any:
    """An array or a reader as a Dask array, with nothing copied or hashed."""
    import dask.array as da

    if isinstance(data, da.Array):
        return data
    return da.map_blocks(
        partial(_chunk_of, data),
        name=f"read-{secrets.token_hex(8)}",
        chunks=da.core.normalize_chunks(chunks, data.shape),
        meta=np.empty((0,) * len(data.shape), data.dtype),
    )


def _chunk_of(reader: Any, block_info: Any = None) -> Any:
    values = reader[tuple(slice(*ends) for ends in block_info[None]["array-location"])]
    return values.codes if isinstance(values, Coded) else values
