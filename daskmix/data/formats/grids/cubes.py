"""xarray objects: some dimensions hold features, and all the others index rows."""

import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskmix.core.errors import DataError
from daskmix.data.formats.grids.arrays import Reader
from daskmix.data.formats.grids.cf_masking import LIMITS
from daskmix.data.formats.grids.variables import Stored, in_memory, open_variable
from daskmix.data.schema.boxes import on_grid
from daskmix.data.schema.columns import kind_of
from daskmix.data.schema.names import quote, unknown_name_error
from daskmix.data.schema.table import (
    Chunks,
    Column,
    Cube,
    Grid,
    Hints,
    Resource,
    Table,
    Variable,
    Wanted,
)
from daskmix.data.source import Kind, Schema

_ANONYMOUS = "x"
_FEATURE_DIMS = ("feature", "features", "channel", "channels", "band", "bands", "variable")
_MAP_DIMS = ("x", "y", "lon", "lat", "longitude", "latitude")
_LONGEST_INDEX = 2**22
_MOST_COLUMNS = 100_000


def open_lazily(store: Any, **options: Any) -> xr.Dataset:
    """A stored dataset, in which times that cannot be decoded are left as numbers."""
    open_dataset = partial(
        xr.open_dataset, store, cache=False, create_default_indexes=False, **options
    )
    try:
        return _with_indexes(open_dataset())
    except (ValueError, OverflowError):
        plain = open_dataset(decode_times=False)
    decodes: dict[Any, bool] = {}
    for name, variable in plain.variables.items():
        if not _holds_times(variable):
            decodes |= dict.fromkeys([name, variable.attrs.get("bounds")], False)
    return _with_indexes(open_dataset(decode_times=decodes))


def _holds_times(variable: xr.Variable) -> bool:
    try:
        times = xr.coders.CFDatetimeCoder().decode(variable)
        if times is not variable and variable.size <= _LONGEST_INDEX:
            times.load()
    except (ValueError, OverflowError):
        return False
    return True


def _with_indexes(dataset: xr.Dataset) -> xr.Dataset:
    """Index a dataset's dimensions, but for those whose coordinates are too long to hold."""
    short = [d for d in dataset.dims if d in dataset.coords and dataset.sizes[d] <= _LONGEST_INDEX]
    for dim in short:
        dataset = dataset if dim in dataset.xindexes else dataset.set_xindex([dim])
    return dataset


def grid_mapping(variable: xr.Variable) -> list[str]:
    """The variables that describe a variable's map projection: ``crs``, or ``crs: x y ...``."""
    words = str({**variable.encoding, **variable.attrs}.get("grid_mapping", "")).split()
    return [word[:-1] for word in words if word.endswith(":")] or words


def without_packing(array: xr.DataArray) -> xr.DataArray:
    """The array without its stored type and its limits, which new values need not fit."""
    array = array.copy(deep=False)
    array.attrs = {key: value for key, value in array.attrs.items() if key not in LIMITS}
    array.encoding = _mapping_in(array.encoding)
    return array


def _mapping_in(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if key == "grid_mapping"}


def outline(arrays: Mapping[str, Reader]) -> xr.Dataset:
    """A dataset without values for arrays that name no dimensions. Last axes hold features."""
    variables = {}
    rows = max(arrays.values(), key=lambda array: math.prod(array.shape)).shape[:1]
    for name, array in arrays.items():
        dims = [f"axis{axis}_{size}" for axis, size in enumerate(array.shape)]
        if dims and array.shape[:1] == rows:
            dims[0] = "row"
        if len(dims) > 1:
            dims[-1] = f"{name}_feature"
        variables[name] = (dims, np.broadcast_to(np.zeros((), _plain(array.dtype)), array.shape))
    return xr.Dataset(variables)


def _plain(dtype: np.dtype) -> np.dtype | str:
    return dtype if dtype.kind in "biufcmM" else "U1"


def open_cube(
    cube: xr.DataArray | xr.Dataset,
    hints: Hints,
    read: Callable[[str], Stored] | None = None,
    holds: Resource | None = None,
) -> Table:
    """A DataArray or Dataset. ``read`` gives a variable's data in place of xarray's own."""
    dataset = _as_dataset(cube, hints) if isinstance(cube, xr.DataArray) else cube
    variables = {str(name): variable for name, variable in dataset.variables.items()}
    lead, across = _arrange(dataset, variables, hints)
    if hints.features == ():
        spanning = [variables[name] for name in hints.others if name in variables]
    else:
        spanning = sorted((variables[name] for name in lead), key=lambda each: -each.ndim)
    along = list(dict.fromkeys(d for each in spanning for d in each.dims if d not in across))
    if not along and spanning:
        raise DataError(f"no dimension is left for the rows; take one out of {quote(across)}")

    kinds: dict[str, Kind] = {}
    groups: dict[str, list[str]] = {}
    places: dict[str, tuple[str, int]] = {}
    for name, variable in variables.items():
        dims = [dim for dim in variable.dims if dim in across]
        if dims and (name in dataset.coords or not set(variable.dims) <= {*along, *across}):
            continue
        labels = _labels(dataset, name, dims) if dims else [name]
        if name in dataset.data_vars:
            groups[name] = labels
        kinds |= dict.fromkeys(labels, _kind(variable) if name in lead else _side_kind(variable))
        places |= {label: (name, position) for position, label in enumerate(labels)}

    def read_variable(name: Hashable) -> Stored:
        if read is not None:
            return read(str(name))
        variable = variables[str(name)]
        if not variable.encoding and in_memory(variable):  # Making a DataArray takes a while.
            data = variable.data
            if isinstance(data, np.ndarray):
                return data, None, False
        return open_variable(dataset[name])

    def bind(wanted: Mapping[str, Wanted]) -> Grid:
        opened = {}
        for name in dict.fromkeys(places[label][0] for label in wanted):
            variable = variables[name]
            data, chunks, slow = read_variable(name)
            axes = _axes(name, variable.dims, along, across)
            opened[name] = Variable(data, axes, chunks, len(groups.get(name, "1")), slow, holds)
        columns = {
            label: Column(label, kinds[label], opened[places[label][0]], places[label][1])
            for label in wanted
        }
        eager = read is None and all(in_memory(variables[name]) for name in lead or opened)
        mapped = next(filter(grid_mapping, (variables[name] for name in (*lead, *opened))), None)
        projections = [] if mapped is None else grid_mapping(mapped)
        projections = [name for name in projections if name in variables]
        frame = (dataset.set_coords(projections) if projections else dataset).coords.to_dataset()
        if others := [dim for dim in frame.dims if dim not in along]:
            frame = frame.drop_dims(others)
        shape = tuple(dataset.sizes[dim] for dim in along)
        align = partial(_align, frame, dict(zip(along, shape, strict=True)))
        return Grid(shape, columns, eager, partial(_on_cube, frame, along, mapped), align)

    labelled = len(lead) != 1 or not across or any(dim in dataset.coords for dim in across)
    defaults = [label for name in lead for label in groups.get(name, [name])]
    dims_used = [str(dim) for dim in across]
    whole = Cube(dataset, read_variable, along, across)
    return Table(kinds, bind, True, defaults, groups, dims_used, labelled=labelled, cube=whole)


def _as_dataset(array: xr.DataArray, hints: Hints) -> xr.Dataset:
    name = _ANONYMOUS if array.name is None else str(array.name)
    # An array loses its name in arithmetic, and is then still what the model was fitted on.
    expected = hints.features or ()
    if hints.remembered and len(expected) == 1 and _ANONYMOUS in (name, *expected):
        name = expected[0]
    while name in array.coords or name in array.dims:
        if name in array.coords and array.variable.equals(array.coords[name].variable):
            return array.coords.to_dataset()
        name += "_"
    return array.to_dataset(name=name)


def _arrange(
    dataset: xr.Dataset, variables: Mapping[str, xr.Variable], hints: Hints
) -> tuple[list[str], list[Hashable]]:
    """The variables that hold features, and the dimensions along which they do."""
    dims: dict[Any, Hashable] = {str(dim): dim for dim in dataset.dims}
    absent = [dim for dim in hints.feature_dims or () if dim not in dims]
    if absent and not hints.remembered:
        raise unknown_name_error(absent[0], dims, "dimension")
    across = None if absent or hints.feature_dims is None else [dims[d] for d in hints.feature_dims]
    asked = dict.fromkeys(
        name if name in variables else name.partition("[")[0]
        for name in map(str, hints.features or ())
    )
    lead = [name for name in asked if name in variables]
    if not lead or len(lead) < len(asked):
        numeric = [
            str(name)
            for name, variable in (dataset.data_vars or dataset.coords).items()
            if variable.dtype.kind in "biufc" and variable.ndim and str(name) not in hints.others
        ]
        fitting = [name for name in numeric if set(across or ()) <= set(variables[name].dims)]
        largest = max(fitting or numeric, key=lambda name: variables[name].size, default=None)
        if largest is not None:
            span = set(variables[largest].dims)
            lead = [name for name in numeric if set(variables[name].dims) == span or name in lead]
    if across is None:
        spanned = dict.fromkeys(dim for name in lead for dim in variables[name].dims)
        across = [d for d in spanned if str(d).lower().rpartition("_")[2] in _FEATURE_DIMS]
        if not across and len(lead) == 1 and len(spanned) == 2:
            across = [dim for dim in [*spanned][1:] if str(dim).lower() not in _MAP_DIMS]
        if len(across) == len(spanned):
            across = []
    return lead, across


def _labels(dataset: xr.Dataset, name: str, dims: Sequence[Hashable]) -> list[str]:
    """A name for each of a variable's columns, such as ``temp[pressure=10]``."""
    width = math.prod(dataset.sizes[dim] for dim in dims)
    if width > _MOST_COLUMNS:
        raise DataError(
            f"{name!r} would give {width:,} features along {quote(dims)}, and the limit is "
            f"{_MOST_COLUMNS:,}; name the dimensions that hold features with feature_dims="
        )
    axes = []
    for dim in dims:
        index = dataset[dim].to_index()
        if dim not in dataset.coords or not index.is_unique:
            axes.append([str(position) for position in range(len(index))])
            continue
        sharing = [each for each in dataset.data_vars.values() if dim in each.dims]
        textual = pd.api.types.infer_dtype(index) == "string"
        if (
            textual
            and len(dims) == len(sharing) == 1
            and not index.isin([*dataset.variables]).any()
        ):
            return index.tolist()
        texts = [str(value).removesuffix(" 00:00:00") for value in index]
        if index.dtype.kind == "f":
            rounded = [f"{value:.6g}" for value in index]
            texts = rounded if len(set(rounded)) == len(texts) else texts
        axes.append([f"{dim}={text}" for text in texts])
    return [f"{name}[{' '.join(place)}]" for place in itertools.product(*axes)]


def _kind(variable: xr.Variable) -> Kind:
    if "calendar" in variable.encoding and variable.dtype.kind not in "iuf":  # as a month inherits
        return "datetime"
    return kind_of(variable.values if variable.dtype == "O" and in_memory(variable) else variable)


def _side_kind(variable: xr.Variable) -> Kind:
    return "categorical" if variable.dtype.kind == "c" else _kind(variable)


def _axes(
    name: str, dims: Sequence[Hashable], along: Sequence[Hashable], across: Sequence[Hashable] = ()
) -> tuple[int | None, ...]:
    if extra := [dim for dim in dims if dim not in along and dim not in across]:
        raise DataError(
            f"{name!r} varies along {quote(extra)}, but the rows run along {quote(along)}; "
            "select from it or average it first"
        )
    return tuple(along.index(dim) if dim in along else None for dim in dims)


def _align(
    frame: xr.Dataset, sizes: Mapping[Hashable, int], role: str, array: xr.DataArray
) -> Column | None:
    """The column of a DataArray that broadcasts to the grid; None if it shares no dimension."""
    if array.ndim and not set(array.dims) & set(sizes):
        return None
    axes = _axes(role, array.dims, list(sizes))
    for dim in array.dims:
        if array.sizes[dim] != sizes[dim]:
            raise DataError(
                f"{role} has {array.sizes[dim]:,} values along {dim!r}, but X has {sizes[dim]:,}"
            )
        both = dim in array.indexes and dim in frame.indexes
        if both and not array.indexes[dim].equals(frame.indexes[dim]):
            raise DataError(f"{role} has other {dim!r} coordinates than X; use reindex_like(X)")
    data, chunks, slow = open_variable(array)
    name = "" if array.name is None else str(array.name)
    return Column(name, _kind(array.variable), Variable(data, axes, chunks, slow=slow))


def _on_cube(
    frame: xr.Dataset,
    dims: Sequence[Hashable],
    mapped: xr.Variable | None,
    chunks: Chunks,
    values: Any,
    name: str,
    columns: Sequence[Hashable] | None,
) -> xr.DataArray:
    last = "component"
    while last in dims:
        last += "_"
    labels = {} if columns is None else {last: list(columns)}
    array = xr.DataArray(on_grid(chunks, values), frame.coords, [*dims, *labels], name)
    array = array.assign_coords(labels) if labels else array
    if mapped is not None:
        array.attrs, array.encoding = _mapping_in(mapped.attrs), _mapping_in(mapped.encoding)
    return array


def column_labels(
    cube: Any, name: str | None, dims: Sequence[Hashable], fitted: Schema
) -> list[str]:
    """The names of a variable's columns, in its own order. A DataArray's ``name`` is None."""
    if name is None:
        cube = _as_dataset(cube, Hints(fitted.selectors.get("variables"), remembered=True))
        name = str(next(iter(cube.data_vars), ""))
    return _labels(cube, name, dims) if dims else [name]
