"""The default algorithm ends where EM on all rows does, knows when, and never goes down."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import daskmix as dm
from tests.samples import accuracy, blobs, three_blobs

LARGE = 700_000  # more rows than any sample of three columns


def remaining_gap(model, x, **roles):
    before = model.log_likelihood_
    model.set_params(warm_start=True, tol=1e-8).fit(x, **roles)
    return model.log_likelihood_ - before


@pytest.mark.parametrize("algorithm", ["auto", "em"])
@pytest.mark.parametrize("tol", [0.1, 1e-3])
@pytest.mark.parametrize("seed", range(4))
def test_tol_bounds_the_remaining_gap(algorithm, tol, seed):
    x, _ = three_blobs(4000, apart=2.2, seed=seed)
    settings = {"algorithm": algorithm, "tol": tol, "init_params": "kmeans", "max_iter": 10_000}
    model = dm.GaussianMixture(3, **settings).fit(x)
    assert model.converged_ and np.diff(model.history_).min() > -1e-8
    assert remaining_gap(model.set_params(algorithm="auto"), x) <= tol


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
def test_large_data_reach_a_fixed_point_of_em_in_a_few_passes(covariance_type):
    x, _ = three_blobs(LARGE, apart=2.5)
    model = dm.GaussianMixture(3, covariance_type=covariance_type).fit(x)
    assert model.converged_ and model.n_passes_ <= 8
    assert model.log_likelihood_ == pytest.approx(model.score(x) * len(x), abs=1e-6)
    before = model.log_likelihood_
    model.set_params(warm_start=True, algorithm="em", tol=0, max_iter=40).fit(x)
    assert model.log_likelihood_ - before < 1e-3


def test_a_gate_and_weights_get_the_same_solver():
    rng = np.random.default_rng(0)
    z, weights = rng.normal(size=LARGE), rng.integers(4, size=LARGE)
    counts = rng.poisson(np.where(rng.logistic(size=LARGE) < 1.5 * z - 1, 7, 3))
    roles = {"covariates": z, "sample_weight": weights}
    model = dm.Mixture(dm.Poisson(), 2).fit(counts, **roles)
    assert model.n_passes_ <= 8
    assert_allclose(model.gate_coefficients_[1], [-1, 1.5], atol=0.03)
    assert remaining_gap(model, counts, **roles) < 1e-3


def test_too_many_components_never_lower_the_likelihood():
    x, _ = blobs([200_000, 200_000], [0, 5])
    model = dm.GaussianMixture(4, tol=0, max_iter=12).fit(x)
    assert model.n_iter_ == 12 and np.diff(model.history_).min() > -1e-6


@pytest.mark.parametrize("seed", range(2))
def test_a_cluster_too_rare_for_the_sample_is_found(seed):
    x, labels = blobs([1_200_000, 800_000, 25], [[0, 0], [6, 0], [3, 9]], [[1], [1], [0.5]], seed)
    model = dm.GaussianMixture(3, random_state=seed).fit(x)
    assert model.weights_[1] * len(x) == pytest.approx(25, abs=1)
    assert (model.predict(x[labels == 2]) == 1).all()


def test_rows_that_are_mostly_skipped_still_give_a_sample():
    x, labels = three_blobs(LARGE, apart=8)
    weights = np.arange(LARGE) % 2000 == 0
    model = dm.GaussianMixture(3).fit(x, sample_weight=weights)
    assert model.n_samples_ == weights.sum() and accuracy(model.predict(x), labels) > 0.99


def test_stopping_early_is_reported():
    with pytest.warns(ConvergenceWarning, match="did not converge in 2 iterations"):
        model = dm.GaussianMixture(3, max_iter=2).fit(three_blobs(apart=1.5)[0])
    assert not model.converged_ and "Not converged" in model.summary()


@pytest.mark.parametrize("seed", range(4))
def test_a_rare_cluster_replaces_the_spike_that_its_sampled_rows_made(seed):
    x, labels = blobs([900_000, 600_000, 15], [[0, 0], [6, 0], [3, 14]], seed=seed)
    model = dm.GaussianMixture(3, random_state=seed).fit(x)
    assert (model.predict(x[labels == 2]) == model.weights_.argmin()).all()
