"""A request too large to hold is refused with its size, and before the rows are read."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import daskmix as dm
from daskmix.engine import memory
from daskmix.engine.clusters import allocation
from daskmix.mixture.simulation import draw_labels

X = np.random.default_rng(0).normal(size=(600, 2))


@pytest.fixture(autouse=True)
def a_gigabyte(monkeypatch):
    monkeypatch.setattr(allocation, "memory", lambda: 10**9)


def unreadable(rows, columns):
    def fail(_):
        raise AssertionError("the rows were read")

    return da.zeros((rows, columns), chunks=(1000, -1)).map_blocks(fail, meta=np.empty((0, 0)))


@pytest.mark.parametrize(
    ("model", "columns", "gigabytes"),
    [
        (dm.GaussianMixture(10), 2000, "11.5"),
        (dm.GaussianMixture(10, init_params="kmeans", noise=True), 2000, "4.8"),
        (dm.Mixture(dm.StudentT(), 10), 2000, "11.5"),
        (dm.BayesianGaussianMixture(10), 2000, "11.5"),
        (dm.GaussianMixture(10_000, covariance_type="diag"), 1, "6.4"),
        (dm.Mixture("poisson", np.int64(10**17)), 1, r"[\d,.]+"),
    ],
)
def test_a_fit_is_refused_unread(model, columns, gigabytes):
    with pytest.raises(dm.DataError, match=f"at least {gigabytes} GB .* may use 1.0 GB"):
        model.fit(unreadable(100_000, columns))


def test_streams_and_sweeps_are_refused():
    with pytest.raises(dm.DataError, match="10 components to 2,000 features"):
        dm.GaussianMixture(10).partial_fit(np.arange(100_000.0).reshape(50, 2000))
    with pytest.raises(dm.DataError, match="40 components to 500 features"):
        dm.select(dm.GaussianMixture(), unreadable(100_000, 500), n_components=[1, 40])


@pytest.mark.parametrize(
    "model",
    [
        dm.GaussianMixture(10, covariance_type="diag"),
        dm.Mixture(dm.FactorAnalyzer(3), 10),
        dm.GaussianMixture(10, preparation=dm.Preparation(principal_components=5)),
    ],
)
def test_the_remedies_are_let_through(model):
    with pytest.raises(AssertionError, match="the rows were read"):
        model.fit(unreadable(100_000, 2000))


def test_a_gate_on_too_many_numbers_is_refused_unread():
    with pytest.raises(dm.DataError, match="gate would have 2,997 coefficients"):
        dm.GaussianMixture(1000).fit(unreadable(5000, 3), covariates=["x1", "x2"])


def test_levels_count_once_they_are_known(monkeypatch):
    monkeypatch.setattr(memory, "_SURELY_FITS", 0)
    monkeypatch.setattr(allocation, "memory", lambda: 10**5)
    with pytest.raises(dm.DataError, match="3 components to 2 features"):
        dm.Mixture("categorical", 3).fit(pd.DataFrame(X).astype(str))


def test_draws_and_eager_results_are_refused_but_lazy_ones_are_not():
    model = dm.GaussianMixture(2).fit(X)
    with pytest.raises(dm.DataError, match=r"1,000,000,000 rows would need at least 32\.0 GB"):
        model.sample(10**9)
    with pytest.raises(dm.DataError, match=r"result would need at least 1\.6 GB"):
        model.predict_proba(np.broadcast_to(X[0], (10**8, 2)))
    assert model.predict_proba(da.zeros((10**8, 2))).shape == (10**8, 2)


def test_many_components_are_drawn_as_few_are():
    rng = np.random.default_rng(0)
    weights, chances = rng.dirichlet(np.ones(100), 1), rng.random(500)
    by_row = draw_labels(weights.repeat(500, axis=0), chances)
    assert (draw_labels(weights, chances) == by_row).all()
