"""Which cells the CF conventions call missing, for values that netCDF4 does not read itself.

The tests hold these rules equal to netCDF4's. Missing floats are NaN, and missing integers are
masked, so that long identifiers keep every digit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from daskmix.core.arrays import Array
from daskmix.data.formats.grids.arrays import Reader
from daskmix.data.schema.table import Box

MISSING = ("_FillValue", "missing_value")
LIMITS = ("valid_range", "valid_min", "valid_max")
PACKING = ("scale_factor", "add_offset", "_Unsigned")
TIMES = ("units", "calendar")


@dataclass(frozen=True)
class Validity:
    """How a variable's stored values are masked and unpacked."""

    dtype: np.dtype
    """The stored type, which is unsigned if ``_Unsigned`` says so."""
    missing: tuple[np.number, ...] = ()
    low: np.number | None = None
    high: np.number | None = None
    scale: np.number | None = None
    offset: np.number | None = None

    @property
    def masks(self) -> bool:
        return bool(self.missing) or self.low is not None or self.high is not None

    @property
    def packed(self) -> bool:
        return self.scale is not None or self.offset is not None

    def invalid(self, values: Array) -> Array:
        found = np.zeros_like(values, bool)
        for value in self.missing:
            found |= values == value
        if self.low is not None:
            found |= values < self.low
        if self.high is not None:
            found |= values > self.high
        return found

    def unpack(self, stored: ArrayLike, dtype: DTypeLike) -> Array:
        """Scale and shift by the same steps as xarray, so that the results are equal."""
        values = np.array(stored, dtype)
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values

    def decode(self, stored: Array) -> Array:
        values = stored.astype(self.dtype, copy=False)
        invalid = self.invalid(values) if self.masks else None
        if self.packed:
            terms = [np.asarray(each) for each in (self.scale, self.offset) if each is not None]
            values = self.unpack(values, np.result_type(self.dtype, np.float32, *terms))
        return values if invalid is None else mask_invalid(values, invalid)

    def mask_decoded(self, values: Array) -> Array:
        """Mask values that xarray has already unpacked."""
        if not self.packed:
            return mask_invalid(values, self.invalid(values))
        with np.errstate(over="ignore"):
            missing = tuple(self.unpack(each, values.dtype) for each in self.missing)
            low, high = (
                None if each is None else self.unpack(each, values.dtype)
                for each in (self.low, self.high)
            )
        if self.scale is not None and self.scale < 0:
            low, high = high, low
        invalid = replace(self, missing=missing, low=low, high=high).invalid(values)
        if self.dtype.kind != "f" and invalid.any():
            invalid = np.array(invalid)
            invalid[invalid] = self._could_store(values[invalid])
        return mask_invalid(values, invalid)

    def _could_store(self, values: Array) -> Array:
        """Whether this packing gives these values. Others were edited, or are of another file."""
        offset, limits = float(self.offset or 0), np.iinfo(self.dtype)
        stored = np.rint((values.astype(np.float64) - offset) / float(self.scale or 1))
        nearest = self.unpack(stored.clip(float(limits.min), float(limits.max)), values.dtype)
        rounding = 2 * np.finfo(values.dtype).eps
        return np.isclose(nearest, values, rounding, rounding * abs(offset))


def validity_of(
    attributes: Mapping[str, Any], dtype: DTypeLike, *, netcdf: bool = False
) -> Validity:
    """The rules in the attributes of a variable that is stored as numbers of ``dtype``.

    In a ``netcdf`` file an attribute counts only if the stored type holds it exactly, and there is
    a default fill value for all types but bytes.
    """
    stored = np.dtype(dtype).newbyteorder("=")
    unsigned = stored.kind == "i" and str(attributes.get("_Unsigned")) in ("true", "True")
    dtype = np.dtype(f"u{stored.itemsize}") if unsigned else stored

    def numbers(name: str) -> list[np.number]:
        given = np.ravel(attributes.get(name, ()))
        if given.dtype.kind not in "iuf":
            return []
        with np.errstate(all="ignore"):
            cast = given.astype(stored)
        exact = np.array_equal(cast, given, equal_nan=True)
        return list(cast.view(dtype)) if exact or (stored.kind == "f" and not netcdf) else []

    fill = numbers("_FillValue")
    if netcdf and not fill and stored.itemsize > 1:
        fill = [each.view(dtype) for each in _default_fill(stored)]
    limits: Sequence[np.number | None] = numbers("valid_range")
    if len(limits) != 2:
        limits = [next(iter(numbers(name)), None) for name in ("valid_min", "valid_max")]
    terms = [np.ravel(attributes.get(name, ())) for name in ("scale_factor", "add_offset")]
    scale, offset = (t[0] if t.size == 1 and t.dtype.kind in "iuf" else None for t in terms)
    missing = dict.fromkeys(
        each for each in (*fill, *numbers("missing_value")) if not np.isnan(each)
    )
    return Validity(dtype, tuple(missing), limits[0], limits[1], scale, offset)


def _default_fill(dtype: np.dtype) -> list[np.number]:
    """The default fill value of netcdf.h. xarray can read NetCDF without netCDF4, which has it."""
    if dtype.kind == "f":
        return [dtype.type(15 * 2.0**119)] if dtype.itemsize > 2 else []
    limits, margin = np.iinfo(dtype), 1 if dtype.itemsize == 8 else 0
    return [dtype.type(limits.max - margin if dtype.kind == "u" else limits.min + 1 + margin)]


def zarr_limits(attributes: Mapping[Any, Any], dtype: np.dtype) -> dict[str, Any]:
    """Whole-number limits on stored floats are left over from a packing that was undone."""
    found = {name: attributes[name] for name in LIMITS if name in attributes}
    return {k: v for k, v in found.items() if dtype.kind != "f" or np.asarray(v).dtype.kind == "f"}


def mask_invalid(values: Array, invalid: Array) -> Array:
    """Integers are a masked array even with none missing, so that all parts have one type."""
    if values.dtype.kind in "iu":
        return np.ma.MaskedArray(values, invalid)
    if not invalid.any():
        return values
    blank = np.nan if values.dtype.kind == "f" else np.array("NaT", values.dtype)
    return np.where(invalid, blank, values)


def decoding_reader(reader: Reader, attributes: Mapping[str, Any]) -> Reader:
    """A reader of stored values, as one of the values that its CF attributes describe."""
    if reader.dtype.kind not in "iuf":
        return reader
    validity = validity_of(attributes, reader.dtype)
    if "units" in attributes:
        try:
            return _Times(reader, {k: v for k, v in attributes.items() if k not in LIMITS})
        except (ValueError, OverflowError):
            pass  # Months and years have no fixed length, and stay numbers.
    plain = not (validity.masks or validity.packed) and validity.dtype.kind == reader.dtype.kind
    return reader if plain else _Numbers(reader, validity)


class _Numbers:
    def __init__(self, reader: Reader, validity: Validity) -> None:
        self.reader, self.validity, self.shape = reader, validity, reader.shape
        self.stamps = getattr(reader, "stamps", ())
        empty = validity.decode(np.zeros(0, reader.dtype))
        self.dtype, self.masked = empty.dtype, np.ma.isMaskedArray(empty)

    def __getitem__(self, index: Box) -> Array:
        return self.validity.decode(self.reader[index])


class _Times:
    def __init__(self, reader: Reader, attributes: Mapping[str, Any]) -> None:
        self.reader, self.attributes, self.shape = reader, attributes, reader.shape
        self.dtype = self._decode(np.zeros((1,) * len(self.shape), reader.dtype)).dtype

    def __getitem__(self, index: Box) -> Array:
        return self._decode(self.reader[index])

    def _decode(self, values: Array) -> Array:
        import xarray as xr

        stored = xr.Variable([f"axis{n}" for n in range(values.ndim)], values, self.attributes)
        # Nanoseconds reach only from 1678 to 2262. Whole numbers get them if their unit needs it.
        times = xr.coders.CFDatetimeCoder(time_unit="us" if values.dtype.kind in "iu" else "ns")
        found = xr.decode_cf(xr.Dataset({"v": stored}), decode_times=times, decode_timedelta=True)
        return found["v"].to_numpy()
