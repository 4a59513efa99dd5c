"""Writing any input as a Zarr store that is laid out for fitting."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa
import zarr
from zarr.storage import LocalStore

from daskmix.core.arrays import Array, Columns, Data, FilePath
from daskmix.core.errors import DataError
from daskmix.data.block import Level
from daskmix.data.files.changes import guard_reads
from daskmix.data.files.store_marks import mark
from daskmix.data.formats import open_table
from daskmix.data.formats.grids.zarr_stores import LEVELS
from daskmix.data.reading.binding import readable_variables
from daskmix.data.reading.partitions import cut
from daskmix.data.reading.rechunking import gives_masked
from daskmix.data.scheduler import background_tasks
from daskmix.data.schema.boxes import extent
from daskmix.data.schema.columns import as_features, on_device
from daskmix.data.schema.names import as_list, find_columns
from daskmix.data.schema.table import Chunks, Column, Hints, Table
from daskmix.data.writing.grids import finish, quiet_zarr, write_variables
from daskmix.data.writing.overwrite_guard import checked_target, replacing_store
from daskmix.data.writing.pieces import OutputGrid, Piece, as_arrow, as_text, compute_pieces
from daskmix.data.writing.verbatim import bind_verbatim, set_aside, text_beside, with_text
from daskmix.data.writing.whole_chunks import ChunkWriter, WholeChunks, checked_layout, chunk_shape

_PURPOSE = "converted data"
_MOST_LEVELS = 1_000_000
_Codes = dict[str, dict[Level, int]]


def convert(
    source: Data, target: FilePath, *, columns: Columns = None, feature_dims: Columns = None
) -> Path:
    """Write any supported input as a Zarr store that is quick to fit from.

    Chunks hold whole rows, are not compressed, carry checksums and are all present. The store
    appears only once it is whole. Names, categories, dates and coordinates are kept.

    Parameters
    ----------
    source : path, URL, array, table, cube or ``dm.open(...)``
    target : path
        A local folder. It may replace an earlier converted store, and nothing else.
    columns : list of str, optional
        The columns or variables to write. By default, all.
    feature_dims : list of str, optional
        The dimensions of a cube that hold features. The store remembers them.

    Returns
    -------
    pathlib.Path
        The store.
    """
    path, names = checked_target(target, [source]), as_list(columns)
    with replacing_store(path, _PURPOSE) as draft, quiet_zarr():
        table = open_table(source, Hints(names, as_list(feature_dims), typed=True))
        chosen = list(table.kinds) if names is None else find_columns(table, names)
        if table.cube is not None and not text_beside(source, table):
            from daskmix.data.writing.convert_cubes import write_cube  # xarray is slow to import

            with guard_reads(table.stamps):
                write_cube(source, table.cube, names, draft, _PURPOSE)
        elif table.ndim is not None:
            _write_array(source, table, chosen, draft)
        else:
            _write_table(source, table, chosen, draft)
    return path


def _open_columns(X: Data, table: Table, names: Sequence[str]) -> tuple[Chunks, dict[str, Column]]:
    """The boxes in which to read, and the columns."""
    grid = bind_verbatim(X, table, names)
    copies = readable_variables(X, [column.variable for column in grid.columns.values()])
    columns = {
        name: replace(column, variable=copies[column.variable])
        for name, column in grid.columns.items()
    }
    return cut(grid.shape, list(copies.values()), grid.in_memory), columns


def _write_array(X: Data, table: Table, names: Sequence[str], path: Path) -> None:
    chunks, columns = _open_columns(X, table, names)
    shape, data = tuple(map(sum, chunks)), columns[names[0]].variable.data
    exact = data.dtype.kind in "biuf" and data.dtype.itemsize <= 8
    exact &= not gives_masked(data)
    array = zarr.create_array(
        LocalStore(path),
        shape=(*shape, len(names)),
        chunks=(*chunk_shape(shape, len(names)), len(names)),
        dtype=data.dtype.newbyteorder("=") if exact else np.float64,
        attributes=dict(mark(_PURPOSE)),
        **checked_layout(),
    )
    if exact and list(names) == list(table.kinds):  # all the columns, as they lie
        columns = {"": replace(columns[names[0]], position=cast(int, slice(None)))}
    with background_tasks() as submit:
        start, writer = 0, WholeChunks(ChunkWriter(array, submit))
        for box, values in compute_pieces(chunks, columns):
            parts = [as_features(cells, name, start) for name, cells in values.items()]
            rows: Array = parts[0] if len(parts) == 1 else np.stack(parts, axis=1)
            writer[box] = (rows.get() if on_device(rows) else rows).reshape(*extent(box), -1)
            start += len(rows)


def _write_table(X: Data, table: Table, names: Sequence[str], path: Path) -> None:
    chunks, columns = _open_columns(X, table, names)
    dim = "row"
    while dim in names:
        dim += "_"
    shape = tuple(map(sum, chunks))
    grid = OutputGrid(chunks, [dim], stored=chunk_shape(shape, min(len(names), 64)))
    levels: _Codes = {name: {} for name in names if table.kinds[name] == "categorical"}
    numeric = [name for name in names if table.kinds[name] == "numeric"]
    padded = {*table.padded, *text_beside(X, table).get("columns", ())}
    types = dict.fromkeys(numeric, pa.float64()) | {n: pa.int32() for n in levels if n in padded}
    coded = _with_codes(with_text(compute_pieces(chunks, columns), types), levels, table.numbered)
    group = zarr.create_group(LocalStore(path))
    stored = write_variables(group, grid, coded)
    aside = set_aside(group, path, stored)
    for name, found in levels.items():
        group[stored[name]].attrs[LEVELS] = list(found)
    finish(
        group,
        _PURPOSE,
        variables=stored,
        features=[name for name in table.defaults or numeric if name in stored],
        orders={name: list(column.order) for name, column in columns.items() if column.order},
        vectors={name: list(each) for name, each in table.vectors.items() if {*each} <= {*stored}},
        **aside,
    )


def _with_codes(
    boxes: Iterable[Piece], levels: _Codes, numbered: frozenset[str]
) -> Iterator[Piece]:
    """Replace categories by codes, filling ``levels``. Text that hardly repeats stays text."""
    texts = [name for name in levels if name not in numbered]
    for number, (box, values) in enumerate(boxes):
        values |= {name: as_text(values[name]) for name in texts}
        for name, known in list(levels.items()):
            column = as_arrow(values[name]).dictionary_encode()
            found = column.dictionary.to_pylist()
            if not number and name in texts and len(found) > max(1000, len(column) / 4):
                del levels[name]
                continue
            codes = np.array([*(known.setdefault(each, len(known)) for each in found), -1], "i4")
            if len(known) > _MOST_LEVELS:
                raise DataError(
                    f"column {name!r} has over {_MOST_LEVELS:,} categories; leave it out with "
                    "columns="
                )
            values[name] = codes[column.indices.fill_null(-1).to_numpy()]
        yield box, values
