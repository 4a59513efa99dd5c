"""Covariance structures, floors, priors and separation hold exactly, and are the best that do."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import daskmix as dm
from daskmix.core.data_summary import DataSummary
from daskmix.core.tile import Tile
from daskmix.families.factor import FactorAnalyzer
from daskmix.families.gaussian.family import Gaussian
from daskmix.families.gaussian.prior import ConjugatePrior, Prior
from daskmix.families.gaussian.structures import CODES, SPECTRA
from daskmix.families.student import StudentT
from tests.families import zoo


def assert_structure(code, covariances):
    values = np.linalg.eigvalsh(covariances)
    volumes = np.exp(np.log(values).mean(axis=1))
    normalised = covariances / volumes[:, None, None]
    shapes = values / volumes[:, None]
    if code[0] == "E":
        np.testing.assert_allclose(volumes, volumes[0], rtol=1e-6)
    if code[1] != "V":
        np.testing.assert_allclose(shapes / (1 if code[1] == "I" else shapes[0]), 1, rtol=1e-6)
    if code[2] == "I":
        assert not (covariances * (1 - np.eye(covariances.shape[1]))).any()
    if code[2] != "V":
        products = normalised @ normalised[0]
        np.testing.assert_allclose(products, products.mT, atol=1e-9 * np.abs(products).max())
    if code[1:] in ("EE", "EI"):
        np.testing.assert_allclose(normalised - normalised[0], 0, atol=1e-6 * normalised.max())


OPTIONS = {
    "plain": {},
    "ridge": {"reg_covar": 0.3},
    "eigenvalue": {"min_eigenvalue": 0.9},
    "prior": {"prior": "default"},
}


@pytest.mark.parametrize("trouble", ["none", "point mass", "redundant", "gaps"])
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("code", CODES)
def test_constraints_hold_under_regularisation_and_floors(code, options, trouble):
    family = dm.Gaussian(code, **OPTIONS[options])
    x, labels = zoo.rows_for(family, gaps=trouble == "gaps")
    x = x.round(1)
    if trouble == "point mass":
        x[labels == 1] = 9
    if trouble == "redundant":
        x[:, 3] = x[:, 0] - x[:, 1]
    tile = zoo.tile_of(x)
    model = zoo.started(family, tile, labels)
    term = model.update(model(tile).statistics).components
    covariances = term.parameters()["covariances"][1]
    assert_structure(code, covariances)
    assert np.linalg.eigvalsh(covariances).min() > (family.min_eigenvalue or 0) * (1 - 1e-9)
    if options == "plain":
        collapses = trouble == "point mass" and "V" in code[:2]
        assert term.degenerate.tolist() == [False, collapses, False]


@pytest.mark.parametrize("letters", ["VE", "EV"])
@given(seed=st.integers(0, 2**32), least=st.floats(0.05, 3))
def test_a_floor_on_eigenvalues_gives_the_constrained_maximum(letters, seed, least):
    rng = np.random.default_rng(seed)
    variances, shares = np.exp(rng.normal(size=(2, 3))), rng.dirichlet([3, 3])

    def cost(logs):
        return shares @ (logs.reshape(2, 3) + variances / np.exp(logs.reshape(2, 3))).sum(axis=1)

    def equalities(logs):
        return np.diff(logs[:3] - logs[3:]) if letters == "VE" else (logs[:3] - logs[3:]).sum()

    found = np.log(SPECTRA[letters](variances, shares, least)).ravel()
    best = optimize.minimize(
        cost,
        np.full(6, 1.5),
        method="SLSQP",
        bounds=[(np.log(least), None)] * 6,
        constraints={"type": "eq", "fun": equalities},
        tol=1e-12,
    )
    assert cost(found) == pytest.approx(best.fun, abs=1e-6)


@pytest.mark.parametrize("code", ["EVE", "VVE", "EEV", "VEV"])
def test_axes_are_found_whatever_the_columns_units(code):
    x = zoo.rows_for(dm.Gaussian())[0] * [1, 1e12, 1e-6, 1e5]
    one, full = (dm.GaussianMixture(covariance_type=kind).fit(x) for kind in (code, "full"))
    assert one.log_likelihood_ == pytest.approx(full.log_likelihood_, abs=1e-6)


def test_the_priors_penalty_is_its_log_density():
    prior = ConjugatePrior(0.3, [1, 0, 2, 0], 9, np.eye(4) + 0.5)
    family, totals = dm.Gaussian(prior=prior), []
    for seed in range(2):
        x, labels = zoo.rows_for(family, seed=seed)
        term = zoo.started(family, zoo.tile_of(x), labels).components
        density = sum(
            stats.invwishart(9, prior.scale).logpdf(covariance)
            + stats.multivariate_normal(prior.mean, covariance / 0.3).logpdf(mean)
            for mean, covariance in zip(term.means, term.covariances, strict=True)
        )
        totals.append(density + term.penalty(np.ones(zoo.K)))
    assert totals[0] == pytest.approx(totals[1], abs=1e-9)


def test_an_estimator_with_its_own_prior_is_saved_whole(tmp_path):
    x, _ = zoo.rows_for(dm.Gaussian())
    model = dm.GaussianMixture(2, prior=ConjugatePrior(mean=np.ones(4), scale=np.eye(4))).fit(x)
    model.save(tmp_path / "model.json")
    assert dm.load(tmp_path / "model.json").fit(x).log_likelihood_ == model.log_likelihood_


@pytest.mark.parametrize("code", ["E", "V"])
def test_separated_means_are_the_best_that_are_far_enough_apart(code):
    x = np.random.default_rng(0).normal([0, 0, 1.5], [1, 1, 0.7], (300, 3)).ravel()
    options = {"covariance_type": code, "min_separation": 2.5, "tol": 1e-6}
    model = dm.GaussianMixture(2, **options).fit(x, init_labels=(x > 0.7) * 1)
    weights, variances = model.weights_, model.covariances_.ravel()
    assert np.diff(model.means_.ravel()) == pytest.approx(2.5 * np.sqrt(weights @ variances))

    def deviance(free):
        sds = np.exp(free[1:]) * np.ones(2)
        means = free[0] + np.array([0, 2.5 * np.sqrt(weights @ sds**2)])
        return -np.log(stats.norm.pdf(x[:, None], means, sds) @ weights).sum()

    best = optimize.minimize(deviance, np.zeros(2 if code == "E" else 3))
    assert model.converged_
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-4)


def test_a_separation_that_is_already_met_changes_nothing():
    x = np.random.default_rng(0).normal([0, 9], size=(200, 2)).ravel()
    free, held = (dm.GaussianMixture(2, min_separation=gap).fit(x) for gap in (None, 3))
    assert held.log_likelihood_ == pytest.approx(free.log_likelihood_, abs=1e-6)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: dm.Gaussian("VIV"), "covariance_type must be one of"),
        (lambda: dm.Gaussian(prior="flat"), "prior must be"),
        (lambda: dm.Gaussian(prior=ConjugatePrior(-1)), "shrinkage"),
        (lambda: dm.Gaussian(prior=ConjugatePrior(scale=[[1, 2], [2, 1]])), "positive definite"),
        (lambda: dm.Gaussian(prior=ConjugatePrior(mean=np.nan)), "finite"),
        (lambda: dm.Gaussian(prior="default", min_separation=1), "does not combine"),
        (lambda: dm.Gaussian(prior=ConjugatePrior(mean=[0, 0])).check_features(3), "3 features"),
        (lambda: dm.Gaussian("E").check_features(2), "one feature"),
        (lambda: dm.Gaussian(min_separation=1).check_features(2), "one feature"),
        (lambda: StudentT(0), "df must be"),
        (lambda: StudentT(covariance_type="V").check_features(2), "one feature"),
        (lambda: FactorAnalyzer(0), "n_factors"),
        (lambda: FactorAnalyzer(3).check_features(3), "fewer factors"),
    ],
)
def test_options_that_cannot_work_are_refused_without_data(make, words):
    with pytest.raises(ValueError, match=words):
        make()


def test_a_diagonal_prior_on_wide_data_forms_no_matrix():
    d = 3000
    data_summary = DataSummary(Tile(np.zeros((d, 1))), 1, 1.0, np.zeros(d), np.ones(d))
    tracemalloc.start()
    family = Gaussian("diag", prior=ConjugatePrior(scale=np.arange(d) + 1))
    prior = Prior.of(family.prior, family.structure, data_summary)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < d * d and prior.scale.tolist() == list(range(1, d + 1))
