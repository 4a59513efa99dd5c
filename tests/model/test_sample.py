"""Draws of more rows than one piece holds."""

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskmix as dm

ROWS = 400_000


@pytest.fixture(scope="module")
def lines():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 3000))
    high = rng.random(3000) < 1 / (1 + np.exp(-2 * z))
    y = np.where(high, 10 + 2 * x, -x) + rng.normal(size=3000) * np.where(high, 1, 0.5)
    table = pd.DataFrame({"y": y, "x": x, "z": z})
    model = dm.Mixture(dm.Regression(["x"]), 2)
    return model.fit(table, features="y", covariates="z", init_labels=high * 1)


@pytest.fixture(scope="module")
def given():
    """Both columns follow the row's number, so a piece that took another's rows would show."""
    return pd.DataFrame({"x": np.linspace(3, -3, ROWS), "z": np.linspace(-2, 2, ROWS)})


@pytest.mark.parametrize("count", [3, 40])
def test_many_rows_have_the_models_shares_and_moments(count):
    rng = np.random.default_rng(0)
    start = rng.integers(count, size=4000)
    x = rng.normal(size=(4000, 2)) @ [[1, 0.5], [0, 1]] + 10 * start[:, None]
    model = dm.GaussianMixture(count).fit(x, init_labels=start)
    draws, labels = model.sample(ROWS)
    assert len(np.unique(draws[:, 0])) == ROWS
    assert_allclose(np.bincount(labels) / ROWS, model.weights_, rtol=0.05)
    for k in range(count):
        assert_allclose(draws[labels == k].mean(axis=0), model.means_[k], atol=0.05)
        assert_allclose(np.cov(draws[labels == k].T), model.covariances_[k], atol=0.1)


def test_each_row_follows_its_own_covariates_and_predictors(lines, given):
    draws, labels = lines.sample(covariates=given)
    assert_array_equal(draws["x"], given["x"])
    expected = np.asarray(lines.predict_weights(given))[:, 1]
    shares, expected = (each.reshape(20, -1).mean(axis=1) for each in (labels, expected))
    assert_allclose(shares, expected, atol=0.015)
    for k, (intercept, slope) in enumerate(lines.coefficients_):
        residuals = (draws["y"] - intercept - slope * draws["x"])[labels == k]
        assert residuals.mean() == pytest.approx(0, abs=0.01)
        assert residuals.var() == pytest.approx(lines.variances_[k], rel=0.02)


def test_one_row_of_covariates_serves_every_draw(lines, given):
    row = given[ROWS // 3 :][:1]
    draws, labels = lines.sample(ROWS, covariates=row)
    assert (draws["x"] == row["x"].item()).all()
    assert labels.mean() == pytest.approx(np.asarray(lines.predict_weights(row))[0, 1], abs=0.005)


def test_draws_do_not_depend_on_the_number_of_threads(lines, given):
    found = []
    for threads in (1, 3):
        with dask.config.set(num_workers=threads):
            found.append(lines.sample(covariates=given, random_state=0))
    for serial, threaded in zip(*found, strict=True):
        assert_array_equal(serial, threaded)
