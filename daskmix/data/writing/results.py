"""Writing results beside chosen columns of the input, in one pass and in bounded memory."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from daskmix.core.arrays import Data, FilePath
from daskmix.core.atomic import replacing
from daskmix.core.errors import DataError
from daskmix.data.block import Coded, Level
from daskmix.data.formats import open_table
from daskmix.data.formats.paths import format_of
from daskmix.data.reading.sources import hints_from
from daskmix.data.scheduler import Deferred
from daskmix.data.schema.names import find_columns
from daskmix.data.source import Source
from daskmix.data.writing import tables
from daskmix.data.writing.overwrite_guard import checked_target, replacing_store
from daskmix.data.writing.pieces import OutputGrid, Piece, compute_pieces
from daskmix.data.writing.verbatim import bind_verbatim, without_decimals


class Result(NamedTuple):
    """How to write one result."""

    columns: Sequence[Level] | None = None
    """The labels of its columns, or None if it is (rows,)."""
    dim: str = "component"
    """What its columns are."""
    texts: tuple[str, ...] = ()
    """If it holds positions, the text to write for each. -1 is a missing value."""


def write_results(
    X: Data,
    source: Source,
    results: Deferred,
    layouts: Mapping[str, Result],
    target: FilePath,
    *,
    keep: Sequence[str] = (),
) -> None:
    """Write Zarr, NetCDF, Parquet or CSV, as the name of ``target`` says.

    ``source`` was opened from ``X``, whose columns in ``keep`` are carried along unchanged.
    ``layouts`` has each result's name and layout. The target appears only once it is whole, and
    may replace a file or an earlier output.
    """
    path = checked_target(target, [X])
    write, drafting = _writer(path)
    kind = format_of(path.name)
    names = {name: each.columns for name, each in layouts.items()}
    columns = {name: labels for name, labels in names.items() if labels is not None}
    output = _output_grid(source, columns)
    dims = {name: layouts[name].dim for name in columns}
    output = replace(output, column_dims=dims)
    with drafting as draft:
        carried = {}
        if keep:
            table = open_table(X, replace(hints_from(source.schema), spelled=kind == "csv"))
            kept = find_columns(table, keep)
            spread = {f"{name}_{label}" for name, labels in columns.items() for label in labels}
            if clash := [name for name in kept if name in {*names, *spread, *dims.values()}]:
                raise DataError(
                    f"cannot keep {clash[0]!r}, since a result has that name; rename it"
                )
            grid = bind_verbatim(X, table, kept)
            if grid.shape != output.shape:
                raise DataError("the input changed while it was read; run the prediction again")
            carried = dict(grid.columns)
        # NetCDF's library may also be reading the input, and allows only one thread at a time.
        in_waves = bool(source.graph) or kind == "netcdf"
        found = compute_pieces(output.chunks, carried, results, names, in_waves=in_waves)
        found = _with_texts(found, layouts)
        gridded = kind in ("zarr", "netcdf")
        write(draft, output, without_decimals(found) if gridded else found)


def _with_texts(pieces: Iterable[Piece], layouts: Mapping[str, Result]) -> Iterator[Piece]:
    for box, values in pieces:
        coded = {name: Coded(values[name], own.texts) for name, own in layouts.items() if own.texts}
        yield box, values | coded


def _writer(path: Path) -> tuple[Callable[..., None], AbstractContextManager[Path]]:
    """The function that writes a path's format, and the context that gives it a draft."""
    name, plain = format_of(path.name), path.name.lower().removesuffix(".gz")
    if name in ("zarr", "netcdf"):
        from daskmix.data.writing import grids  # Zarr and xarray are slow to import
    if name == "zarr" and path.suffix.lower() == ".zarr":
        return grids.write_zarr, replacing_store(path, "results")
    if path.is_dir():
        raise DataError(f"{path} is a folder; choose another path")
    if plain.endswith((".csv", ".tsv")):
        return partial(tables.write_text, "," if plain.endswith(".csv") else "\t"), replacing(path)
    if name in ("parquet", "netcdf") and name == format_of(f"x{path.suffix}"):
        return (tables.write_parquet if name == "parquet" else grids.write_netcdf), replacing(path)
    raise DataError(f"cannot tell what to write to {path}; end it in .zarr, .nc, .parquet or .csv")


def _output_grid(source: Source, columns: Mapping[str, Sequence[Level]]) -> OutputGrid:
    """The input's grid, with the names and coordinates that it gives to results."""
    sizes = tuple(partition.rows for partition in source.partitions)
    chunks = source.chunks or (sizes,)
    dims = {1: ["row"], 2: ["y", "x"]}.get(len(chunks), [f"axis{n}" for n in range(len(chunks))])
    output = OutputGrid(chunks, dims, columns=columns)
    maybe_cube = len(chunks) > 1 or source.schema.selectors.get("variables") or not source.in_memory
    if maybe_cube and "xarray" in sys.modules:
        import dask.array as da

        template = source.wrap_output(da.empty(source.rows, chunks=(sizes,)), "template", None)
        if hasattr(template, "coords"):
            dims, attrs = (
                [str(dim) for dim in template.dims],
                {**template.encoding, **template.attrs},
            )
            return replace(output, dims=dims, coords=template.coords, attrs=attrs)
    return output
