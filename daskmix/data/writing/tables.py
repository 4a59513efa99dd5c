"""Parquet and CSV output: a row for each row of the input."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskmix.data.schema.boxes import extent
from daskmix.data.schema.table import Box
from daskmix.data.writing.pieces import OutputGrid, Piece, as_arrow, as_text

_FORMULA = r"^(\s*[=@]|[\t\r]|\s*[-+].*([^\d.]|\..*\.))"


def _tables(grid: OutputGrid, pieces: Iterable[Piece]) -> Iterator[pa.Table]:
    for box, values in pieces:
        columns = dict(_positions(grid, box))
        for name, cells in values.items():
            if (labels := grid.columns.get(name)) is None:
                columns[name] = as_arrow(cells)
            else:
                columns |= {f"{name}_{n}": as_arrow(cells[:, at]) for at, n in enumerate(labels)}
        yield pa.table(columns)


def _positions(grid: OutputGrid, box: Box) -> Iterator[tuple[str, pa.Array]]:
    """Where each row lies on a grid, since a table has lost the grid's shape."""
    for axis, (dim, side) in enumerate(zip(grid.dims, box, strict=True)):
        if dim in grid.coords:
            along = grid.coords[dim].variable[side].to_numpy()
        elif len(box) > 1:
            along = np.arange(side.start, side.stop)
        else:
            continue
        spread = np.broadcast_to(np.indices(extent(box), sparse=True)[axis], extent(box))
        yield dim, as_arrow(along).take(spread.ravel())


def write_parquet(path: Path, grid: OutputGrid, pieces: Iterable[Piece]) -> None:
    import pyarrow.parquet as pq

    tables = _tables(grid, pieces)
    first = next(tables)
    repeating = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    options = {"use_dictionary": repeating, "write_page_checksum": True}
    with pq.ParquetWriter(path, first.schema, **options) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def write_text(delimiter: str, path: Path, grid: OutputGrid, pieces: Iterable[Piece]) -> None:
    import pyarrow.csv

    with pa.output_stream(path) as stream:
        for number, table in enumerate(_tables(grid, pieces)):
            names = _for_csv(pa.array(table.column_names)).to_pylist()
            options = pyarrow.csv.WriteOptions(include_header=not number, delimiter=delimiter)
            pyarrow.csv.write_csv(pa.table([*map(_for_csv, table.columns)], names), stream, options)


def _for_csv(column: pa.Array) -> pa.Array:
    """Give durations in seconds, and escape text that a spreadsheet would run as a formula."""
    if pa.types.is_duration(column.type):
        return pa.array(column.to_numpy() / np.timedelta64(1, "s"), from_pandas=True)
    if "binary" in str(column.type):  # of any of Arrow's layouts
        column = as_text(column)
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    return pc.replace_substring_regex(column, f"(?s){_FORMULA}", r"'\0", max_replacements=1)
