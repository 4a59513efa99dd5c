"""pandas objects, and dicts of columns."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from daskmix.core.errors import DataError
from daskmix.data.block import Coded
from daskmix.data.formats.tables.column_checks import VETTED_ROWS, refuse_stray_text
from daskmix.data.schema.alignment import require_one_order
from daskmix.data.schema.columns import as_coded, kind_of, make_coded
from daskmix.data.schema.names import column_names
from daskmix.data.schema.table import (
    Chunks,
    Column,
    Grid,
    Hints,
    Table,
    Variable,
    Wanted,
    element_names,
)
from daskmix.data.source import Kind

Dtype: TypeAlias = np.dtype | pd.api.extensions.ExtensionDtype
_DURATIONS = ("timedelta", "duration")
"""How NumPy, pandas, Arrow and Polars begin the names of their types of durations."""
_PLAIN = {"M": "M8[s]", "c": "c16", "U": "U1", "S": "S1", "V": "V1"}
"""A NumPy type for each kind of pandas type that is no real number."""


def open_frame(frame: pd.DataFrame | pd.Series | pd.Index | pd.Categorical) -> Table:
    """A DataFrame, or a Series as a table of one column."""
    single = not isinstance(frame, pd.DataFrame)
    if single:
        frame = (frame if isinstance(frame, pd.Series) else pd.Series(frame)).to_frame()
    names, named = column_names(frame.columns)
    labels = dict(zip(names, frame.columns.tolist(), strict=True))
    dtypes = dict(zip(names, frame.dtypes.tolist(), strict=True))
    kinds = {
        name: kind_of(frame[labels[name]].to_numpy()) if dtype == "O" else dtype_kind(dtype)
        for name, dtype in dtypes.items()
    }
    vectors = {
        name: table
        for name, kind in kinds.items()
        if kind == "categorical" and (table := _vectors(frame[labels[name]], name))
    }
    chosen = set(names if single or not named else numeric_names(dtypes, kinds))
    if named and not single:
        chosen -= {n for n in chosen if dtypes[n] == "O" and _holds_durations(frame[labels[n]])}
    chosen.update(*(table.kinds for table in vectors.values()))
    if vectors:
        parts = (vectors[n].kinds if n in vectors else {n: kind} for n, kind in kinds.items())
        listed = [pair for part in parts for pair in part.items()]
        column_names(name for name, _ in listed)
        kinds = dict(listed)

    def bind(wanted: Mapping[str, Wanted]) -> Grid:
        columns: dict[str, Column] = {}
        for table in vectors.values():
            own = {name: kind for name, kind in wanted.items() if name in table.kinds}
            columns |= table.bind(own).columns
        for name, kind in wanted.items():
            if name not in columns:
                series = frame[labels[name]]
                data = _raw_column(series) if kind == "raw" else _column_data(series, kinds[name])
                columns[name] = Column(name, kinds[name], Variable(data))
        columns = {name: columns[name] for name in wanted}
        return Grid((len(frame),), columns, True, partial(on_index, frame.index))

    return Table(
        kinds,
        bind,
        named,
        [name for name in kinds if name in chosen],
        numbered=numbered_names(dtypes),
        vet=lambda name: vet_series(frame[labels[name]], name),
        vectors={name: list(table.kinds) for name, table in vectors.items()},
        order=orders_of(frame) if "categorical" in kinds.values() else None,
    )


def _vectors(series: pd.Series, name: str) -> Table | None:
    """The table of a column whose cells are lists or arrays of numbers."""
    if not _holds_lists(series):
        return None
    import pyarrow as pa

    from daskmix.data.formats.tables.arrow import open_columns

    try:
        cells = pa.array(series, from_pandas=True)
    except (pa.ArrowException, TypeError):
        return None
    table = open_columns(pa.table({name if not name.isdecimal() else f"x{name}": cells}))
    return _rename(table, name) if table.vectors else None


def _holds_lists(series: pd.Series) -> bool:
    """Whether the first cell that is present is a list or an array."""
    if series.dtype != "O" and not (
        isinstance(series.dtype, pd.ArrowDtype) and series.dtype.type is list
    ):
        return False
    present = (cell for cell in series if not (pd.api.types.is_scalar(cell) and pd.isna(cell)))
    return isinstance(next(present, None), list | tuple | np.ndarray)


def _rename(table: Table, name: str) -> Table:
    """A table of one column, or of one column of vectors, under another name."""
    wide = bool(table.vectors) or len(table.kinds) > 1
    names = element_names(name, len(table.kinds)) if wide else [name]
    old = dict(zip(names, table.kinds, strict=True))

    def bind(wanted: Mapping[str, Wanted]) -> Grid:
        grid = table.bind({old[new]: kind for new, kind in wanted.items()})
        columns = {new: replace(grid.columns[old[new]], name=new) for new in wanted}
        return Grid(grid.shape, columns, grid.in_memory, require_order=grid.require_order)

    return Table(
        {new: table.kinds[old[new]] for new in names},
        bind,
        numbered=frozenset(new for new in names if old[new] in table.numbered),
        vectors={name: names} if wide else {},
    )


def open_mapping(
    columns: Mapping[Hashable, Any], open_column: Callable[[Any, Hints], Table]
) -> Table:
    """A dict of columns of one length, of which any may be lazy. A matrix holds vectors."""
    require_one_order(columns)
    parts, defaults = {}, []
    for key, values in columns.items():
        table, name = open_column(values, Hints()), str(key)
        width = max(map(len, table.vectors.values()), default=1)
        if len(table.kinds) != width and table.ndim != 2:
            raise DataError(f"{name!r} has several columns; give one to a name")
        parts[name] = part = _rename(table, name)
        if not _holds_durations(values):
            defaults += [each for each, kind in part.kinds.items() if kind == "numeric"]
    kinds = {name: kind for part in parts.values() for name, kind in part.kinds.items()}
    column_names(name for part in parts.values() for name in part.kinds)

    def bind(wanted: Mapping[str, Wanted]) -> Grid:
        grids = {}
        for key, part in parts.items():
            own: dict[str, Wanted] = {
                name: "raw" if wanted.get(name) == "raw" else kind
                for name, kind in part.kinds.items()
                if name in wanted or not wanted
            }
            if own:
                grids[key] = part.bind(own)
        first = next(iter(grids))

        def require_order() -> None:
            for grid in grids.values():
                grid.require_order()

        if len(grids) > 1:
            require_order()
        for name, grid in grids.items():
            if grid.shape != grids[first].shape:
                raise DataError(
                    f"column {name!r} has {grid.shape[0]:,} rows, but {first!r} has "
                    f"{grids[first].shape[0]:,}; give columns of one length"
                )
        found = {name: column for grid in grids.values() for name, column in grid.columns.items()}
        found = {name: found[name] for name in wanted or found}
        in_memory = all(grid.in_memory for grid in grids.values())
        return Grid(grids[first].shape, found, in_memory, require_order=require_order)

    def vet(name: str) -> None:
        values = next(values for key, values in columns.items() if name in parts[str(key)].kinds)
        if isinstance(values, list | np.ndarray | pd.Series) and np.ndim(values) == 1:
            vet_series(pd.Series(values), name)

    return Table(
        kinds,
        bind,
        defaults=defaults,
        numbered=frozenset().union(*(part.numbered for part in parts.values())),
        vet=vet,
        vectors={name: each for part in parts.values() for name, each in part.vectors.items()},
    )


def _holds_durations(values: object) -> bool:
    """Whether a column in any container holds durations."""
    if isinstance(values, np.ndarray) and values.dtype.kind != "O":
        return values.dtype.kind == "m"
    declared = getattr(values, "type", None) or getattr(values, "dtype", "")
    if str(declared).lower().startswith(_DURATIONS):
        return True
    objects = isinstance(values, list | tuple) or str(getattr(values, "dtype", "")) == "object"
    listed = isinstance(values, list | tuple | np.ndarray | pd.Series)
    return objects and listed and pd.api.types.infer_dtype(values).startswith("timedelta")


def orders_of(frame: Any) -> Callable[[str], list[Any]]:
    """A function that gives a column's ordered levels, for a pandas or Dask DataFrame or Series."""
    frame = frame.to_frame() if frame.ndim == 1 else frame
    labels = dict(zip(column_names(frame.columns)[0], frame.columns, strict=True))

    def order(name: str) -> list[Any]:
        series = frame[labels[name]]
        if isinstance(series.dtype, pd.ArrowDtype) and isinstance(series, pd.Series):
            if not getattr(series.dtype.pyarrow_dtype, "ordered", False):
                return []
            import pyarrow as pa

            return pa.chunked_array(series).combine_chunks().dictionary.to_pylist()
        if not getattr(series.dtype, "ordered", False):
            return []
        if not getattr(series.cat, "known", True):  # Dask has not seen the categories yet
            return series.map_partitions(_categories, meta=(None, object)).compute().tolist()
        return series.dtype.categories.tolist()

    return order


def _categories(part: pd.Series) -> pd.Series:
    return pd.Series(part.cat.categories, dtype=object)


def dtype_kind(dtype: Dtype) -> Kind:
    if str(dtype).startswith("decimal"):
        return "numeric"
    if dtype.kind == "O":
        return "categorical"
    return kind_of(np.empty(0, _PLAIN.get(dtype.kind, "f8")))


def numeric_names(dtypes: Mapping[str, Dtype], kinds: Mapping[str, Kind]) -> list[str]:
    """The columns that are features by default: numbers, but not durations."""
    return [name for name, kind in kinds.items() if kind == "numeric" and dtypes[name].kind != "m"]


def numbered_names(dtypes: Mapping[str, Dtype]) -> frozenset[str]:
    """The categorical columns whose levels are numbers."""
    return frozenset(
        name
        for name, dtype in dtypes.items()
        if isinstance(dtype, pd.CategoricalDtype) and dtype.categories.dtype.kind in "biuf"
    )


def vet_series(series: pd.Series, name: str, within: str = "") -> None:
    """Raise if a column that is about to be left out looks meant to be a feature."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return
    if _vectors(series.iloc[:VETTED_ROWS], name):
        raise DataError(
            f"column {name!r} holds vectors, which cannot be read from a Dask DataFrame; give the "
            "Parquet files or a Dask array, or name the other columns to use with features="
        )
    refuse_stray_text(series, name, within)


def plain_values(series: pd.Series) -> np.ndarray:
    """A column as a NumPy array, with NaN or NaT for missing values and times in UTC."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return series.to_numpy()
    if dtype.kind == "M":
        return pd.to_datetime(series, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
    if dtype.kind in "biuf" and series.hasnans:
        return series.to_numpy(np.float64, na_value=np.nan)
    return series.to_numpy()


class _ExtensionColumn:
    """A column of an extension type, which is converted a partition at a time."""

    def __init__(
        self, series: pd.Series, convert: Callable[[pd.Series], object] = plain_values
    ) -> None:
        self.series, self.convert = series, convert

    def part(self, index: tuple[slice]) -> Callable[[], object]:
        return partial(self.convert, self.series.iloc[index[0]])


def _raw_column(series: pd.Series) -> _ExtensionColumn:
    """A column that is read as Arrow arrays of one type."""
    import pyarrow as pa

    values = getattr(series.dtype, "categories", series)
    if isinstance(values.dtype, pd.PeriodDtype | pd.IntervalDtype):  # Arrow would hold ordinals
        series = series.map(str, na_action="ignore").astype("string")
    if series.dtype == "O":
        try:
            inferred = pa.infer_type(series.to_numpy(), from_pandas=True)
            series = series.astype(pd.ArrowDtype(inferred))
        except (ValueError, TypeError, OverflowError):
            series = series.astype("string")
    return _ExtensionColumn(series, lambda part: [pa.array(part)])


def _column_data(series: pd.Series, kind: Kind) -> np.ndarray | Coded | _ExtensionColumn:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return make_coded(series.array.codes, series.dtype.categories.tolist())
    if kind == "categorical":
        return as_coded(series)
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else _ExtensionColumn(series)


def on_index(
    index: pd.Index,
    chunks: Chunks,
    values: np.ndarray,
    name: str,
    columns: Sequence[Hashable] | None,
) -> pd.DataFrame | pd.Series:
    if columns is None:
        return pd.Series(values, index=index, name=name, copy=False)
    return pd.DataFrame(values, index=index, columns=list(columns), copy=False)
