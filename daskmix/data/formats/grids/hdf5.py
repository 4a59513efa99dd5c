"""HDF5 files and h5py datasets, with their links and the sources of virtual datasets."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from daskmix.core.arrays import Array, RowResults
from daskmix.core.errors import DataError, NoRows
from daskmix.data.files.changes import Stamp, guard_reads, stamp
from daskmix.data.files.location import Location, require
from daskmix.data.formats.grids import cubes
from daskmix.data.formats.grids.arrays import open_stored
from daskmix.data.formats.grids.cf_masking import LIMITS, MISSING, PACKING, decoding_reader
from daskmix.data.formats.grids.netcdf import open_netcdf
from daskmix.data.formats.grids.variables import Stored
from daskmix.data.schema.table import Box, Grid, Hints, Table, Wanted

if TYPE_CHECKING:
    import h5py

_RULES = (*MISSING, *LIMITS, *PACKING)
Address = tuple[str, str]
"""A file, and a path within it that may pass through links."""


class Hdf5Reader:
    """Slices of an HDF5 dataset, or of one field of it, as they are stored."""

    def __init__(self, dataset: "h5py.Dataset", address: Address | None, field: str | None) -> None:
        """Without an ``address`` at which to open it again, the dataset itself is kept."""
        self.path: str = address[0] if address else dataset.file.filename
        self.name: str = address[1] if address else dataset.name
        self.field, self._dataset = field, None if address else dataset
        self.shape, self.chunks = dataset.shape, dataset.chunks
        self.dtype = dataset.dtype if field is None else dataset.dtype[field]
        self.slow = dataset.compression is not None
        self.stamps: Sequence[Stamp] = ()
        """The stamps of the files that hold its values."""

    def __getitem__(self, index: Box) -> Array:
        where = f"cannot read {self.name} from row {index[0].start or 0:,} of"
        with (
            guard_reads(self.stamps),
            Location(self.path).explained(where),
            self.open() as dataset,
        ):
            return (dataset if self.field is None else dataset.fields(self.field))[index]

    @contextmanager
    def open(self) -> Iterator["h5py.Dataset"]:
        import h5py

        if self._dataset is not None:
            yield self._dataset
        else:
            with h5py.File(self.path, "r") as file:
                yield file[self.name]


def open_hdf5(path: str, location: Location, hints: Hints) -> Table:
    h5py = require("h5py", "hdf5", "HDF5 files")
    with location.explained(), h5py.File(path, "r") as file:
        node = file[location.group or "/"]
        found = {"": node} if isinstance(node, h5py.Dataset) else _members(node, location, hints)
        if any("pandas_type" in each.attrs for each in found.values()):
            raise DataError(f"{location.shown} is in pandas' own layout; pass pd.read_hdf(path)")
        datasets = {n: d for n, d in found.items() if isinstance(d, h5py.Dataset) and d.shape}
        scales = [name for name, each in datasets.items() if each.is_scale and "/" not in name]
        if "" in datasets or not scales or _has_links(node):
            group = PurePosixPath("/", location.group or "")
            addresses = {name: (path, str(group / name)) for name in datasets}
            return _open_datasets(datasets, addresses, location, hints)
    return open_netcdf(path, location, hints)  # for the names of its dimensions


def open_dataset(dataset: "h5py.Dataset", hints: Hints) -> Table:
    """A dataset in a file on disk is read by its path, so that it may be closed meanwhile."""
    file, addresses = dataset.file, {}
    if file.driver in ("sec2", "stdio", "windows") and file.get(dataset.name or "/") == dataset:
        addresses[""] = str(Path(file.filename).absolute()), dataset.name
    return _open_datasets({"": dataset}, addresses, Location(file.filename), hints)


def _has_links(group: "h5py.Group") -> bool:
    return any(
        each is None or each.file != group.file or getattr(each, "is_virtual", False)
        for each in map(group.get, group)
    )


def _members(root: "h5py.Group", location: Location, hints: Hints) -> dict[str, "h5py.HLObject"]:
    """All that a group holds or links to, each under its own name and any that is asked for."""
    import h5py

    asked = {name.partition("[")[0] for name in (*(hints.features or ()), *hints.others)}
    found, seen, links = {}, {root}, []

    def add(path: str, node: "h5py.HLObject") -> None:
        if node in seen:
            return
        seen.add(node)
        found[path] = node
        if isinstance(node, h5py.Group):
            visit(node, f"{path}/")

    def visit(group: h5py.Group, prefix: str) -> None:
        for name in sorted(group):
            link = group.get(name, getlink=True)
            if isinstance(link, h5py.HardLink):
                add(prefix + name, group[name])
            else:
                links.append((prefix + name, link))

    visit(root, "")
    broken = {}
    for path, link in links:  # The list grows as linked groups are visited.
        if (node := root.get(path)) is None:
            broken[path] = link
        else:
            add(path, node)
    found |= {name: node for name in asked - set(found) if (node := root.get(name)) is not None}
    chosen = hints.features is not None and asked <= set(found)
    if broken and not chosen:
        path, link = next(iter(broken.items()))
        target = f"{getattr(link, 'filename', '')}:{link.path}".lstrip(":")
        raise DataError(
            f"{path!r} in {location.shown} links to {target}, which cannot be opened; put that "
            "back, or name the datasets to read with features= or dm.open(path, group=...)"
        )
    return found


def _open_datasets(
    datasets: Mapping[str, "h5py.Dataset"],
    addresses: Mapping[str, Address],
    location: Location,
    hints: Hints,
) -> Table:
    readers = {
        "/".join(filter(None, (name if len(datasets) > 1 or not field else "", field))): (
            Hdf5Reader(dataset, addresses.get(name), field)
        )
        for name, dataset in datasets.items()
        for field in dataset.dtype.names or [None]
    }
    if not any(reader.shape and math.prod(reader.shape) for reader in readers.values()):
        raise NoRows(f"{location.shown} has no rows: it holds no dataset with values")
    explained = Location(location.shown).explained

    def read(name: str) -> Stored:
        reader = readers[name]
        with explained(), reader.open() as dataset:
            reader.stamps = [stamp(path) for path in dict.fromkeys(_files(dataset))]
            rules = {key: dataset.attrs[key] for key in _RULES if key in dataset.attrs}
        rules = {k: v.decode() if isinstance(v, bytes) else v for k, v in rules.items()}
        return decoding_reader(reader, rules), reader.chunks, reader.slow

    if "" in readers:
        data, chunks, slow = read("")
        table = open_stored(data, chunks, hints, slow=slow)
    else:
        table = cubes.open_cube(cubes.outline(readers), hints, read)

    def bind(wanted: Mapping[str, Wanted]) -> Grid:
        grid = table.bind(wanted)
        return replace(grid, wrap_output=partial(_assignable_output, grid.wrap_output))

    return replace(table, bind=bind)


def _assignable_output(wrap_output: Any, *arguments: object) -> RowResults:
    """A lazy result that can be assigned to a dataset, as in ``file["labels"] = result``.

    h5py holds its one lock while it converts what is assigned, so no other thread could read.
    """
    import dask.array as da
    from h5py._objects import phil

    class Assignable(da.Array):
        def __array__(
            self, dtype: np.dtype | None = None, *others: Any, **options: Any
        ) -> np.ndarray:
            if phil._is_owned():
                return np.asarray(self.compute(scheduler="synchronous"), dtype)
            return super().__array__(dtype, *others, **options)

    result = wrap_output(*arguments)
    values = result.data if isinstance(result, xr.DataArray) else result
    if not isinstance(values, da.Array):
        return result
    array = Assignable(values.dask, values.name, values.chunks, meta=values)
    return array if values is result else result.copy(deep=False, data=array)


def _files(dataset: "h5py.Dataset") -> Iterator[str]:
    """The files that hold a dataset's values. HDF5 reads an absent source as the fill value."""
    import h5py

    own = Path(dataset.file.filename).absolute()
    if dataset.file.mode == "r" and own.is_file():
        yield str(own)
    sources = dataset.virtual_sources() if dataset.is_virtual else ()
    for file_name, name in dict.fromkeys((each.file_name, each.dset_name) for each in sources):
        if "%b" in file_name + name:  # a series, which is as long as the files that exist
            continue
        if file_name == ".":
            if name in dataset.file:
                continue
        elif path := _source_file(file_name, own.parent):
            with h5py.File(path, "r") as file:
                if name in file:
                    yield from _files(file[name])
                    continue
        raise DataError(
            f"the virtual dataset {dataset.name} in {own} takes values from {file_name}:{name}, "
            f"which is missing and would be read as {dataset.fillvalue}; put that back"
        )


def _source_file(name: str, folder: Path) -> Path | None:
    """Look for the source of a virtual dataset where HDF5 does."""
    given = Path(name)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(folder))
    folders: list[str | Path] = [*filter(None, prefixes.split(os.pathsep)), folder, "."]
    places = [Path(each, given.name if given.is_absolute() else given) for each in folders]
    return next(filter(Path.is_file, [given, *places] if given.is_absolute() else places), None)
