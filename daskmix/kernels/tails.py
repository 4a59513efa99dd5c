"""The two steps by which Student's t differs from the Gaussian, on (K, rows) arrays."""

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.kernels import kernels_for
from daskmix.kernels.cpu import tails as compiled


def stretch(ratios: Array, slopes: Floats) -> tuple[Array, Array]:
    """Add 1 to the ratios in place. Returns their logarithms, and those times the (K,) slopes."""
    if type(ratios) is np.ndarray:
        return compiled.stretch(ratios, slopes)
    xp = kernels_for(ratios).namespace(ratios)
    ratios += 1
    logs = xp.log(ratios)
    return logs, logs * xp.asarray(slopes[:, None])


def damp(shares: Array, stretches: Array, logs: Array) -> tuple[Array, Floats]:
    """The shares over the stretches, and the (K,) sums of the shares times the logs."""
    if type(shares) is np.ndarray:
        return compiled.damp(shares, stretches, logs)
    return shares / stretches, kernels_for(shares).to_host((shares * logs).sum(axis=1))
