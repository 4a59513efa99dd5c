"""The data of an xarray variable, without the invalid values that only netCDF4 masks.

xarray keeps ``valid_range`` through arithmetic, which makes it meaningless. So it counts only while
the values are still those of the file.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from daskmix.core.arrays import Array
from daskmix.data.formats.grids.arrays import StoredChunks, is_long
from daskmix.data.formats.grids.cf_masking import (
    LIMITS,
    MISSING,
    PACKING,
    Validity,
    validity_of,
    zarr_limits,
)
from daskmix.data.formats.grids.origins import (
    Origin,
    map_origins,
    only_selects,
    origins,
    with_new_keys,
)
from daskmix.data.schema.columns import is_a, on_device
from daskmix.data.schema.table import Box

if TYPE_CHECKING:
    import dask.array as da

Stored = tuple[Any, StoredChunks, bool]
"""A variable's data, its stored chunks, and whether it is slow to read."""
Explainer = Callable[[str], AbstractContextManager[None]]


def in_memory(variable: xr.Variable) -> bool:
    return variable._in_memory  # xarray has no public way to ask without loading


def open_variable(array: xr.DataArray, explained: Explainer = nullcontext) -> Stored:  # type: ignore[assignment]
    """The data as an array in memory, a Dask array or a reader, with invalid values masked."""
    variable, validity = array.variable, _validity(array)
    if in_memory(variable):
        if on_device(variable.data):
            return variable.data, None, False
        return _mask_in_memory(array, validity), None, False
    if variable.chunks is not None:
        return _mask_lazily(variable.data, validity), variable.chunks, is_long(variable.data)
    return _Lazy(variable, validity, explained), preferred_chunks(variable), True


def load_masked(variable: xr.Variable) -> Array:
    """All the values of a variable that belongs to no DataArray."""
    data, _, _ = open_variable(xr.Dataset({"": variable.to_base_variable()})[""])
    if isinstance(data, _Lazy):
        return data[(slice(None),) * variable.ndim]
    return data.compute() if is_a(data, "dask.array", "Array") else data


def preferred_chunks(variable: xr.Variable) -> tuple[int, ...] | None:
    preferred = variable.encoding.get("preferred_chunks")
    return tuple(preferred.get(dim, 1) for dim in variable.dims) if preferred else None


def shown_box(index: Box) -> str:
    return ", ".join(f"{side.start or 0}:{side.stop or ''}" for side in index)


class _Lazy:
    """Slices of a variable that xarray reads from a file and decodes on demand."""

    def __init__(self, variable: xr.Variable, validity: Validity | None, explained: Explainer):
        self.variable, self.shape, self.dtype = variable, variable.shape, variable.dtype
        self.validity, self.explained = validity, explained
        self.masked = bool(validity and validity.masks) and self.dtype.kind in "iu"

    def __getitem__(self, index: Box) -> Array:
        with self.explained(f"cannot read [{shown_box(index)}] of"):
            values = self.variable[index].to_numpy()
        validity = self.validity
        return validity.mask_decoded(values) if validity and validity.masks else values


def _validity(array: xr.DataArray) -> Validity | None:
    """None unless the variable holds numbers and has the encoding with which it was read."""
    encoding = array.encoding
    dtype = np.dtype(encoding.get("dtype", "O"))
    if array.dtype.kind not in "iuf" or dtype.kind not in "iuf":
        return None
    if in_memory(array.variable) and not {"source", "compressors"} & set(encoding):
        return None  # The encoding may be one for a file that is yet to be written.
    netcdf = not {"compressors", "rasterio_dtype"} & set(encoding)  # neither Zarr nor GeoTIFF
    rules = {name: array.attrs[name] for name in (*MISSING, *LIMITS) if name in array.attrs}
    if not netcdf:
        rules = {name: rules[name] for name in MISSING if name in rules} | zarr_limits(rules, dtype)
    rules |= {name: encoding[name] for name in (*MISSING, *PACKING) if name in encoding}
    if "_Unsigned" in array.attrs:  # not decoded, so the limits are out of order
        rules = {name: rules[name] for name in MISSING if name in rules}
    validity = validity_of(rules, dtype, netcdf=netcdf)
    if "_FillValue" in encoding and "missing_value" not in rules:
        validity = replace(validity, missing=())  # xarray has masked it
    return None if validity.packed and array.dtype.kind != "f" else validity


def _mask_in_memory(array: xr.DataArray, validity: Validity | None) -> Array:
    values = array.to_numpy()
    if validity is None or not validity.masks:
        return values
    masked = validity.mask_decoded(values)
    lost = masked.mask if np.ma.isMaskedArray(masked) else np.isnan(masked) & ~np.isnan(values)
    return masked if lost.any() and not _was_edited(array, values[lost]) else values


def _was_edited(array: xr.DataArray, invalid: Array) -> bool:
    """Whether the file lacks these values. Arithmetic in place leaves the encoding as it was."""
    with suppress(ImportError, OSError, KeyError, ValueError, TypeError):
        if Path(source := array.encoding["source"]).is_file():
            with xr.open_dataset(source, cache=False) as file:
                # A variable that has lost its name may be any with the same attributes.
                alike = [each for each in file.values() if each.attrs.keys() == array.attrs.keys()]
                originals = [file[array.name]] if array.name in file else alike
                return bool(originals) and all(_lacks(each, array, invalid) for each in originals)
    return False


def _lacks(original: xr.DataArray, array: xr.DataArray, invalid: Array) -> bool:
    shared = [name for name in original.indexes if name in array.coords]
    original = original.sel({name: array[name].variable for name in shared})
    return original.size >= array.size and not np.isin(invalid, original.to_numpy()).all()


def _mask_lazily(data: "da.Array", validity: Validity | None) -> "da.Array":
    if not (is_a(data, "dask.array", "Array") and data.dtype.kind in "iuf" and only_selects(data)):
        return data
    # Each file's own rules apply where the encoding is lost, as by astype or to_dataarray, and to
    # joined files, which have the encoding of the first but may each be packed in another way.
    sources = list(origins(data))
    rules = set(map(_own_validity, sources))
    floats = data.dtype.kind == "f"
    if validity is None or (len(rules) > 1 and floats):
        holds_missing = floats or all(each.leaf.dtype.kind in "iu" for each in sources)
        if not (holds_missing and any(each and each.masks for each in rules)):
            return data
        masked = with_new_keys(map_origins(data, _MaskedOrigin))
        return masked if floats else masked.map_blocks(np.ma.asarray)
    if not validity.masks:
        return data
    meta = validity.mask_decoded(np.empty((0,) * data.ndim, data.dtype))
    return data.map_blocks(validity.mask_decoded, meta=meta)


def _own_validity(origin: Origin) -> Validity | None:
    variable = origin.array
    if not is_a(variable, "netCDF4", "Variable") or np.dtype(variable.dtype).kind not in "iuf":
        return None
    attributes = {name: variable.getncattr(name) for name in variable.ncattrs()}
    validity = validity_of(attributes, variable.dtype, netcdf=True)
    return validity if origin.decoded or not validity.packed else None


class _MaskedOrigin:
    def __init__(self, origin: Origin) -> None:
        self.leaf, self.validity = origin.leaf, _own_validity(origin)
        self.shape, self.dtype = self.leaf.shape, self.leaf.dtype

    def __getitem__(self, index: Box) -> Array:
        values = np.asarray(self.leaf[index])
        return self.validity.mask_decoded(values) if self.validity else values
