"""The layout in which each vector lane holds one component."""

from daskmix.core.arrays import Floats
from daskmix.kernels.cpu.layout import aligned_empty
from daskmix.kernels.cpu.simd import NARROW


def lane_groups(components: int) -> list[slice]:
    return [slice(first, first + NARROW) for first in range(0, components, NARROW)]


def aligned(size: int) -> Floats:
    return aligned_empty(1, max(size, 512))[0, :size]


def by_lane(parameters: Floats) -> Floats:
    """Flat, with the components last. Spare lanes repeat the last component."""
    lanes = aligned(parameters[0].size * NARROW).reshape(-1, NARROW)
    lanes.T[:] = parameters.reshape(len(parameters), -1).take(range(NARROW), axis=0, mode="clip")
    return lanes.ravel()
