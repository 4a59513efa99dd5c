"""NetCDF and HDF5 files."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from daskmix.core.errors import DataError, NoRows
from daskmix.data.formats import cubes
from daskmix.data.formats.arrays import open_stored
from daskmix.data.location import Location, require
from daskmix.data.table import Box, Hints, Table


def open_netcdf(path: str, location: Location, hints: Hints) -> Table:
    dataset = netcdf_dataset(path, location)
    explained = Location(location.shown).explained
    return cubes.open_cube(
        dataset,
        hints,
        lambda name: cubes.stored(dataset.variables[name], explained),
        _File(dataset),
    )


class _File:
    """Closes a dataset's file, which frees its lock and its cache. A later read opens it again."""

    def __init__(self, dataset: Any) -> None:
        self.close = self.release = dataset.close

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


def netcdf_dataset(path: str, location: Location) -> Any:
    require("netCDF4", "netcdf", "NetCDF files")
    with location.explained():
        dataset = xr.open_dataset(
            path, engine="netcdf4", group=location.group, cache=False, create_default_indexes=False
        )
        with Path(path).open("rb") as file:
            classic = file.read(3) == b"CDF"
        # The library reads the missing end of a classic file as zeros.
        if classic and Path(path).stat().st_size < sum(
            each.size * np.dtype(each.encoding.get("dtype", "S1")).itemsize
            for each in dataset.variables.values()
        ):
            raise DataError(f"{location.shown} is shorter than its variables; copy it again")
        if not dataset.variables:
            raise DataError(f"{location.shown} has no variables; try dm.open(path, group=...)")
        whole = cubes.indexed(dataset)
    if whole is not dataset:
        whole.set_close(dataset.close)
    dataset.close()  # It opens again when it is read.
    return whole


class Hdf5Reader:
    """Slices of an HDF5 dataset, or of one field of it."""

    def __init__(self, path: str, dataset: Any, field: str | None = None) -> None:
        self.path, self.name, self.field = path, dataset.name, field
        self.shape, self.chunks = dataset.shape, dataset.chunks
        self.dtype = dataset.dtype if field is None else dataset.dtype[field]
        self.slow = dataset.compression is not None

    def __getitem__(self, index: Box) -> Any:
        import h5py

        where = f"cannot read {self.name} from row {index[0].start or 0:,} of"
        with Location(self.path).explained(where), h5py.File(self.path, "r") as file:
            dataset = file[self.name]
            return (dataset if self.field is None else dataset.fields(self.field))[index]


def open_hdf5(path: str, location: Location, hints: Hints) -> Table:
    h5py = require("h5py", "hdf5", "HDF5 files")
    with location.explained(), h5py.File(path, "r") as file:
        node = file[location.group or "/"]
        found = {"": node} if isinstance(node, h5py.Dataset) else {}
        if not found:
            node.visititems(found.__setitem__)
        if any("pandas_type" in each.attrs for each in found.values()):
            raise DataError(f"{location.shown} is in pandas' own layout; pass pd.read_hdf(path)")
        datasets = {n: d for n, d in found.items() if isinstance(d, h5py.Dataset) and d.shape}
        conventional = any(
            each.is_scale or {"scale_factor", "add_offset", "_FillValue"} & set(each.attrs)
            for each in datasets.values()
        )
        readers = {
            "/".join(filter(None, (name if len(datasets) > 1 or not field else "", field))): (
                Hdf5Reader(path, dataset, field)
            )
            for name, dataset in datasets.items()
            for field in dataset.dtype.names or [None]
        }
    if not readers or not any(math.prod(reader.shape) for reader in readers.values()):
        raise NoRows(f"{location.shown} has no rows: it holds no dataset with values")
    if conventional and "" in readers:
        raise DataError(
            f"{location.group!r} has CF attributes that need its whole group; open that, and "
            "name the variable with features="
        )
    if conventional:
        return open_netcdf(path, location, hints)
    if only := readers.get(""):
        return open_stored(only, only.chunks, hints, slow=only.slow)
    return cubes.open_cube(
        cubes.outline(readers), hints, lambda n: (readers[n], readers[n].chunks, readers[n].slow)
    )
