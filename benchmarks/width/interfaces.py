"""How a table is handed over, and how a peer would read it from there."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import xarray as xr
import zarr


class Form(NamedTuple):
    make: Callable
    """``make(table, path without a suffix)`` gives what daskmix is called with."""
    read: Callable
    """From that to a NumPy array, with the usual library."""


def _zarr(table, stem):
    path = stem.with_suffix(".zarr")
    zarr.create_array(path, data=table.x, chunks=(min(len(table.x), 2**17), table.x.shape[1]))
    return path


def _parquet(table, stem):
    table.frame.to_parquet(path := stem.with_suffix(".parquet"))
    return path


def _csv(table, stem):
    pa.csv.write_csv(pa.table(table.frame.astype("float32")), path := stem.with_suffix(".csv"))
    return path


def _dataset(table, _):
    return xr.Dataset({name: ("row", each.to_numpy()) for name, each in table.frame.items()})


FORMS = {
    "numpy": Form(lambda table, _: table.x, np.asarray),
    "pandas": Form(lambda table, _: table.frame, pd.DataFrame.to_numpy),
    "xarray": Form(_dataset, lambda cube: np.column_stack([cube[name].data for name in cube])),
    "zarr": Form(_zarr, lambda path: zarr.open_array(path)[:]),
    "parquet": Form(_parquet, lambda path: pd.read_parquet(path).to_numpy()),
    "csv": Form(_csv, lambda path: pd.read_csv(path, engine="pyarrow").to_numpy()),
}
INTERFACES = {name: name for name in FORMS} | {"cli": "parquet", "client": "zarr"}
"""The form that each interface is given."""
