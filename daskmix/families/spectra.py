"""Constraints on volume and shape, once each component's axes are known (Celeux and Govaert 1995).

Each function takes (K, d) variances s along the axes and (K,) shares w of the rows. It returns the
allowed variances v, none below ``least``, that minimise sum(w (log v + s / v)).
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.kernels.volumes import diagonal_multiples, equal_volumes

Spectrum: TypeAlias = Callable[[Floats, Floats, float], Floats]


def _at_least(variances: Floats, least: float) -> Floats:
    return np.maximum(variances, least) if least else variances


def _equal_spheres(variances: Floats, shares: Floats, least: float) -> Floats:
    return _at_least(np.full(variances.shape, (shares @ variances).mean()), least)


def _spheres(variances: Floats, shares: Floats, least: float) -> Floats:
    return _at_least(variances.mean(axis=1, keepdims=True).repeat(variances.shape[1], 1), least)


def _equal(variances: Floats, shares: Floats, least: float) -> Floats:
    return _at_least((shares @ variances)[None].repeat(len(shares), 0), least)


def _free(variances: Floats, shares: Floats, least: float) -> Floats:
    return _at_least(variances, least)


def _equal_shapes(variances: Floats, shares: Floats, least: float) -> Floats:
    volumes, shape = np.ones(len(shares)), np.empty(variances.shape[1])
    diagonal_multiples(np.ascontiguousarray(variances), shares, float(least), volumes, shape)
    return volumes[:, None] * shape


def _equal_volumes(variances: Floats, shares: Floats, least: float) -> Floats:
    fitted = np.empty(variances.shape)
    equal_volumes(np.ascontiguousarray(variances), shares, float(least), fitted)
    return fitted


SPECTRA: dict[str, Spectrum] = {
    "EI": _equal_spheres,
    "VI": _spheres,
    "EE": _equal,
    "VE": _equal_shapes,
    "EV": _equal_volumes,
    "VV": _free,
}
"""By the letters for volume and shape."""
