"""pandas objects, and dicts of columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from daskmix.core.errors import DataError
from daskmix.data.alignment import require_one_order
from daskmix.data.columns import as_coded, coded, kind_of
from daskmix.data.naming import column_names
from daskmix.data.source import Kind
from daskmix.data.table import Chunks, Column, Grid, Hints, Table, Variable, Wanted

_VETTED_ROWS = 1000
_PLAIN = {"M": "M8[s]", "c": "c16", "U": "U1", "S": "S1", "V": "V1"}
"""A NumPy type for each kind of pandas type that is no real number."""


def open_frame(frame: Any) -> Table:
    """A DataFrame, or a Series as a table of one column."""
    single = not isinstance(frame, pd.DataFrame)
    if single:
        series = frame if isinstance(frame, pd.Series) else pd.Series(frame)
        frame = series.to_frame()
    names, named = column_names(frame.columns)
    labels = dict(zip(names, frame.columns.tolist(), strict=True))
    dtypes = dict(zip(names, frame.dtypes.tolist(), strict=True))
    kinds = {
        name: kind_of(frame[labels[name]].to_numpy()) if dtype == "O" else dtype_kind(dtype)
        for name, dtype in dtypes.items()
    }

    def bind(wanted: Mapping[str, Wanted]) -> Grid:
        columns = {}
        for name, kind in wanted.items():
            series = frame[labels[name]]
            data = _exact(series) if kind == "raw" else _resident(series, kinds[name])
            columns[name] = Column(name, kinds[name], Variable(data))
        return Grid((len(frame),), columns, True, partial(on_index, frame.index))

    def vet(name: str) -> None:
        if not isinstance(dtypes[name], pd.CategoricalDtype):
            refuse_stray_text(frame[labels[name]], name)

    defaults = names if single or not named else numeric_names(dtypes, kinds)
    return Table(kinds, bind, named, defaults, numbered=numbered(dtypes), vet=vet)


def open_arrow(table: Any) -> Table:
    """A table of another library that speaks Arrow, such as Polars. Results are plain arrays."""
    import pyarrow as pa

    rows = pa.chunked_array(table)
    frame = pa.table(table) if pa.types.is_struct(rows.type) else pa.table([rows], ["0"])
    return open_mapping({name: frame[name].to_pandas() for name in frame.column_names})


def open_mapping(columns: Mapping[Any, Any]) -> Table:
    """A dict of columns of one length, of which any may be lazy."""
    from daskmix.data.formats import open_table

    require_one_order(columns)
    tables = {str(name): open_table(values, Hints()) for name, values in columns.items()}
    if wide := [name for name, table in tables.items() if len(table.kinds) != 1]:
        raise DataError(f"{wide[0]!r} has several columns; give one to a name")

    def bind(wanted: Mapping[str, Wanted]) -> Grid:
        grids = {}
        for name in wanted or tables:
            own, raw = tables[name].kinds, wanted.get(name) == "raw"
            grids[name] = tables[name].bind(dict.fromkeys(own, "raw") if raw else own)
        first = next(iter(grids))
        for name, grid in grids.items():
            if grid.shape != grids[first].shape:
                raise DataError(
                    f"column {name!r} has {grid.shape[0]:,} rows, but {first!r} has "
                    f"{grids[first].shape[0]:,}; give columns of one length"
                )
        found = {n: replace(c, name=n) for n, grid in grids.items() for c in grid.columns.values()}
        return Grid(grids[first].shape, found, all(grid.in_memory for grid in grids.values()))

    kinds = {name: kind for name, table in tables.items() for kind in table.kinds.values()}
    return Table(kinds, bind, numbered=frozenset(n for n, t in tables.items() if t.numbered))


def dtype_kind(dtype: Any) -> Kind:
    if str(dtype).startswith("decimal"):
        return "numeric"
    return (
        "categorical" if dtype.kind == "O" else kind_of(np.empty(0, _PLAIN.get(dtype.kind, "f8")))
    )


def numeric_names(dtypes: Mapping[str, Any], kinds: Mapping[str, Kind]) -> list[str]:
    """The columns that are features by default: numbers, but not durations."""
    return [name for name, kind in kinds.items() if kind == "numeric" and dtypes[name].kind != "m"]


def numbered(dtypes: Mapping[str, Any]) -> frozenset[str]:
    return frozenset(
        name
        for name, dtype in dtypes.items()
        if isinstance(dtype, pd.CategoricalDtype) and dtype.categories.dtype.kind in "iuf"
    )


def refuse_stray_text(series: Any, name: str, within: str = "") -> None:
    """Raise if most of a text column is numbers, which a few cells keep from being a feature."""
    sample = series.iloc[:: max(1, len(series) // _VETTED_ROWS)].dropna()
    numbers = pd.to_numeric(sample.astype(str), errors="coerce").dropna()
    # Whole numbers that were all stored as text are codes.
    if len(numbers) <= len(sample) / 2 or (len(numbers) == len(sample) and not any(numbers % 1)):
        return
    stray = np.flatnonzero(pd.to_numeric(series, errors="coerce").isna() & series.notna())
    found = "numbers stored as text"
    if stray.size:
        found = f"numbers, but the text {series.iloc[stray[0]]!r} at row {stray[0]:,}{within}"
    raise DataError(
        f"column {name!r} holds {found}; convert it, or name the columns to use with features="
    )


def plain_values(series: Any) -> Any:
    """A column as a NumPy array, with NaN or NaT for gaps and times in UTC."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return series.to_numpy()
    if dtype.kind == "M":
        return pd.to_datetime(series, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
    if dtype.kind in "biuf" and series.hasnans:
        return series.to_numpy(np.float64, na_value=np.nan)
    return series.to_numpy()


class _Converted:
    """A column of an extension type, which is converted a partition at a time."""

    def __init__(self, series: Any, convert: Callable[[Any], Any] = plain_values) -> None:
        self.series, self.convert = series, convert

    def part(self, index: tuple[slice]) -> Any:
        return partial(self.convert, self.series.iloc[index[0]])


def _exact(series: Any) -> Any:
    """A column that is read as Arrow arrays of one type."""
    import pyarrow as pa

    if series.dtype == "O":
        try:
            inferred = pa.infer_type(series.to_numpy(), from_pandas=True)
            series = series.astype(pd.ArrowDtype(inferred))
        except (ValueError, TypeError):
            series = series.astype("string")
    return _Converted(series, lambda part: [pa.array(part)])


def _resident(series: Any, kind: Kind) -> Any:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return coded(series.array.codes, series.dtype.categories.tolist())
    if kind == "categorical":
        return as_coded(series)
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else _Converted(series)


def on_index(
    index: Any, chunks: Chunks, values: Any, name: str, columns: Sequence[Any] | None
) -> Any:
    if columns is None:
        return pd.Series(values, index=index, name=name, copy=False)
    return pd.DataFrame(values, index=index, columns=list(columns), copy=False)
