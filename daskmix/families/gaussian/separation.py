"""Keeping the means of one feature apart."""

import numpy as np

from daskmix.core.arrays import Floats


def separate_means(
    means: Floats,
    own: Floats,
    allowed: Floats,
    counts: Floats,
    separation: float,
    least: float,
    tied: bool,
) -> tuple[Floats, Floats]:
    """The most likely (K,) means and variances whose means are ``separation`` deviations apart.

    ``own`` holds each component's variance about its mean, and ``allowed`` the best variances
    without this constraint. Given the variances, the best means are an isotonic regression, so
    the search is over log variances alone: one if they are ``tied``, and none below ``least``.
    """
    order, allowed = means.argsort(), np.maximum(allowed, least)
    mixing, ranks = (counts + 1e-100) / (counts + 1e-100).sum(), order.argsort()
    if (np.diff(means[order]) >= separation * np.sqrt(mixing @ allowed)).all():
        return means, allowed

    from scipy import optimize

    centred = means - mixing @ means

    def shifts(variances: Floats) -> Floats:
        slack = centred - separation * np.sqrt(mixing @ variances) * ranks
        weights = (mixing / variances)[order]
        return optimize.isotonic_regression(slack[order], weights=weights).x[ranks] - slack

    def cost(logs: Floats) -> tuple[float, Floats]:
        variances = allowed * np.exp(logs)
        moved = shifts(variances)
        ratios = (np.maximum(own, 0) + moved**2) / variances
        strain = separation * (mixing * moved / variances) @ ranks / np.sqrt(mixing @ variances)
        slopes = mixing * (1 - ratios + strain * variances)
        return mixing @ (logs + ratios), slopes.sum(keepdims=True) if tied else slopes

    lowest = np.log(least / allowed[: 1 if tied else None])
    bounds, precise = optimize.Bounds(lowest, 50), {"ftol": 0, "gtol": 1e-11}
    found = optimize.minimize(cost, 0 * lowest, jac=True, bounds=bounds, options=precise)
    variances = allowed * np.exp(found.x)
    return means + shifts(variances), variances
