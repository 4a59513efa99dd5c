"""Inverting an information that may be singular."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from daskmix.core.arrays import Floats
from daskmix.uncertainty.directions import Curvature

_ROUNDING = 1e-11
_WEAK = 0.02
_FLATTEST = 1e-8


class Inverse(NamedTuple):
    """Two (p, any) factors F. A parameter with derivatives j has a variance of |j F|^2."""

    known: Floats
    """Along the directions that the data determine."""
    unknown: Floats
    """Along those in which the likelihood is flat or curves upward."""


def may_be_flat(curvature: Curvature) -> bool:
    """Whether some direction has so little information that it could be none at the maximum."""
    remaining = abs(curvature.gradient * curvature.scales).max(initial=0)
    least = np.linalg.eigvalsh(curvature.observed).min(initial=1)
    return bool(least < np.clip(100 * remaining, 1e-6, _WEAK))


def ridges(curvature: Curvature) -> Floats:
    """(p, any) the directions that change no row's likelihood.

    The observed information vanishes along them only at the exact maximum, but the outer product
    does everywhere. That also vanishes where rows are few, so the two must agree.
    """
    if curvature.outer is None:
        return np.zeros((len(curvature.scales), 0))
    values, vectors = np.linalg.eigh(curvature.outer + curvature.prior)
    vectors = vectors[:, abs(values) < _ROUNDING]
    values, within = np.linalg.eigh(vectors.T @ curvature.observed @ vectors)
    return vectors @ within[:, abs(values) < _WEAK]


def inverted(information: Floats, flat: Floats, held: Floats) -> Inverse:
    """Without the (p, any) ``flat`` directions, and moving no parameter that has (any, p) ``held``
    derivatives."""
    allowed = None
    if len(held):
        held = held / np.linalg.norm(held, axis=1, keepdims=True)
        flat = flat @ null_space(np.vstack([held @ flat, np.zeros(flat.shape[1])]).round(5))
    if len(held) or flat.size:
        allowed = null_space(np.vstack([flat.T, held]), rcond=1e-8)
        information = allowed.T @ information @ allowed
    values, vectors = np.linalg.eigh(information)
    vectors, sound = vectors if allowed is None else allowed @ vectors, values > _ROUNDING
    doubtful = vectors[:, ~sound] / np.sqrt(np.maximum(-values[~sound], _FLATTEST))
    unknown = np.hstack([doubtful, flat / np.sqrt(_FLATTEST)])
    return Inverse(vectors[:, sound] / np.sqrt(values[sound]), unknown)
