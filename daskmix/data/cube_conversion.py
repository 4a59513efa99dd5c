"""Converting a cube. xarray encodes it, so that its coordinates and attributes are kept."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import zarr

from daskmix.core.errors import DataError, NoRows
from daskmix.data.binding import prepared
from daskmix.data.lazy import as_dask
from daskmix.data.outputs.grids import (
    finish,
    storable,
    unstacked,
)
from daskmix.data.outputs.whole_chunks import ChunkWriter, checked_layout, chunk_shape
from daskmix.data.scheduler import current_client
from daskmix.data.table import Cube, Variable


def write_cube(X: Any, cube: Cube, names: Sequence[str] | None, path: Path, purpose: str) -> None:
    dataset = unstacked(cube.dataset if names is None else cube.dataset[list(names)])
    along = [dim for dim in cube.along if dim in dataset.dims]
    variables = {}
    for name, old in dataset.variables.items():
        if old.ndim and name not in cube.dataset.xindexes:
            data, chunks, _ = cube.read(name)
            axes = tuple(along.index(dim) if dim in along else None for dim in old.dims)
            width = math.prod(size for dim, size in old.sizes.items() if dim not in along)
            variables[name] = Variable(data, axes, chunks, width)
    shape = [dataset.sizes[dim] for dim in along]
    if not all(shape):
        raise NoRows("the input has no rows; check the path or the filter that produced it")
    width = sum(each.size for each in dataset.data_vars.values()) // math.prod(shape)
    steps = dict(zip(along, chunk_shape(shape, max(1, width)), strict=True))

    copies, dataset = prepared(X, list(variables.values())), dataset.drop_encoding()
    for name, variable in variables.items():
        old, copy = dataset.variables[name], copies[variable]
        target = tuple(steps.get(dim, -1) for dim in old.dims)
        lazy = as_dask(copy.data, copy.chunks or target).rechunk(target)
        if lazy.dtype.kind in "OT" and "calendar" not in cube.dataset[name].encoding:
            lazy = lazy.map_blocks(_text, dtype=np.dtypes.StringDType())
        dataset[name] = (old.dims, lazy, old.attrs)
    stored: dict[Any, str] = {}
    for name in dataset.data_vars:
        stored[name] = storable(str(name), [*map(str, dataset.coords), *stored.values()])
    from_dask = any(isinstance(each.data, da.Array) for each in variables.values())
    _store(dataset.rename_vars(stored), path, current_client() if from_dask else None)
    dims = [str(dim) for dim in cube.across if dim in dataset.dims]
    finish(zarr.open_group(path), purpose, variables=stored, feature_dims=dims)


def _store(dataset: Any, path: Path, client: Any) -> None:
    """Write from this process, unless the data lie with a client's workers."""
    codecs = {"compressors": checked_layout()["compressors"]}
    write = dataset.to_zarr(
        path,
        zarr_format=3,
        consolidated=False,
        write_empty_chunks=True,
        encoding={name: dict(codecs) for name in dataset.variables},
        compute=False,
    )
    if client is not None and not all(client.run(os.path.isdir, str(path)).values()):
        raise DataError(f"the workers cannot see {path.parent}; choose a shared folder")
    lazy = {name: each for name, each in dataset.variables.items() if each.chunks is not None}
    if lazy and all(each.ndim and each.dtype.kind in "iuf" for each in lazy.values()):
        # xarray has nothing to encode, so the chunks can go straight to their files.
        writers: Any = [ChunkWriter(zarr.open_array(path, path=str(name))) for name in lazy]
        write = da.store([each.data for each in lazy.values()], writers, lock=False, compute=False)
    dask.compute(write, scheduler=client or "threads")


def _text(values: Any) -> Any:
    # NumPy before 2.3 would write bytes as their repr.
    decoded = np.frompyfunc(lambda cell: cell.decode() if isinstance(cell, bytes) else cell, 1, 1)
    return np.where(pd.isna(values), "", decoded(values)).astype(np.dtypes.StringDType())
