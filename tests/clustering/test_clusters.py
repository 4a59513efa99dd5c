"""MixtureClustering finds the groups that made the rows."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_t
from sklearn.datasets import load_wine, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

import daskmix as dm

SHAPES = {
    "gaussian": lambda rng, size: rng.normal(size=size),
    "lognormal": lambda rng, size: rng.lognormal(0, 0.6, size),
    "student": lambda rng, size: (
        rng.normal(size=size) / np.sqrt(rng.chisquare(3, (size[0], 1)) / 3)
    ),
    "box": lambda rng, size: rng.uniform(-2, 2, size),
    "exponential": lambda rng, size: rng.exponential(size=size),
}


def groups(shape, rows=5000, d=2, shares=(0.6, 0.39, 0.01)):
    rng = np.random.default_rng(0)
    labels = rng.choice(len(shares), rows, p=shares)
    return SHAPES[shape](rng, (rows, d)) + 25 / np.sqrt(d) * labels[:, None], labels


def assert_finds(model, x, labels, least=0.97, **fit_args):
    found = model.fit_predict(x, **fit_args)
    assert model.n_clusters_ == len(set(labels))
    assert adjusted_rand_score(labels, found) > least


@pytest.mark.parametrize(("shape", "d"), [("gaussian", 6), ("lognormal", 2), ("student", 1)])
def test_it_finds_clusters_down_to_one_percent(shape, d):
    assert_finds(dm.MixtureClustering(), *groups(shape, d=d))


@pytest.mark.parametrize("shape", SHAPES)
def test_one_peak_is_one_cluster(shape):
    assert dm.MixtureClustering().fit(groups(shape, 3000, shares=[1])[0]).n_clusters_ == 1


@pytest.mark.parametrize("seed", range(3))
def test_the_steps_of_a_rounded_column_are_no_valleys(seed):
    rng = np.random.default_rng(seed)
    waits, visits = rng.exponential(3, 6000).round(), rng.poisson(2, 6000)
    assert dm.MixtureClustering().fit(waits).n_clusters_ == 1
    assert dm.MixtureClustering().fit(np.c_[rng.normal(size=6000), visits]).n_clusters_ == 1
    values, counts = np.unique(waits, return_counts=True)
    assert dm.MixtureClustering().fit(values, sample_weight=counts).n_clusters_ == 1


def test_rounded_clusters_and_repeated_points_stay_apart():
    x, labels = groups("lognormal")
    assert_finds(dm.MixtureClustering(), x.round(), labels)
    assert_finds(dm.MixtureClustering(), np.array([[0, 0], [1, 3], [4, 1.0]])[labels], labels)


def test_heavy_tails_are_labelled_almost_as_by_their_true_densities():
    rng, shares, centres = np.random.default_rng(0), [0.5, 0.3, 0.2], 6 * np.eye(3, 10)
    labels, shape = rng.choice(3, 20_000, p=shares), multivariate_t(np.zeros(10), df=4)
    x = shape.rvs(20_000, rng) + centres[labels]
    best = np.argmax(np.log(shares) + shape.logpdf(x[:, None] - centres), axis=1)
    assert_finds(dm.MixtureClustering(), x, labels, adjusted_rand_score(labels, best) - 0.025)


def test_it_follows_bent_clusters():
    assert_finds(dm.MixtureClustering(), *make_moons(2000, noise=0.07, random_state=0))
    assert_finds(
        dm.MixtureClustering(), *make_circles(2000, noise=0.06, factor=0.4, random_state=0)
    )


def test_more_rows_change_neither_the_answer_nor_the_passes():
    x, labels = groups("lognormal", 300_000)
    assert_finds(model := dm.MixtureClustering(), x, labels)
    assert model.n_passes_ <= 10
    further = model.mixture_.set_params(warm_start=True, max_iter=1, tol=0).fit(x)
    assert model.converged_
    assert further.score(x) - model.score(x) < 0.01


def test_few_rows_get_fewer_parameters():
    x, labels = load_wine(return_X_y=True)
    model = dm.MixtureClustering().fit(x)
    assert model.mixture_.family.covariance_type != "full"
    assert adjusted_rand_score(labels, model.labels_) > 0.6
    assert dm.MixtureClustering(dm.Gaussian()).fit(x).mixture_.family.covariance_type == "full"


def test_only_the_chosen_covariance_type_can_have_too_many_parameters():
    x, labels = groups("gaussian", 300, 25, shares=[0.5, 0.5])
    with warnings.catch_warnings(action="error"):
        assert_finds(dm.MixtureClustering(), x, labels)


def test_rows_that_lack_the_telling_feature_do_not_fill_the_valley():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=3000)
    x = rng.normal(size=(3000, 2)) + labels[:, None] * [7, 0]
    x[::3, 0] = np.nan
    assert dm.MixtureClustering().fit(x).n_clusters_ == 2


@pytest.mark.parametrize("scale", [0.01, 1, 1000])
def test_the_scale_of_the_weights_does_not_matter(scale):
    x, labels = groups("gaussian", 1500, shares=[0.5, 0.5])
    weights = scale * np.random.default_rng(1).integers(1, 5, len(x))
    assert_finds(dm.MixtureClustering(), x, labels, sample_weight=weights)


def test_a_table_of_counts_stands_for_its_rows():
    rng = np.random.default_rng(0)
    visits = rng.poisson(rng.gamma(12, [[0.4], [5]], (2, 20_000))).ravel()
    values, counts = np.unique(visits, return_counts=True)
    model = dm.MixtureClustering("poisson").fit(values, sample_weight=counts)
    assert model.n_components_ > 2
    np.testing.assert_allclose(model.weights_, 0.5, atol=0.01)


def test_noise_is_no_cluster():
    x, labels = groups("gaussian", 2000, shares=[0.5, 0.5])
    x = np.vstack([x, np.random.default_rng(1).uniform(-30, 50, (200, 2))])
    model = dm.MixtureClustering(noise=True).fit(x)
    assert model.n_clusters_ == 2
    assert adjusted_rand_score(labels, model.labels_[:2000]) > 0.97
    assert (model.labels_[2000:] == 2).mean() > 0.9


def test_a_gate_explains_the_shares_of_the_clusters():
    x, labels = groups("lognormal", 4500, d=1, shares=[0.5, 0.5])
    z = labels - 0.5 + np.random.default_rng(1).normal(size=len(x))  # the log odds are z
    assert_finds(model := dm.MixtureClustering(), x, labels, covariates=z)
    shares = model.predict_weights(np.array([-1.0, 1.0]))[:, 1]
    np.testing.assert_allclose(shares, 1 / (1 + np.exp([1, -1])), atol=0.04)


def test_lines_that_cross_are_two_clusters():
    rng = np.random.default_rng(0)
    x, labels = rng.uniform(-3, 3, 2000), rng.integers(2, size=2000)
    table = pd.DataFrame({"x": x, "y": (4 * labels - 2) * x + rng.gumbel(0, 0.3, 2000)})
    assert_finds(dm.MixtureClustering(dm.Regression(["x"])), table, labels, 0.8)


def test_columns_may_have_their_own_families():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=4500)
    table = pd.DataFrame(
        {
            "spend": rng.lognormal(3 * labels, 0.5),
            "visits": rng.poisson(2 + 10 * labels),
            "plan": np.where(rng.random(4500) < 0.2 + 0.6 * labels, "a", "b"),
        }
    )
    families = {"spend": "gamma", "visits": "poisson", "plan": "categorical"}
    assert_finds(dm.MixtureClustering(families), table, labels)
