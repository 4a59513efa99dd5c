"""Noise, known labels, fixed parameters, priors and names, through the estimator."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import daskmix as dm
from daskmix.fitting import data_summary

pytestmark = pytest.mark.filterwarnings("error")
CENTRES = np.array([[0.0, 0], [5, 5], [10, 0]])
LABELS = np.arange(900) % 3
X = np.random.default_rng(0).normal(CENTRES[LABELS])
LINE = np.random.default_rng(0).normal(3.0 * (LABELS > 0), 1)


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(data_summary, "sample_size", lambda *_: 300)


@pytest.mark.parametrize("k", [1, 3])
def test_the_search_leaves_outliers_to_the_noise(k):
    x = np.vstack([X[k > LABELS], np.random.default_rng(1).uniform(-60, 60, (100 * k, 2))])
    model = dm.GaussianMixture(k, noise=True).fit(x)
    assert_allclose(model.means_, CENTRES[:k], atol=0.2)
    assert model.noise_weight_ == pytest.approx(0.25, abs=0.02)
    assert model.weights_.sum() + model.noise_weight_ == pytest.approx(1)
    assert (model.predict(x)[-100:] == k).mean() > 0.9
    assert model.fit(model.sample(3000)[0]).noise_weight_ == pytest.approx(0.25, abs=0.03)
    started = dm.GaussianMixture(k, noise=120**2, means_init=CENTRES[:k]).fit(x)
    assert started.hypervolume_ == pytest.approx(120**2)
    assert_allclose(started.means_, CENTRES[:k], atol=0.2)


def test_the_share_of_noise_can_follow_a_covariate():
    rng = np.random.default_rng(2)
    z = rng.normal(size=900)
    x = np.where((rng.logistic(size=900) < 2 * z - 2)[:, None], rng.uniform(-30, 30, X.shape), X)
    model = dm.GaussianMixture(3, noise=True).fit(x, covariates=z)
    assert model.noise_gate_coefficients_[1] == pytest.approx(2, abs=0.4)
    assert model.n_parameters_ == 15 + 3 * 2


def test_known_labels_reach_the_maximum_of_their_own_likelihood():
    known = np.where(np.arange(900) < 60, 1 * (LABELS == 0), -1)

    def loss(p):
        joint = stats.norm.logpdf(LINE, p[:2, None], np.exp(p[2:4, None]))
        joint += special.log_softmax([0, p[4]])[:, None]
        return -np.where(known < 0, special.logsumexp(joint, 0), joint[known, range(900)]).sum()

    best = optimize.minimize(loss, [3, 0, 0, 0, 0])
    model = dm.GaussianMixture(2, tol=1e-8).fit(LINE, known_labels=known)
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-6)


@pytest.mark.parametrize("sampled", [False, True])
def test_two_labelled_rows_number_the_components(sampled, request):
    if sampled:
        request.getfixturevalue("small_sample")
    table = pd.DataFrame(X, columns=["a", "b"]).assign(kind=[None, "top", "right"] + [None] * 897)
    model = dm.GaussianMixture(3, component_names=["right", "left", "top"])
    model.fit(table, known_labels="kind")
    assert_allclose(model.means_, CENTRES[[2, 0, 1]], atol=0.2)
    assert model.predict_proba(table).idxmax(axis=1)[:3].tolist() == ["left", "top", "right"]
    assert model.params_.means.sel(component="top", feature="b") == model.means_[2, 1]
    assert "right" in model.summary()
    with pytest.raises(dm.DataError, match="known_labels holds 3"):
        model.fit(X, known_labels=LABELS + 1)


@pytest.mark.parametrize(
    ("fixed", "free"),
    [(["means"], [2, 3, 4]), (["covariances", "weights"], [0, 1]), (["means", "covariances"], [4])],
)
def test_the_other_parameters_are_the_best_given_the_fixed(fixed, free, tmp_path):
    def loss(values):
        p = np.array([0.5, 2.0, 0, 0, 0])
        p[free] = values
        joint = stats.norm.logpdf(LINE, p[:2, None], np.exp(p[2:4, None]))
        return -special.logsumexp(joint + special.log_softmax([0, p[4]])[:, None], 0).sum()

    start = {"means_init": [0.5, 2], "precisions_init": [1, 1], "weights_init": [0.5, 0.5]}
    dm.GaussianMixture(2, fixed=fixed, tol=1e-8, **start).fit(LINE).save(tmp_path / "m.json")
    model, best = (
        dm.load(tmp_path / "m.json"),
        optimize.minimize(loss, np.array([0.5, 2, 0, 0, 0])[free]),
    )
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-6)
    assert model.n_parameters_ == len(free)


@pytest.mark.usefixtures("small_sample")
def test_labels_fix_parameters_at_their_values_over_all_rows():
    model = dm.GaussianMixture(3, fixed="means").fit(X, init_labels=LABELS)
    assert_allclose(model.means_, [X[k::3].mean(axis=0) for k in range(3)], atol=1e-12)


def test_fixed_coefficients_stay_through_a_warm_start():
    model = dm.Mixture(dm.Regression([0])).fit(X)
    before = model.coefficients_
    model.set_params(warm_start=True, fixed=["coefficients"]).fit(X[:100])
    assert_array_equal(model.coefficients_, before)
    residuals = X[:100, 1] - before[0, 0] - before[0, 1] * X[:100, 0]
    assert_allclose(model.variances_, np.mean(residuals**2))


@pytest.mark.parametrize("start", ["auto", "kmeans"])
def test_a_sparse_prior_drops_needless_components(start):
    model = dm.GaussianMixture(7, gate=dm.Dirichlet(-2.5), init_params=start).fit(X)
    assert model.converged_
    assert_allclose(model.means_, CENTRES, atol=0.2)


def test_a_dirichlet_prior_adds_rows_to_each_component():
    model = dm.GaussianMixture(2, gate=dm.Dirichlet(101), tol=1e-12).fit(LINE)
    assert_allclose(model.weights_, (model.predict_proba(LINE).sum(axis=0) + 100) / 1100, atol=1e-6)


@pytest.mark.usefixtures("small_sample")
def test_the_default_prior_comes_from_all_the_rows():
    prior = dm.GaussianMixture(3, prior="default").fit(X).fitted_.components.prior
    assert_allclose(prior.mean, X.mean(axis=0), rtol=1e-12)
    assert_allclose(prior.scale, np.cov(X.T), rtol=1e-10)


def test_a_factor_analyser_may_have_more_parameters_than_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 100)) + rng.normal(size=(300, 100))
    assert dm.Mixture(dm.FactorAnalyzer(3)).fit(x).n_parameters_ > 300


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("poisson", {"noise": True}, "continuous"),
        (dm.Regression(["x"]), {"noise": True}, "continuous"),
        ("gaussian", {"noise": -1}, "noise"),
        ("gaussian", {"fixed": ["means"]}, "needs a start"),
        ("gaussian", {"fixed": ["rates"]}, "weights, means, covariances"),
        ("gamma", {"fixed": ["rates"]}, "all together"),
        ("gaussian", {"component_names": ["a"]}, "2 different"),
        ("gaussian", {"component_names": ["a", "b"], "min_weight": 0.1}, "every component"),
        ("categorical", {"preparation": dm.Preparation(standardize=True)}, "preparation"),
        ({"a": "gamma", ("a", "b"): "poisson"}, {}, "two families"),
    ],
)
def test_what_does_not_combine_is_refused_unread(family, options, message):
    with pytest.raises(ValueError, match=message):
        dm.Mixture(family, 2, **options).fit("no such file.zarr")


@pytest.mark.parametrize("family", [dm.Gaussian(), dm.StudentT(30)])
def test_a_gap_in_part_of_a_total_does_not_make_a_row_noise(family):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3)) + 8 * rng.integers(2, size=(3000, 1))
    x[:150] = rng.uniform(-20, 30, (150, 3))
    x = np.column_stack([x, x[:, 0] + 2 * x[:, 1]])
    x[rng.random(x.shape) < 0.05] = np.nan
    noisy = dm.Mixture(family, 2, noise=True).fit(x).predict(x) == 2
    assert noisy[:150].mean() > 0.9 and noisy[150:].mean() < 0.005
