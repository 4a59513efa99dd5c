"""Names for the kinds of array that the package passes around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = Any
"""A boolean NumPy array. (NumPy types its reductions as "array or scalar".)"""

Array: TypeAlias = Any
"""An array that grows with the rows, and so lives wherever they do: NumPy or CuPy."""

LARGEST_VALUE = 1e100
"""Limit on the size of a value, so that sums of squared, scaled values stay finite."""
