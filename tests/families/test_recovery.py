"""With default settings, each family finds the parameters behind its own samples."""

import tracemalloc

import numpy as np
import pytest
from scipy import special
from sklearn.decomposition import FactorAnalysis

import daskmix as dm
from daskmix.families.factor import FactorAnalyzer
from daskmix.families.independent import Independent
from daskmix.families.independent.gamma import gamma_shapes
from daskmix.families.student import MOST_DF, StudentT
from tests.families import zoo

UNBIASED = [name for name in zoo.FAMILIES if name not in ("ridge", "eigenvalue", "separation")]


@pytest.mark.parametrize("name", UNBIASED)
def test_a_family_recovers_the_model_that_it_sampled(name):
    family, rng = zoo.FAMILIES[name], np.random.default_rng(0)
    x, labels = zoo.rows_for(family, 600)
    x = x * 5.0 ** labels[:, None] if isinstance(family, Independent) else x + 8 * labels[:, None]
    truth = dm.Mixture(family, zoo.K, max_iter=0).fit(x, init_labels=labels)
    x = truth.sample(3000)[0] * 1.0
    x[rng.random(x.shape) < 0.05] = np.nan
    model = dm.Mixture(family, zoo.K).fit(x)
    assert model.converged_
    assert not model.degenerate_.any()
    # Twice the gain over the true model is chi-squared, with one degree for each parameter.
    gain = model.log_likelihood_ - truth.score(x) * model.n_samples_
    assert 0 < gain < model.n_parameters_ + 5
    np.testing.assert_allclose(model.weights_, truth.weights_, atol=0.04)
    (means, sds), (true_means, true_sds) = (
        each.fitted_.model.components.marginals() for each in (model, truth)
    )
    np.testing.assert_allclose((means - true_means) / true_sds, 0, atol=0.2)
    np.testing.assert_allclose(sds, true_sds, rtol=0.2)


def test_gaps_that_depend_on_another_column_bias_nothing():
    rng = np.random.default_rng(0)
    means = np.array([[0, 0], [6, 3]])
    x = rng.normal(size=(6000, 2)) @ [[1, 0.8], [0, 0.6]] + means[np.arange(6000) % 2]
    x[(x[:, 0] > 5.5) & (rng.random(len(x)) < 0.8), 1] = np.nan
    model = dm.GaussianMixture(2).fit(x)
    np.testing.assert_allclose(model.weights_, 0.5, atol=0.03)
    np.testing.assert_allclose(model.means_, means, atol=0.1)


def test_a_total_fills_the_gaps_in_its_parts():
    rng, labels = np.random.default_rng(0), np.arange(900) % 2
    parts = rng.normal(3e6 * (1 + labels[:, None]), 4e5, (900, 2))
    x = np.column_stack([parts, parts.sum(axis=1), np.full(900, 7.0)])
    holed = x.copy()
    holed[np.arange(400), np.arange(400) % 4] = np.nan
    model = dm.GaussianMixture(2).fit(holed)
    assert model.converged_
    assert not model.degenerate_.any()
    np.testing.assert_allclose(model.means_, [x[::2].mean(axis=0), x[1::2].mean(axis=0)], rtol=1e-3)


@pytest.mark.parametrize("df", [1, 3, 8])
def test_degrees_of_freedom_are_estimated(df):
    x = np.random.default_rng(0).standard_t(df, 6000) + 30 * (np.arange(6000) % 2)
    np.testing.assert_allclose(dm.Mixture(StudentT("free"), 2).fit(x).df_, df, rtol=0.3)


def test_degrees_of_freedom_stop_at_their_cap():
    model = dm.Mixture(StudentT("free")).fit(np.random.default_rng(0).random((500, 2)))
    assert model.converged_
    assert model.df_ == MOST_DF


def test_gamma_shapes_solve_their_equation():
    shapes = np.geomspace(1e-3, 1e5, 60)
    found = gamma_shapes(np.log(shapes) - special.digamma(shapes))
    np.testing.assert_allclose(found, shapes, rtol=1e-8)


@pytest.mark.parametrize("family", ["exponential", "gamma"])
def test_amounts_are_free_of_units(family):
    x = np.random.default_rng(0).gamma(3, [1, 30], (400, 2)).ravel()
    plain, tiny = (dm.Mixture(family, 2, tol=1e-8).fit(x * unit) for unit in (1, 1e-12))
    np.testing.assert_allclose(tiny.rates_ * 1e-12, plain.rates_, rtol=1e-4)


@pytest.mark.parametrize("family", ["exponential", "gamma", StudentT("free")])
def test_a_spare_component_does_not_collapse_onto_rounding(family):
    x = np.random.default_rng(0).gamma(1 if family == "exponential" else 30, 1, 2000)
    x = np.round(x * 10) if family == "exponential" else np.round(x)
    assert not dm.Mixture(family, 2).fit(x).degenerate_.any()


@pytest.mark.parametrize(("family", "value"), [("exponential", 0), ("gamma", 1), ("poisson", 0)])
def test_a_true_point_mass_keeps_a_flagged_component(family, value):
    x = np.append(np.random.default_rng(0).poisson(900, 600), np.full(400, value))
    model = dm.Mixture(family, 2).fit(x)
    assert model.degenerate_.tolist() == [True, False]
    assert model.weights_[0] == pytest.approx(0.4, abs=0.01)


@pytest.mark.parametrize(("family", "value"), [("exponential", -1), ("gamma", 0), ("poisson", 0.5)])
def test_a_value_outside_the_support_is_refused_by_row(family, value):
    x = np.ones((9, 2))
    x[7, 1] = value
    with pytest.raises(dm.DataError, match="at row 7; it must be"):
        dm.Mixture(family).fit(x)


def test_one_factor_analyser_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(800, 3)) @ rng.normal(size=(3, 12))
    x += rng.normal(5, rng.uniform(0.5, 2, 12), x.shape)
    model = dm.Mixture(FactorAnalyzer(3), tol=1e-8).fit(x)
    theirs = FactorAnalysis(3, tol=1e-10, svd_method="lapack").fit(x)
    assert model.score(x) == pytest.approx(theirs.score(x), abs=1e-9)
    np.testing.assert_allclose(model.noise_variances_[0], theirs.noise_variance_, rtol=1e-3)
    np.testing.assert_allclose(abs(model.loadings_[0].T), abs(theirs.components_), atol=1e-3)


@pytest.mark.parametrize("gaps", [False, True])
def test_a_factor_analyser_forms_no_square_matrix(gaps):
    d, x = 3000, np.random.default_rng(0).normal(size=(40, 3000))
    x[0, 0] = np.nan if gaps else 0
    tile, labels = zoo.tile_of(x), np.arange(40) % 2
    model = zoo.started(FactorAnalyzer(2), tile, labels)
    model.update(model(tile).statistics)  # compiles
    tracemalloc.start()
    model = zoo.started(FactorAnalyzer(2), tile, labels)
    model.update(model(tile).statistics).unearned(np.ones(2), 1.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * d * d / 4
