"""One reader for each kind of input. Each gives a table, and is imported only when needed."""

import os
from collections.abc import Mapping
from typing import Any

from daskmix.data.columns import is_a
from daskmix.data.formats.arrays import open_array
from daskmix.data.formats.location import Location
from daskmix.data.table import Hints, Table


def open_table(X: Any, hints: Hints) -> Table:
    """Describe any supported input."""
    if is_a(X, "pandas", "DataFrame", "Series", "Index", "Categorical"):
        from daskmix.data.formats.frames import open_frame

        return open_frame(X)
    if is_a(X, "zarr", "Array", "Group") or is_a(X, "zarr.abc.store", "Store"):
        X = Location(X)
    if isinstance(X, str | os.PathLike | Location):
        from daskmix.data.formats.zarr_stores import open_zarr

        return open_zarr(X if isinstance(X, Location) else Location(X), hints)
    if isinstance(X, Mapping):
        from daskmix.data.formats.frames import open_mapping

        return open_mapping(X)
    return open_array(X, hints)
