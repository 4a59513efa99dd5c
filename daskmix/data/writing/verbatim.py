"""Keeping numbers as they were written where no numeric type can: ``007``, or 25 digits.

A converted table holds such a column twice: as numbers to fit from, and as text to carry into
results. The text lies in a subgroup, which readers of the table do not see.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from daskmix.data.files.store_marks import mark, read_mark
from daskmix.data.formats import as_location, is_zarr, open_table
from daskmix.data.reading.binding import bind_rows
from daskmix.data.schema.table import Grid, Hints, Table
from daskmix.data.writing.pieces import Piece, as_text

if TYPE_CHECKING:
    import zarr

_FLOAT_DIGITS, _INTEGER_DIGITS = 15, 18
_TEXT = "\0verbatim"  # ends the name of a column's text while it is written


def without_decimals(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Convert decimals to floats, or to integers or text where floats would lose digits."""
    for box, values in pieces:
        for name, cells in values.items():
            if isinstance(cells, pa.Array | pa.ChunkedArray) and pa.types.is_decimal(cells.type):
                if cells.type.scale == 0 and cells.type.precision <= _INTEGER_DIGITS:
                    values[name] = cells.cast(pa.int64())
                elif cells.type.precision > _FLOAT_DIGITS:
                    values[name] = cells.cast(pa.string())
                else:  # Arrow's cast can miss the nearest float, which prints as the decimal does
                    floats = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
                    values[name] = floats.round(cells.type.scale)
        yield box, values


def with_text(pieces: Iterable[Piece], types: Mapping[str, pa.DataType]) -> Iterator[Piece]:
    """Split each of these columns that comes as text into numbers of its type and that text."""
    for box, values in without_decimals(pieces):
        for name, number_type in types.items():
            if _is_text(values[name]):
                text = as_text(values[name])
                values[name], values[name + _TEXT] = text.cast(number_type), text
        yield box, values


def _is_text(cells: object) -> bool:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells.type in (pa.string(), pa.large_string())
    return isinstance(cells, np.ndarray) and cells.dtype.kind in "OT"


def set_aside(group: "zarr.Group", path: Path, stored: dict[str, str]) -> dict[str, object]:
    """Move the text of a written table to a subgroup, and return the facts for its mark."""
    from daskmix.data.writing.grids import storable_name  # Zarr is slow to import

    texts = {key.removesuffix(_TEXT): stored.pop(key) for key in [*stored] if key.endswith(_TEXT)}
    if not texts:
        return {}
    subgroup = storable_name("verbatim", [*stored.values(), *texts.values()])
    variables = {name: stored[name] for name in texts}
    group.create_group(subgroup, attributes=mark("verbatim text", variables=variables))
    for name, text in texts.items():
        (path / text).rename(path / subgroup / stored[name])
    return {"verbatim": {"group": subgroup, "columns": list(texts)}}


def text_beside(X: object, table: Table) -> Mapping[str, Any]:
    """What a converted table says of the text that it holds. Empty for any other input."""
    location = as_location(X)
    if table.cube is None or not (location.is_path or is_zarr(location.path)):
        return {}
    return read_mark(table.cube.dataset.attrs).get("verbatim", {})


def bind_verbatim(X: object, table: Table, names: Sequence[str]) -> Grid:
    """The columns as they are stored, or as they were written before they were converted."""
    grid, beside = bind_rows(table, dict.fromkeys(names, "raw")), text_beside(X, table)
    if not (texts := [name for name in names if name in beside.get("columns", ())]):
        return grid
    location = as_location(X)
    group = "/".join(filter(None, [location.group, beside["group"]]))
    aside = open_table(replace(location, group=group, categorical=()), Hints((), others=texts))
    return replace(
        grid, columns={**grid.columns, **aside.bind(dict.fromkeys(texts, "raw")).columns}
    )
