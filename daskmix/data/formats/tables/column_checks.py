"""Errors for columns that would be left out of the features, but look meant to be among them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from daskmix.core.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

VETTED_ROWS = 1000
_PRINTED_VECTOR = re.compile(r"(?s)(?=.*\d\.\d)\[(?:[-+\s\d.,e()\[\]]|nan|np\.float)*\]")
_VETTED_CELLS = 20


def refuse_unread_vectors(cells: Sequence[Any], name: str) -> None:
    """Raise if a column that is about to be passed over holds numbers of one shape in each cell."""
    cells = list(cells[:_VETTED_CELLS])
    if len(cells) < 2:
        return
    if all(isinstance(cell, str) and _PRINTED_VECTOR.fullmatch(cell) for cell in cells):
        widths = {len(re.findall(r"[^\s,\[\]]+", cell)) for cell in cells}
        if len(widths) == 1 and 2 * len(set(cells)) > len(cells):  # Labels of intervals repeat.
            raise DataError(
                f"column {name!r} holds vectors as text, as CSV files and Dask DataFrames make of "
                "them; give a Parquet file or an array, or name the other columns with features="
            )
    elif isinstance(cells[0], list | tuple | np.ndarray):
        shape: tuple[int, ...] = ()
        with suppress(ValueError, TypeError):
            shape = np.array([[*map(list, cell)] for cell in cells], float).shape[1:]
        if len(shape) > 1 and all(shape):
            raise DataError(
                f"column {name!r} holds arrays of shape {shape}; flatten each into one list, or "
                "name the other columns to use with features="
            )


def refuse_stray_text(series: "pd.Series", name: str, within: str = "") -> None:
    """Raise if most of a text column is numbers, which a few cells keep from being a feature."""
    import pandas as pd

    sample = series.iloc[:: max(1, len(series) // VETTED_ROWS)].dropna()
    refuse_unread_vectors(sample.array, name)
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
