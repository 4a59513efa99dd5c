"""NetCDF's other gaps, which xarray leaves in: cells never written, and values out of range."""

from typing import Any

import numpy as np

_NAMES = ("valid_range", "valid_min", "valid_max")
_BELOW_FLOAT_FILL = 9.96e36


def masked(values: Any, variable: Any) -> Any:
    """Decoded values of an xarray variable, with NaN where its file says that they are invalid."""
    attrs, encoding = variable.attrs, variable.encoding
    given = {np.asarray(attrs[name]).dtype.kind for name in _NAMES if name in attrs}
    if values.dtype.kind != "f" or not given <= set("iuf"):
        return values
    stored, low = np.dtype(encoding.get("dtype", values.dtype)), -np.inf
    # Limits are in packed units, unless they are fractions beside whole numbers.
    packed = stored.kind == "f" or "f" not in given
    if stored.kind == "i" and stored.itemsize > 1 and packed and "_FillValue" not in encoding:
        low = np.iinfo(stored).min + 2
    ends = [attrs.get("valid_min", low), attrs.get("valid_max", _BELOW_FLOAT_FILL)]
    limits = np.array(attrs.get("valid_range", ends), np.float64).ravel()
    if packed:
        limits = limits + np.array([-0.5, 0.5]) * (stored.kind != "f")
        limits = np.sort(limits * encoding.get("scale_factor", 1) + encoding.get("add_offset", 0))
    outside = ((values < limits[0]) | (values > limits[1])) & np.isfinite(values)
    return np.where(outside, np.nan, values) if outside.any() else values
