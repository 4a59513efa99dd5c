"""Names for the kinds of array that the package passes around."""

import os
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = Any
"""A boolean NumPy array. (NumPy types its reductions as "array or scalar".)"""
State: TypeAlias = dict[str, np.ndarray]
"""The arrays that a term saves, by name."""

Array: TypeAlias = Any
"""An array that grows with the rows, and so lives wherever they do: NumPy or CuPy."""

Data: TypeAlias = Any
"""Rows as a user gives them: a path, a URL, or an array, table or cube of any supported library."""
Columns: TypeAlias = Any
"""Names in the ``Data``, or values aligned with its rows, or None."""
RowResults: TypeAlias = Any
"""A result for each row, in the library and with the index or coordinates of the ``Data``."""
Seed: TypeAlias = "int | np.random.Generator | np.random.RandomState | None"
FilePath: TypeAlias = str | os.PathLike[str]

LARGEST_VALUE = 1e100
"""Limit on the size of a value, so that sums of squared, scaled values stay finite."""


def checked_array(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    """A user's finite numbers in the given shape, from which axes of length one may be left out."""
    try:
        array = np.array(values, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers of shape {shape} ({error})") from error
    if np.squeeze(array).shape != tuple(length for length in shape if length != 1):
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity")
    return array.reshape(shape)
