"""Converting a column's values to the form that a block holds: numbers, or codes and levels."""

import sys
import unicodedata
from collections.abc import Iterable

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.core.errors import DataError
from daskmix.data.block import Coded, Level
from daskmix.data.source import Kind

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DURATIONS = {"timedelta", "timedelta64"}
_TIMES = {"datetime", "datetime64", "date"}
_SECOND = np.timedelta64(1, "s")


class NotANumber(DataError, TypeError):
    """A cell holds an object that is neither a number nor text."""


def is_a(value: object, module: str, *classes: str) -> bool:
    """``isinstance`` for classes of a module that is not worth importing just to ask."""
    if (loaded := sys.modules.get(module)) is not None:
        for name in classes:  # A generator would double the cost of this frequent call.
            if isinstance(value, getattr(loaded, name, ())):
                return True
    return False


def on_device(values: object) -> bool:
    """Whether an array is on a GPU."""
    return hasattr(values, "__cuda_array_interface__")


def kind_of(values: Array) -> Kind:
    """The kind of an array or reader. Only objects that are in memory are looked at."""
    dtype = values.dtype
    if dtype.kind == "c":
        raise DataError("Complex data not supported; give the real and imaginary parts as columns")
    if dtype.kind in "biufm":
        return "numeric"
    if dtype.kind == "M":
        return "datetime"
    if isinstance(values, np.ndarray) and dtype.kind == "O":
        from pandas.api.types import infer_dtype

        cells = np.ma.compressed(values)
        found = infer_dtype(cells, skipna=True)
        if found in _NUMBERS | _DURATIONS:
            return "numeric"
        if found in _TIMES or (cells.size and hasattr(cells[0], "calendar")):
            return "datetime"
    return "categorical"


def as_features(values: Array | Coded, name: str, start: int) -> Array:
    """Real numbers, with NaN for missing values. A plain numeric array is not copied."""
    if isinstance(values, Coded) or values.dtype.kind not in "biuf" or np.ma.is_masked(values):
        return as_numbers(values, name, start)
    if isinstance(values, np.ndarray):
        return np.asarray(values, dtype=values.dtype.newbyteorder("="))
    return values


def as_kind(values: Array, kind: Kind, name: str, start: int) -> Floats | Coded:
    """A covariate, weight or label column that begins at row ``start``."""
    if on_device(values):
        values = values.get()
    if kind == "categorical":
        return as_coded(values)
    return as_numbers(values, name, start) if kind == "numeric" else as_times(values, name, start)


def as_numbers(values: Array, name: str, start: int) -> Floats:
    values = _plain(values)
    if values.dtype.kind in "biuf":
        return np.asarray(values, dtype=np.float64)
    if values.dtype.kind == "m":
        return values / _SECOND
    if values.dtype.kind == "M":
        raise DataError(f"column {name!r} holds dates; use it as a covariate, or give numbers")
    import pandas as pd

    cells = values.astype(object)
    if pd.api.types.infer_dtype(cells, skipna=True) in _DURATIONS:
        return pd.to_timedelta(cells).to_numpy() / _SECOND
    cells[pd.isna(cells)] = np.nan
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError):
        for row, cell in enumerate(cells, start):
            try:
                float(cell)
            except ValueError:
                raise DataError(
                    f"column {name!r} holds the text {cell[:60]!r} at row {row:,}, where a number "
                    "is needed; correct it, or choose other columns with features="
                ) from None
            except TypeError as error:
                message = f"column {name!r} holds no number at row {row:,}: {error}"
                raise NotANumber(message) from None
        raise


def as_times(values: Array, name: str, start: int) -> Floats:
    """Seconds since 1970. Times without a zone are taken as UTC, and text must be ISO 8601."""
    values = _plain(values)
    if values.dtype.kind != "M":
        import pandas as pd

        if values.size and hasattr(values[0], "calendar"):
            import cftime

            return np.asarray(cftime.date2num(values, "seconds since 1970-01-01"), np.float64)
        times = pd.to_datetime(values.astype(object), utc=True, format="ISO8601", errors="coerce")
        if (wrong := np.flatnonzero(times.isna() & ~pd.isna(values))).size:
            raise DataError(
                f"column {name!r} holds {values[wrong[0]]!r} at row {start + wrong[0]:,}, where "
                "a date is needed; write it like 2024-01-31 or 2024-01-31T18:00"
            )
        values = times.tz_localize(None).to_numpy()
    if np.datetime_data(values.dtype)[0] in ("Y", "M", "generic"):
        values = values.astype("datetime64[s]")
    return (values - np.datetime64(0, "s")) / _SECOND


def as_coded(values: Array | Coded) -> Coded:
    if isinstance(values, Coded):
        return values
    import pandas as pd

    try:
        codes, levels = pd.factorize(_plain(values) if isinstance(values, np.ndarray) else values)
    except TypeError as error:
        raise DataError(
            f"a column's cells must be single values ({error}); leave it out"
        ) from error
    return make_coded(codes.astype(np.min_scalar_type(-len(levels) - 1)), levels)


def make_coded(codes: Array, levels: Iterable[object]) -> Coded:
    """Codes with levels of any type, which become JSON values. Those that then agree are merged."""
    places: dict[Level, int] = {}
    merged = [places.setdefault(_level(level), len(places)) for level in levels]
    if len(places) < len(merged):
        codes = np.array([*merged, -1], codes.dtype)[codes]
    return Coded(codes, tuple(places))


def as_levels(values: Iterable[object]) -> tuple[Level, ...]:
    """The distinct levels that values stand for, in their order."""
    return tuple(dict.fromkeys(map(_level, values)))


def _level(value: object) -> Level:
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):  # some systems store an accent apart from its letter
        return unicodedata.normalize("NFC", value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int | float) else str(value)


def _plain(values: Array | Coded) -> Array:
    """A plain array, with NaN, NaT or None for missing values."""
    if isinstance(values, Coded):
        return np.array([*values.levels, None], dtype=object)[values.codes]
    if not np.ma.is_masked(values):
        return np.asarray(values)
    if values.dtype.kind in "biuf":
        return values.astype(np.float64).filled(np.nan)
    if values.dtype.kind in "mM":
        return values.filled(values.dtype.type("NaT"))
    return np.where(values.mask, np.array(None), values.data.astype(object))
