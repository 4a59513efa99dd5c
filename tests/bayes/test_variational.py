import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import multigammaln
from sklearn import mixture
from sklearn.datasets import load_iris
from sklearn.utils.estimator_checks import parametrize_with_checks

import daskmix as dm
from daskmix.engine.progress import Progress
from tests.samples import accuracy, blobs, three_blobs

X, LABELS = three_blobs(apart=3)
TYPES = ["full", "tied", "diag", "spherical"]
WEIGHT_PRIORS = ["dirichlet_process", "dirichlet_distribution"]
POSTERIOR = "weights means covariances precisions precisions_cholesky mean_precision"
POSTERIOR += " degrees_of_freedom weight_concentration"
PRIORS = "mean mean_precision degrees_of_freedom covariance weight_concentration"


class FromLabels(mixture.BayesianGaussianMixture):
    def _initialize_parameters(self, x, *_, **__):
        self._initialize(x, np.eye(self.n_components)[self.labels])


def scikit_learns(labels, **options):
    reference = FromLabels(**{"n_components": labels.max() + 1, "reg_covar": 0} | options)
    reference.labels = labels
    return reference.fit(X)


def assert_same_posterior(model, reference, rtol):
    names = [*POSTERIOR.split(), *(f"{name}_prior" for name in PRIORS.split())]
    for name in names:
        ours, theirs = getattr(model, f"{name}_"), getattr(reference, f"{name}_")
        assert np.shape(ours) == np.shape(theirs), name
        assert_allclose(ours, theirs, rtol=rtol, atol=rtol, err_msg=name)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("own_priors", [False, True])
@pytest.mark.parametrize("weight_prior", WEIGHT_PRIORS)
@pytest.mark.parametrize("kind", TYPES)
def test_each_iteration_is_scikit_learns(kind, weight_prior, own_priors):
    options = {"covariance_type": kind, "weight_concentration_prior_type": weight_prior}
    if own_priors:
        scale = {"diag": np.array([1, 2, 0.5]), "spherical": 2.0}.get(kind, np.eye(3) + 0.3)
        options |= {"covariance_prior": scale, "mean_prior": np.ones(3), "reg_covar": 1e-3}
        options |= {"mean_precision_prior": 0.1, "degrees_of_freedom_prior": 7.5}
        options |= {"weight_concentration_prior": 3.0}
    labels = np.where(np.arange(len(X)) % 7, LABELS, 3)
    model = dm.BayesianGaussianMixture(4, algorithm="em", tol=0, max_iter=12, **options)
    reference = scikit_learns(labels, tol=0, max_iter=12, **options)
    assert_same_posterior(model.fit(X, init_labels=labels), reference, 1e-8)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-9)
    assert_allclose(model.score_samples(X), reference.score_samples(X), atol=1e-9)


@pytest.mark.parametrize("kind", ["tied", "diag"])
def test_the_accelerated_fit_ends_where_scikit_learn_does(kind):
    model = dm.BayesianGaussianMixture(3, covariance_type=kind, tol=1e-11)
    reference = scikit_learns(LABELS, covariance_type=kind, tol=1e-12, max_iter=1000)
    assert_same_posterior(model.fit(X, init_labels=LABELS), reference, 1e-6)


def test_with_one_component_the_bound_is_the_evidence():
    x, (n, d) = X[:40], (40, 3)
    model = dm.BayesianGaussianMixture(weight_concentration_prior_type=WEIGHT_PRIORS[1]).fit(x)
    before, after = np.cov(x.T), n * np.cov(x.T)
    evidence = multigammaln((d + n) / 2, d) - multigammaln(d / 2, d) - n * d / 2 * np.log(np.pi)
    evidence += d / 2 * np.log(np.linalg.det(before)) - (d + n) / 2 * np.log(np.linalg.det(after))
    assert model.lower_bound_ == pytest.approx(evidence - d / 2 * np.log(1 + n), abs=1e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("algorithm", ["em", "auto"])
@pytest.mark.parametrize("weight_prior", WEIGHT_PRIORS)
@pytest.mark.parametrize("kind", TYPES)
def test_the_bound_never_falls(kind, weight_prior, algorithm):
    rng = np.random.default_rng(1)
    x = np.where(rng.random((120, 3)) < 0.1, np.nan, X[:120])
    model = dm.BayesianGaussianMixture(
        5, covariance_type=kind, weight_concentration_prior_type=weight_prior, algorithm=algorithm
    ).set_params(tol=0, max_iter=40)
    model.fit(x, init_labels=np.arange(120) % 5, sample_weight=rng.uniform(0.5, 2, 120))
    assert len(model.lower_bounds_) == 40 and np.diff(model.lower_bounds_).min() > -1e-9
    assert model.lower_bound_ == pytest.approx(model.history_[-1], abs=1e-9)


def test_twelve_components_become_four_in_few_passes():
    x, _ = blobs([80_000, 60_000, 40_000, 20_000], [[0, 0], [0, 3], [3, 0], [3, 3]])
    model = dm.BayesianGaussianMixture(12).fit(x)
    assert model.converged_ and model.n_passes_ <= 25
    assert_array_equal(model.active_, np.arange(12) < 4)
    assert_allclose(np.sort(model.weights_[:4]), [0.1, 0.2, 0.3, 0.4], atol=0.01)
    assert (np.diff(model.means_[:4, 0]) >= 0).all() and np.diff(model.history_).min() > -1e-7


def test_a_cluster_too_rare_for_the_sample_gets_a_component():
    x, _ = blobs([36_000, 24_000, 8], [[0, 0], [5, 0], [2, 12]])
    model = dm.BayesianGaussianMixture(6).fit(x)
    assert model.n_active_ == 3 and np.bincount(model.predict(x)).min() == 8


def test_spare_components_do_not_lead_to_a_lower_bound():
    iris = load_iris().data
    few, many = (
        dm.BayesianGaussianMixture(k, weight_concentration_prior=0.1).fit(iris) for k in (2, 10)
    )
    assert many.lower_bound_ > few.lower_bound_ - 0.01


def test_a_fit_resumes_to_the_same_model(tmp_path, monkeypatch):
    x, observe = blobs([6000, 4000], [[0], [3]])[0], Progress.step
    model = dm.BayesianGaussianMixture(3, checkpoint=tmp_path)

    def failing(*_):
        monkeypatch.setattr(Progress, "step", observe)
        raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "step", failing)
    with pytest.raises(KeyboardInterrupt):
        model.fit(x)
    assert model.fit(x).resumed_from_pass_ > 2
    assert_same_posterior(model, dm.BayesianGaussianMixture(3).fit(x), 0)


def test_the_fit_follows_units_and_ignores_a_constant_column():
    plain = dm.BayesianGaussianMixture(6, tol=1e-8).fit(X)
    moved = np.column_stack([X * [1e-6, 1, 1e5] + [0, 1e8, 0], np.full(len(X), 7.0)])
    model = dm.BayesianGaussianMixture(6, tol=1e-8).fit(moved)
    assert model.n_active_ == plain.n_active_ == 3
    assert accuracy(model.predict(moved), plain.predict(X)) > 0.99


def test_a_weight_of_two_is_a_repeated_row():
    weights, options = np.arange(len(X)) % 3, {"n_components": 5, "tol": 1e-9}
    weighted = dm.BayesianGaussianMixture(**options).fit(X, sample_weight=weights)
    repeated = dm.BayesianGaussianMixture(**options).fit(X.repeat(weights, axis=0))
    assert_allclose(weighted.covariances_, repeated.covariances_, atol=1e-5)
    assert weighted.lower_bound_ == pytest.approx(repeated.lower_bound_, abs=1e-6)


@pytest.mark.parametrize("kind", TYPES)
def test_a_saved_model_is_the_same_and_goes_on(kind, tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = dm.BayesianGaussianMixture(5, covariance_type=kind, mean_prior=np.ones(3)).fit(frame)
    model.save(tmp_path / "model.json")
    loaded = dm.load(tmp_path / "model.json")
    assert_same_posterior(loaded, model, 0)
    assert_array_equal(loaded.predict_proba(frame), model.predict_proba(frame))
    assert loaded.summary() == model.summary() and "3 of 5 components in use" in model.summary()
    loaded.set_params(warm_start=True).fit(frame)
    assert loaded.lower_bound_ == pytest.approx(model.lower_bound_, abs=2e-3)


def test_intervals_of_one_component_are_the_closed_form():
    x = X[:12, 0]
    found = dm.BayesianGaussianMixture().fit(x).credible_intervals(0.9)
    scatter, dof = 12 * x.var(ddof=1), 13
    mean, variance = (
        stats.t(dof, x.mean(), np.sqrt(scatter / dof / 13)),
        stats.invgamma(dof / 2, scale=scatter / 2),
    )
    assert_allclose(found.means.values.ravel(), mean.interval(0.9))
    assert_allclose(found.covariances.values.ravel(), variance.interval(0.9))


@pytest.mark.filterwarnings("ignore:the chains have not mixed")
def test_widened_intervals_agree_with_sampling_where_components_overlap():
    x, _ = blobs([2400, 3600], [[0, 0], [2.2, 1]])
    model = dm.BayesianGaussianMixture(2, covariance_type="spherical").fit(x)
    draws = dm.sample_posterior(model, x, draws=500, chains=1, warmup=10).posterior
    sampled = draws.quantile([0.1, 0.9], ["chain", "draw"]).diff("quantile").squeeze()
    wide, narrow = (
        model.credible_intervals(0.8, widen=widen).diff("bound").squeeze()
        for widen in (True, False)
    )
    for name in sampled:
        assert_allclose(wide[name], sampled[name], rtol=0.25)
    assert (narrow.weights < 0.75 * sampled.weights).all()


def test_a_default_prior_that_swamps_the_rows_is_pointed_out():
    x, _ = blobs([200, 200], [[0], [1000]])
    with pytest.warns(UserWarning, match="smaller covariance_prior"):
        dm.BayesianGaussianMixture(2).fit(x)


@pytest.mark.parametrize(
    ("options", "roles", "named"),
    [
        ({"covariance_type": "VEV"}, {}, "VEV"),
        ({"weight_concentration_prior_type": "beta"}, {}, "weight_concentration_prior_type"),
        ({"weight_concentration_prior": 0}, {}, "weight_concentration_prior"),
        ({"mean_precision_prior": -1}, {}, "mean_precision_prior"),
        ({"covariance_prior": [[1, 2], [2, 1]]}, {}, "covariance_prior"),
        ({"mean_prior": [np.nan]}, {}, "mean_prior"),
        ({}, {"covariates": ["a"]}, "covariates"),
    ],
)
def test_what_cannot_work_is_refused_before_reading(options, roles, named):
    with pytest.raises(ValueError, match=named):
        dm.BayesianGaussianMixture(2, **options).fit("no such file.zarr", **roles)


def test_methods_that_do_not_apply_are_refused_by_name():
    model = dm.BayesianGaussianMixture().fit(X)
    with pytest.raises(AttributeError, match="partial_fit"):
        model.partial_fit(X)
    with pytest.raises(ValueError, match="credible_intervals"):
        model.standard_errors(X)
    with pytest.raises(ValueError, match="degrees_of_freedom_prior must be above 2"):
        model.set_params(degrees_of_freedom_prior=2).fit(X)


def exceptions(_):
    return {
        "check_fit1d": "a one-dimensional array is one feature",
        "check_sample_weight_equivalence_on_dense_data": "15 rows of 30 features have no one split",
    }


@parametrize_with_checks([dm.BayesianGaussianMixture(2)], expected_failed_checks=exceptions)
def test_scikit_learns_conventions(estimator, check):
    check(estimator)
