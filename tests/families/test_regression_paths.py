"""Large tiles of numeric predictors take a quicker path, which must change nothing."""

import numpy as np
import pytest

import daskmix as dm
from daskmix.core.tile import Tile


@pytest.mark.parametrize("offset", [0, 100, 1e9])
@pytest.mark.parametrize("error", [1, 0.05, 1e-7])
def test_one_large_tile_gives_the_statistics_of_its_small_pieces(offset, error):
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(3000, 4)) * [error, 1, 30, 0.01], rng.integers(2, size=3000)
    x[:, 0] += np.where(labels, x[:, 1:] @ [1, 0.02, 50], 3 - x[:, 1])
    x += offset
    estimator = dm.Mixture(dm.Regression([1, 2, 3]), 2, max_iter=2, tol=0)
    model, tile = estimator.fit(x, init_labels=labels).fitted_.model, Tile(x.T.copy())
    whole, parts = model(tile), model(tile.take(slice(1500))) + model(tile.take(slice(1500, None)))
    assert whole.log_likelihood == pytest.approx(parts.log_likelihood, rel=1e-11)
    found, expected = (model.update(each.statistics).components for each in (whole, parts))
    np.testing.assert_allclose(found.variances, expected.variances, rtol=1e-9)
    np.testing.assert_allclose(found.slopes, expected.slopes, atol=1e-9)
