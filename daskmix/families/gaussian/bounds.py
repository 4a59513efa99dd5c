"""The limits of ``families.floors`` for covariance matrices, which hold in every direction."""

import numpy as np

from daskmix.core.arrays import Flags, Floats
from daskmix.families.floors import Floors, prior_penalty, prior_shares
from daskmix.families.gaussian.covariances import diagonals, factorize
from daskmix.families.gaussian.structures import Structure, weighted_sum
from daskmix.kernels.eigen import eigh


def rank_of(structure: Structure, features: int) -> int:
    """How many directions a component's own rows must span."""
    return features if structure.code[2] == "V" or structure.code == "EEE" else 1


def with_weak_prior(
    covariances: Floats, counts: Floats, floors: Floors, structure: Structure
) -> tuple[Floats, Flags]:
    """The covariances at the posterior mode, and (K,) whether the prior is most of any variance."""
    rank, degenerate = rank_of(structure, covariances.shape[1]), np.zeros(len(counts), bool)
    weights, own = floors.prior_weights(counts, rank, structure.shared), ~floors.redundant
    if weights is None or not own.any():
        return covariances, degenerate
    shares = prior_shares(weights, counts, structure.shared)[:, None]
    if covariances.ndim == 2:
        lifts = shares * floors.shortfalls(covariances)
        return covariances + lifts, (lifts > np.maximum(covariances, 0)).any(axis=1)
    held, scale = np.flatnonzero(shares), floors.spacing[own]
    values, axes = eigh(_among(covariances[held], own) / (scale[:, None] * scale))
    lifts = shares[held] * np.maximum(1 - np.maximum(values, 0), 0)
    degenerate[held] = (lifts > np.maximum(values, 0)).any(axis=1)
    roots = _extension(covariances, counts, own, scale) @ (axes * np.sqrt(lifts)[:, None])
    covariances = covariances.copy()
    covariances[held] += roots @ roots.mT
    return covariances, degenerate


def _among(matrices: Floats, features: Flags) -> Floats:
    return matrices if features.all() else matrices[:, features][:, :, features]


def _extension(covariances: Floats, counts: Floats, own: Flags, scale: Floats) -> Floats:
    """(d, own) maps scaled changes to all the features, so that redundant ones stay redundant."""
    maps = np.zeros((len(own), len(scale)))
    maps[own] = np.diag(scale)
    if not own.all():
        pooled = weighted_sum(covariances, counts / (counts.sum() or 1))
        sizes = np.sqrt(np.maximum(pooled.diagonal()[own], scale**2))
        inverse = np.linalg.pinv(pooled[np.ix_(own, own)] / np.outer(sizes, sizes), hermitian=True)
        maps[~own] = (pooled[np.ix_(~own, own)] / sizes) @ inverse * (scale / sizes)
    return maps


def weak_prior_penalty(
    precision_factors: Floats, counts: Floats, floors: Floors, structure: Structure
) -> float:
    """Minus the log density of the weak prior."""
    rank = rank_of(structure, precision_factors.shape[1])
    if precision_factors.ndim == 2:
        return floors.penalty(precision_factors**-2, counts, rank, structure.shared)
    weights, own = floors.prior_weights(counts, rank, structure.shared), ~floors.redundant
    if weights is None:
        return 0.0
    held = np.flatnonzero(weights)
    scaled = _among(precision_factors[held], own) * floors.spacing[own]
    return prior_penalty(np.linalg.eigvalsh(scaled.mT @ scaled), weights[held])


def above_the_grid(
    covariances: Floats, means: Floats, floors: Floors, structure: Structure
) -> tuple[Floats, Flags]:
    """The most likely covariances that rounding allows, and (K,) which it holds up."""
    if (grid := floors.grid_variances(means)) is None:
        return covariances, np.zeros(len(means), bool)
    if structure.spherical:
        grid = grid.min(axis=1, keepdims=True).repeat(grid.shape[1], 1)
    if structure.shared:
        grid = grid.min(axis=0, keepdims=True).repeat(len(grid), 0)
    degenerate = floors.on_the_grid(diagonals(covariances), grid)
    if covariances.ndim == 2:
        return np.maximum(covariances, grid), degenerate
    rounded = floors.rounded
    # The limit is on the rounded features given the others, whose inverse is a block of precisions.
    definite, factors, _ = factorize(
        covariances.copy(), np.maximum(floors.variances, 1e-6 * grid.min(0))
    )
    roots = np.sqrt(grid[:, rounded])
    scaled = factors[:, :, rounded] * roots[:, None]
    if not len(low := np.flatnonzero((scaled * scaled).sum(axis=(1, 2)) > 1)):
        return covariances, degenerate
    values, axes = eigh(scaled[low].mT @ scaled[low])
    lifts = roots[low, :, None] * axes * np.sqrt(1 - 1 / np.maximum(values, 1))[:, None]
    covariances = covariances.copy()
    covariances[low] = definite[low]
    covariances[np.ix_(low, rounded, rounded)] += lifts @ lifts.mT
    return covariances, degenerate
