"""Constraints on volume and shape, once each component's axes are known (Celeux and Govaert 1995).

Each function takes (K, d) variances s along the axes and (K,) shares w of the rows. It returns the
allowed variances v, none below ``least``, that minimise sum(w (log v + s / v)).
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from daskmix.core.arrays import Floats

Spectrum: TypeAlias = Callable[[Floats, Floats, float], Floats]

MOST_ROUNDS = 300


def alternated(
    shape_given: Callable[[Floats], Floats], volumes_given: Callable[[Floats], Floats], count: int
) -> tuple[Floats, Floats]:
    """Volumes and their common shape. The problem has one minimum, so taking turns finds it."""
    volumes, change = np.ones(count), np.inf
    for _ in range(MOST_ROUNDS):
        shape = shape_given(volumes)
        before, volumes = volumes, volumes_given(shape)
        earlier, change = change, np.abs(volumes / before - 1).max()
        if change < 1e-12 or earlier <= change < 1e-6:  # only rounding error is left
            break
    return volumes, shape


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
    volumes, shape = alternated(
        lambda volumes: _at_least((shares / volumes) @ variances, least and least / volumes.min()),
        lambda shape: _at_least(
            variances @ (1 / len(shape) / shape), least and least / shape.min()
        ),
        len(shares),
    )
    return volumes[:, None] * shape


def _equal_volumes(variances: Floats, shares: Floats, least: float) -> Floats:
    volumes = np.exp(np.log(variances).mean(axis=1))
    plain = variances * (shares @ volumes / volumes)[:, None]
    if plain.min() >= least:
        return plain
    from scipy.optimize import brentq

    # Now v = max(least, s / m), and the multipliers m of the common volume average to 1.
    largest = np.sort(np.log(variances / least))[:, ::-1].cumsum(axis=1)
    sizes = np.arange(1, variances.shape[1] + 1)

    def multipliers(log_volume: float) -> Floats:
        return np.exp(((largest - log_volume) / sizes).max(axis=1))

    if shares @ multipliers(0) <= 1:
        return np.full(variances.shape, float(least))
    found = brentq(
        lambda guess: np.log(shares @ multipliers(guess)), 0, largest.max() + 1, xtol=1e-14
    )
    return np.maximum(variances / multipliers(found)[:, None], least)


SPECTRA: dict[str, Spectrum] = {
    "EI": _equal_spheres,
    "VI": _spheres,
    "EE": _equal,
    "VE": _equal_shapes,
    "EV": _equal_volumes,
    "VV": _free,
}
"""By the letters for volume and shape."""
