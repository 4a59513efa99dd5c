"""Bundled columns give what each column gives by itself."""

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_allclose

from daskmix.kernels import kernels_for
from daskmix.kernels.categories import Bundles

SIZES = [(1,), (1,) * 11, (2000,), (3, 2000, 1, 2), (15, 15, 15), (255, 1, 256), (2, 5, 3, 7, 4, 2)]
SIZES.append((9, 20, 3) * 9)  # more bundles than one product takes


@pytest.mark.parametrize("xp", [np, array_api_strict])
@pytest.mark.parametrize("missing", [0, 0.3, 1])
@pytest.mark.parametrize("sizes", SIZES)
def test_lookups_and_counts_match_products_with_indicators(sizes, missing, xp):
    rng, rows = np.random.default_rng(0), 600
    x = np.array([[0, size - 1, *rng.integers(size, size=rows - 2)] for size in sizes], float)
    x[rng.random(x.shape) < missing] = np.nan
    indicators = np.vstack(
        [np.arange(size)[:, None] == own for size, own in zip(sizes, x, strict=True)]
    )
    values, weights = rng.normal(size=(3, sum(sizes))), rng.random((3, rows))
    bundles, given, found = Bundles(sizes), xp.asarray(x.copy()), xp.zeros((3, rows))
    codes = bundles.codes(given, missing > 0)
    kernels_for(found).add_lookup(found, bundles.table(values), codes)
    assert_allclose(np.from_dlpack(found), values @ indicators, atol=1e-13)
    assert_allclose(bundles.counts(xp.asarray(weights), codes), weights @ indicators.T, rtol=1e-12)
    assert np.array_equal(np.from_dlpack(given), x, equal_nan=True)
