"""Sums over rows in narrow bins of one column."""

import math

from daskmix.core.arrays import Floats
from daskmix.kernels.cpu.jit import kernel


@kernel
def extremes_within(values: Floats, least: float, most: float) -> tuple[float, float]:
    """The smallest and largest of the values in a closed interval; (inf, -inf) if it has none."""
    low, high = math.inf, -math.inf
    for value in values:
        if least <= value <= most:
            low, high = min(low, value), max(high, value)
    return low, high


@kernel
def add_to_bins(
    values: Floats,
    weights: Floats,
    extras: Floats,
    low: float,
    high: float,
    width: float,
    sums: Floats,
) -> None:
    """Add each row's weight, weighted value and (m, rows) ``extras`` to (bins, 2 + m) ``sums``.

    A value's bin is ``value // width``, counted from that of ``low``. The width is a power of two.
    Values that do not lie between ``low`` and ``high`` are passed over.
    """
    first, scale = int(low // width), 1 / width
    for row, value in enumerate(values):
        if low <= value <= high:
            scaled = value * scale
            underflowed = scaled == 0 and value < 0
            place = math.floor(scaled) - underflowed - first
            sums[place, 0] += weights[row]
            sums[place, 1] += weights[row] * value
            for extra in range(len(extras)):
                sums[place, 2 + extra] += extras[extra, row]
