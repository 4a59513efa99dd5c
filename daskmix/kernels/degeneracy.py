"""The loop of ``families.floors.degeneracy_penalty``, which the search calls after every run."""

import math

from daskmix.core.arrays import Flags, Floats
from daskmix.kernels.cpu.jit import brief_kernel, subroutine

_SPIKE_MARGIN = 0.5  # nats a row
_UNIT_HEIGHT = 1 / (2 * math.pi)  # the variance at which a density's peak is 1


@brief_kernel
def sum_penalties(
    ratios: Floats, gridded: Flags, counts: Floats, few: Flags, floored: Flags, unit: float
) -> float:
    """The penalty in nats, given (K, d) variances over the squared resolution of each feature."""
    (components, d), rows, ample, total = ratios.shape, 0.0, 0.0, 0.0
    for k in range(components):
        rows, ample = rows + counts[k], ample + (0.0 if few[k] else counts[k])
    price = unit * (d + 1) * math.log(max(rows / unit, 1.0))
    for k in range(components):
        surplus, spike, point, slab = 0.0, floored[k] & few[k], True, False
        for j in range(d):
            ratio = ratios[k, j]
            surplus += _grid_surplus(ratio)
            spike |= ratio < (1 / 5 if floored[k] else 1 / 16)
            # On one point that no rounding explains, the rows are a true point mass.
            point &= ratio < 1e-3 and not gridded[j]
            slab |= ratio < (1 / 16 if gridded[j] else 1e-3)
        if few[k] and ample > 0:
            total += price / 4 * spike
        else:
            total += price * spike + counts[k] * (surplus + _SPIKE_MARGIN * (-2 if point else slab))
        total += rows * (counts[k] < 1e-3 * unit)
    for j in range(d if ample > 0 else 0):
        typical = 0.0
        for k in range(components):
            if not few[k]:
                typical += counts[k] / ample * math.log(max(ratios[k, j], _UNIT_HEIGHT))
        for k in range(components):
            if few[k]:
                least = max(typical, math.log(max(ratios[k, j], _UNIT_HEIGHT)))
                total += counts[k] * (least - math.log(ratios[k, j])) / 2
    return total


@subroutine
def _grid_surplus(ratio: float) -> float:
    """The log of a density's sum over the grid: the two quick forms of a theta function."""
    if ratio < _UNIT_HEIGHT:
        return math.log1p(2 * math.exp(-0.5 / ratio)) - 0.5 * math.log(ratio / _UNIT_HEIGHT)
    return math.log1p(2 * math.exp(-2 * math.pi**2 * ratio))
