"""Converting a cube. xarray encodes it, so that its coordinates and attributes are kept."""

import math
import os
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr

from daskmix.core.arrays import Array, Data
from daskmix.core.errors import DataError, NoRows
from daskmix.data.formats.grids.arrays import as_dask
from daskmix.data.formats.grids.cf_masking import LIMITS, MISSING
from daskmix.data.formats.grids.cubes import grid_mapping
from daskmix.data.reading.binding import readable_variables
from daskmix.data.reading.rechunking import gives_masked
from daskmix.data.scheduler import current_client, thread_count
from daskmix.data.schema.table import Cube, Variable
from daskmix.data.writing.grids import finish, missing_integer, storable_name, unstack
from daskmix.data.writing.whole_chunks import ChunkWriter, checked_layout, chunk_shape

if TYPE_CHECKING:
    from distributed import Client


def write_cube(X: Data, cube: Cube, names: Sequence[str] | None, path: Path, purpose: str) -> None:
    dataset = cube.dataset
    if names is not None:
        projections = [each for name in names for each in grid_mapping(dataset.variables[name])]
        dataset = dataset[list(dict.fromkeys([*names, *filter(dataset.__contains__, projections)]))]
    dataset = unstack(dataset)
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

    copies, original = readable_variables(X, list(variables.values())), dataset.variables
    from_dask = any(isinstance(each.data, da.Array) for each in variables.values())
    client = current_client() if from_dask else None
    dataset = dataset.drop_encoding()
    for name, own in dataset.variables.items():
        own.attrs = _attributes(original[name])
    for name in list(dataset.xindexes):
        if dataset[name].dtype.kind in "iu" and np.ma.is_masked(labels := cube.read(name)[0]):
            dataset[name] = name, labels.astype(float).filled(np.nan), dataset[name].attrs
    for name, variable in variables.items():
        old, copy = dataset.variables[name], copies[variable]
        target = tuple(steps.get(dim, -1) for dim in old.dims)
        lazy = as_dask(copy.data, copy.chunks or target)
        marker: dict[str, int] = {}
        if gives_masked(copy.data):
            lazy, marker = _fill_integers(lazy, old.attrs, client)
        lazy = lazy.rechunk(target)
        if lazy.dtype.kind in "OT" and "calendar" not in cube.dataset[name].encoding:
            lazy = lazy.map_blocks(_text, dtype=np.dtypes.StringDType())
        dataset[name] = (old.dims, lazy, old.attrs | marker)
    stored: dict[Hashable, str] = {}
    for name in dataset.data_vars:
        stored[name] = storable_name(str(name), [*map(str, dataset.coords), *stored.values()])
    _store(dataset.rename_vars(stored), path, client)
    dims = [str(dim) for dim in cube.across if dim in dataset.dims]
    finish(zarr.open_group(path), purpose, variables=stored, feature_dims=dims)


def _attributes(variable: xr.Variable) -> dict[str, Any]:
    """The attributes to keep. Valid ranges were applied on reading, and may be in packed units."""
    kept = {key: value for key, value in variable.attrs.items() if key not in LIMITS}
    return kept | {k: v for k, v in variable.encoding.items() if k in ("grid_mapping", "bounds")}


def _fill_integers(
    lazy: da.Array, attributes: dict[str, Any], client: "Client | None"
) -> tuple[da.Array, dict[str, int]]:
    """Plain integers, and the attribute that marks their missing values if they have any."""
    if any(key in attributes for key in MISSING):  # not decoded by xarray
        missing = np.ravel(next(attributes[key] for key in MISSING if key in attributes))[0]
        return lazy.map_blocks(_fill_masked, lazy.dtype, missing, meta=np.empty(0, lazy.dtype)), {}
    masks = lazy.map_blocks(np.ma.getmaskarray, meta=np.empty(0, bool))
    if not _compute(masks.any(), client):
        return lazy.map_blocks(np.ma.getdata, meta=np.empty(0, lazy.dtype)), {}
    wider = np.dtype(f"i{2 * lazy.dtype.itemsize}") if lazy.dtype.itemsize < 8 else lazy.dtype
    missing = missing_integer(wider)
    return lazy.map_blocks(_fill_masked, wider, missing, meta=np.empty(0, wider)), {
        "missing_value": missing
    }


def _fill_masked(values: Array, dtype: np.dtype, missing: int) -> Array:
    return np.ma.filled(values.astype(dtype), missing)


def _compute(lazy: Any, client: "Client | None") -> Any:
    if client is not None:
        return dask.compute(lazy, scheduler=client)[0]
    return dask.compute(lazy, scheduler="threads", num_workers=thread_count())[0]


def _store(dataset: xr.Dataset, path: Path, client: "Client | None") -> None:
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
    _compute(write, client)


def _text(values: Array) -> Array:
    # NumPy before 2.3 would write bytes as their repr.
    decoded = np.frompyfunc(lambda cell: cell.decode() if isinstance(cell, bytes) else cell, 1, 1)
    return np.where(pd.isna(values), "", decoded(values)).astype(np.dtypes.StringDType())
