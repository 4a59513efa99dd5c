"""The E-step of factor analysers, against the joint Gaussian of features and factors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from daskmix.kernels import factors


def conditioned(row, mean, loadings, noise):
    """The row's log density, and the expected v v' for v = [x - mean, 1, z]."""
    d, q = loadings.shape
    joint = np.block([[loadings @ loadings.T + np.diag(noise), loadings], [loadings.T, np.eye(q)]])
    seen = np.flatnonzero(~np.isnan(row))
    centred, own = (row - mean)[seen], joint[np.ix_(seen, seen)]
    gains = np.linalg.solve(own, joint[seen]).T
    v, covariance = np.insert(gains @ centred, d, 1), joint - gains @ joint[seen]
    covariance = np.insert(np.insert(covariance, d, 0, axis=0), d, 0, axis=1)
    density = stats.multivariate_normal.logpdf(centred, cov=own) if len(seen) else 0.0
    return density, np.outer(v, v) + covariance


@pytest.mark.parametrize(("d", "q"), [(2, 1), (7, 5), (61, 3), (62, 3)])  # the last by products
@pytest.mark.parametrize("missing", [0, 0.02, 0.6])
def test_densities_and_sums_match_plain_conditioning(d, q, missing):
    rng, rows = np.random.default_rng(d), 37
    means, loadings = 1e6 + rng.normal(size=(3, d)), rng.normal(size=(3, d, q))
    noise, x = rng.uniform(0.5, 2, (3, d)), 1e6 + rng.normal(size=(d, rows))
    x[rng.random(x.shape) < missing] = np.nan
    weights = rng.random((3, rows)) * (rng.random((3, rows)) < [[1], [0.2], [0]])
    densities, found = factors.factor_posterior(x, missing > 0, means, loadings, noise)
    sums = factors.factor_sums(x, weights, means, loadings, noise, found)
    for k in range(3):
        each = [conditioned(row, means[k], loadings[k], noise[k]) for row in x.T]
        logs, products = map(np.array, zip(*each, strict=True))
        expected = np.tensordot(weights[k], products, 1)
        assert_allclose(densities[k], logs, atol=1e-9)
        assert_allclose(sums[k, :, :-1], expected[:, d:], atol=1e-7)
        assert_allclose(sums[k, :, -1], np.r_[expected.diagonal()[:d], np.zeros(q + 1)], atol=1e-7)
