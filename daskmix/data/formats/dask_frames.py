"""Dask DataFrames and Series."""

import itertools
import secrets
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from daskmix.data.columns import as_numbers
from daskmix.data.formats.frames import (
    column_names,
    dtype_kind,
    numbered,
    numeric_names,
    plain_values,
    refuse_stray_text,
)
from daskmix.data.scheduler import compute
from daskmix.data.source import Kind
from daskmix.data.table import Chunks, Column, Grid, Table, Variable, Wanted

_DTYPES = {"numeric": "f8", "datetime": "M8[us]", "categorical": "O"}


def open_dask_frame(frame: Any) -> Table:
    """The partitions are counted here, which reads them once."""
    single = frame.ndim == 1
    frame = frame.to_frame() if single else frame
    names, named = column_names(frame.columns)
    labels = dict(zip(names, frame.columns, strict=True))
    dtypes = dict(zip(names, frame.dtypes, strict=True))
    kinds = {name: dtype_kind(dtype) for name, dtype in dtypes.items()}
    suspects: list[str] = []

    def bind(wanted: Mapping[str, Wanted]) -> Grid:
        chosen = frame[[labels[name] for name in dict.fromkeys([*wanted, *suspects])]].optimize()
        graph, keys = dict(chosen.__dask_graph__()), chosen.__dask_keys__()
        token = secrets.token_hex(8)
        vetted = {name: labels[name] for name in suspects}
        looks = [Task((f"look-{token}", n), _look, TaskRef(k), vetted) for n, k in enumerate(keys)]
        found = compute(graph | {t.key: t for t in looks}, [t.key for t in looks])
        lengths = [rows for rows, _ in found]
        starts = itertools.accumulate(lengths, initial=0)
        filled = [(k, start) for k, start, rows in zip(keys, starts, lengths, strict=False) if rows]
        chunks = (tuple(filter(None, lengths)) or (0,),)
        columns = {}
        for number, name in enumerate(wanted):
            array_name = f"column{number}-{token}"
            meta = np.empty(0, _DTYPES[kinds[name]])
            take = partial(_column, labels[name], name, kinds[name])
            if wanted[name] == "raw" and kinds[name] == "numeric":
                types = {own[labels[name]] for rows, own in found if rows}
                if (exact := _exact_meta(types)) is not None:
                    meta, take = exact, partial(_exact_column, labels[name], exact)
            layer: dict[Any, Any] = {
                (array_name, at): Task((array_name, at), take, TaskRef(key), start)
                for at, (key, start) in enumerate(filled)
            }
            layers = HighLevelGraph(
                {token: graph, array_name: layer}, {token: set(), array_name: {token}}
            )
            array = da.Array(layers, array_name, chunks, meta=meta)
            columns[name] = Column(name, kinds[name], Variable(array, (0,), chunks, slow=True))
        return Grid((sum(lengths),), columns, False, partial(_on_index, chosen, tuple(lengths)))

    def vet(name: str) -> None:
        if dtypes[name] != "category":
            suspects.append(name)

    defaults = names if single or not named else numeric_names(dtypes, kinds)
    return Table(kinds, bind, named, defaults, numbered=numbered(dtypes), vet=vet)


def _look(part: Any, vetted: Mapping[str, Any]) -> tuple[int, dict[Any, Any]]:
    """A partition's length, and its own types: a gap makes floats of declared integers."""
    if len(part) >= 20:  # A handful of codes can all look like numbers by chance.
        for name, label in vetted.items():
            refuse_stray_text(part[label], name, " of a partition")
    return len(part), part.dtypes.to_dict()


def _exact_meta(dtypes: set[Any]) -> Any:
    """An empty array that holds all these pandas types unchanged, or None if only floats would."""
    plain = [getattr(each, "numpy_dtype", each) for each in dtypes]
    kinds = {each.kind for each in plain}
    if not kinds or not (kinds <= set("biuf") or kinds == {"m"}):
        return None
    empty = np.empty(0, np.result_type(*plain))
    nullable = not all(isinstance(each, np.dtype) for each in dtypes)
    return np.ma.MaskedArray(empty) if nullable and empty.dtype.kind in "biu" else empty


def _exact_column(label: Any, like: Any, part: Any, start: int) -> Any:
    series = part[label]
    if np.ma.isMaskedArray(like):
        return np.ma.MaskedArray(series.to_numpy(like.dtype, na_value=0), series.isna().to_numpy())
    return plain_values(series).astype(like.dtype, copy=False)


def _column(label: Any, name: str, kind: Kind, part: Any, start: int) -> Any:
    if kind == "categorical":
        return part[label].to_numpy(object, na_value=None)
    values = plain_values(part[label])
    return as_numbers(values, name, start) if kind == "numeric" else values.astype(_DTYPES[kind])


def _on_index(
    frame: Any,
    lengths: tuple[int, ...],
    chunks: Chunks,
    values: Any,
    name: str,
    columns: Sequence[Any] | None,
) -> Any:
    values = da.asarray(values).rechunk((lengths, *values.shape[1:]))
    return dd.from_dask_array(values, name if columns is None else list(columns), frame.index)
