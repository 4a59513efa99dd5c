"""The Gaussian's two heavy kernels in float32, on the CPU.

Rows are centred and scaled in float64 first, so their units and offsets cost no digits.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.core.statistics import Moments
from daskmix.kernels import kernels_for
from daskmix.kernels.cpu.jit import kernel
from daskmix.kernels.cpu.layout import aligned_empty

_ROUNDING = 2.0**-24
_FARTHEST_CENTRE = 300.0  # standard deviations, along any whitened axis
_FARTHEST_ROW = 1e5


@dataclass(frozen=True)
class Float32Gaussians:
    """Components in the coordinates (x - origin) * scales, rounded to float32."""

    origin: Floats
    scales: Floats
    centres: Array
    precision_factors: Array
    corrections: Floats
    """(K,) what the rounding of the precision factors adds to the log heights."""
    error: float
    """The typical error of one row's log density."""

    @classmethod
    def of(cls, means: Floats, precision_factors: Floats) -> "Float32Gaussians | None":
        """None if a component is so narrow, or so far from the others, that float32 would fail."""
        origin, sizes = np.median(means, axis=0), np.abs(precision_factors)
        full = precision_factors.ndim == 3
        reach = np.abs(means - origin) + 1 / sizes.reshape(-1, len(origin)).max(axis=0)
        reach = sizes @ reach[..., None] if full else sizes * reach
        if not reach.max() < _FARTHEST_CENTRE:
            return None
        exact = np.einsum("kii->ki", precision_factors) if full else precision_factors
        scales = np.exp2(np.round(np.log2(exact.max(axis=0))))
        corrections = np.log((exact / scales).astype(np.float32) * scales / exact).sum(axis=1)
        centres = ((means - origin) * scales).astype(np.float32)
        error = _ROUNDING * (float(np.linalg.norm(reach, axis=1).max()) + len(origin))
        factors = (precision_factors / scales).astype(np.float32)
        return cls(origin, scales, centres, factors, corrections, error)

    def rows(self, x: Floats) -> Array | None:
        """The rows in these coordinates. None on a GPU, or if sums over them could overflow."""
        if not kernels_for(x).HAS_FLOAT32:
            return None
        out = _empty_like(x)
        return out if _narrow(x, self.origin, self.scales, out) == 0 else None

    def distances(self, rows: Array) -> Floats:
        """(K, rows) float64 values of minus half the squared distances."""
        return kernels_for(rows).squared_distances(rows, self.centres, self.precision_factors, -0.5)

    @cached_property
    def _frame(self) -> tuple[Array, Floats, Floats]:
        """The centres as anchors, here and in the rows' own units, and what restores the units."""
        place = np.s_[..., None] if self.precision_factors.ndim == 2 else np.s_[..., None, :]
        lengths = np.insert(1 / self.scales[place], 0, 1, axis=-1)
        anchor = (self.origin + self.centres / self.scales)[place]
        return self.centres[place], anchor, lengths[..., None] * lengths[..., None, :]

    def moments(self, rows: Array, weights: Floats, counts: Floats) -> Moments:
        (centres, anchor, units), narrowed_weights = self._frame, _empty_like(weights)
        unit = max(float(counts.max()), 1e-300) / rows.shape[1]
        _narrow(weights, np.zeros(len(weights)), np.full(len(weights), 1 / unit), narrowed_weights)
        values = kernels_for(rows).moments(rows, narrowed_weights, centres)
        values *= units * unit
        return Moments(values, anchor)


def _empty_like(x: Floats) -> Array:
    return aligned_empty(1, x.size // 2 + 1).view(np.float32)[0, : x.size].reshape(x.shape)


@kernel
def _narrow(x: Floats, origin: Floats, scales: Floats, out: Array) -> int:
    """Write the centred, scaled values as float32, and count those that are too far out."""
    far = 0
    for j in range(len(x)):
        values, narrowed, centre, scale = x[j], out[j], origin[j], scales[j]
        for row in range(len(values)):
            value = (values[row] - centre) * scale
            narrowed[row] = value
            far += abs(value) > _FARTHEST_ROW
    return far
