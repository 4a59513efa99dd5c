"""All three kinds of standard error agree with differences of an independent log-likelihood."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import daskmix as dm
from daskmix.families.gaussian.structures import CODES
from tests.uncertainty.error_oracle import (
    elliptical,
    mixed,
    moved_covariances,
    moved_shares,
    oracle,
)

ROWS = 240
LABELS = np.arange(ROWS) % 2
WEIGHTS = 0.5 + np.arange(ROWS) % 5 / 2

pytestmark = pytest.mark.filterwarnings("error")


def overlapping(d=3, gaps=False, df=None, rows=ROWS):
    rng, labels = np.random.default_rng(3), np.arange(rows) % 2
    mixing = np.eye(d) * np.arange(1, d + 1) ** 0.5 + 0.4 * rng.normal(size=(2, d, d))
    x = (mixing[labels] @ rng.normal(size=(rows, d, 1)))[..., 0]
    if df:
        x /= np.sqrt(rng.chisquare(df, (rows, 1)) / df)
    return with_gaps(x + 2.5 * labels[:, None], gaps)


def with_gaps(x, gaps=True):
    missing = np.random.default_rng(1).random(x.shape) < 0.15 * gaps
    return np.where(missing & ~missing.all(axis=1, keepdims=True), np.nan, x)


def fitted(family, x, labels=LABELS, roles=None, **options):
    model = dm.Mixture(family, 2, tol=1e-9, **options)
    model.fit(x, init_labels=labels, **{"sample_weight": WEIGHTS} | (roles or {}))
    return model, {name: values.to_numpy() for name, values in model.params_.items()}


def assert_agree(model, x, reference, kinds=("observed", "outer_product", "sandwich"), **roles):
    expected = reference.errors(WEIGHTS)
    for kind in kinds:
        found = model.standard_errors(x, kind=kind, sample_weight=WEIGHTS, **roles)
        for name, errors in expected[kind].items():
            assert_allclose(found[name], errors, rtol=5e-4, atol=1e-9, err_msg=f"{kind} {name}")


def moved_gaussians(p, code, steps, matrices="covariances"):
    return {
        "weights": moved_shares(p["weights"], steps),
        "means": p["means"] + steps(*p["means"].shape),
        matrices: moved_covariances(code, p[matrices], steps),
    }


def gaussian_rows(x):
    return lambda p: mixed(p["weights"], elliptical(x, p["means"], p["covariances"]))


@pytest.mark.parametrize(
    ("code", "gaps"), [*((code, False) for code in CODES), ("VEI", True), ("EVE", True)]
)
def test_every_covariance_structure(code, gaps):
    x = overlapping(gaps=gaps)
    model, p = fitted(dm.Gaussian(code), x)
    reference = oracle(lambda steps: moved_gaussians(p, code, steps), gaussian_rows(x))
    assert reference.size == model.n_parameters_
    assert_agree(model, x, reference)


@pytest.mark.parametrize("code", ["VVV", "VVI", "VEV"])
def test_priors_add_their_curvature(code):
    x, scale = overlapping(2), np.diag([3.0, 5.0])
    prior = dm.ConjugatePrior(4.0, [1.0, -1.0], 9, scale)
    model, p = fitted(dm.Gaussian(code, prior=prior), x, gate=dm.Dirichlet(20))

    def log_prior(p):
        c = p["covariances"]
        total = elliptical(np.array([prior.mean]), p["means"], c / 4).sum()
        if code == "VVI":  # the prior on a mean counts once, and not once for each feature
            total += stats.invgamma.logpdf(
                c.diagonal(0, 1, 2), 9 / 2, scale=scale.diagonal() / 2
            ).sum()
        else:
            total -= (
                6 * np.linalg.slogdet(c)[1] + (np.linalg.inv(c) * scale).sum((1, 2)) / 2
            ).sum()
        return total + 19 * np.log(p["weights"]).sum()

    reference = oracle(lambda s: moved_gaussians(p, code, s), gaussian_rows(x), log_prior=log_prior)
    # The prior alone is not stationary, so what it adds to the outer product depends on the chart.
    assert_agree(model, x, reference, kinds=["observed", "sandwich"])


@pytest.mark.parametrize(
    ("df", "code", "gaps"),
    [("free", "VVV", True), ("shared", "VVI", True), (4, "EEE", False), ("free", "VII", False)],
)
def test_student_components(df, code, gaps):
    x = overlapping(2, gaps, df=3)
    model, p = fitted(dm.StudentT(df, code), x)

    def move(steps):
        change = steps.by_letter({"free": "V", "shared": "E"}.get(df, "I"), 2, 1)
        return moved_gaussians(p, code, steps, "scales") | {"df": p["df"] * np.exp(change[:, 0])}

    def rows(p):
        return mixed(p["weights"], elliptical(x, p["means"], p["scales"], p["df"]))

    assert_agree(model, x, oracle(move, rows))


@pytest.mark.parametrize(("d", "q", "count", "gaps"), [(6, 2, 1, False), (3, 1, 2, True)])
def test_factor_analysers(d, q, count, gaps):
    rng, labels = np.random.default_rng(0), LABELS % count
    loadings = np.array([np.linspace(1, 1.5, d), (-1) ** np.arange(d) * 0.8])[:q]
    x = rng.normal(size=(ROWS, q)) @ loadings + 0.8 * rng.normal(size=(ROWS, d))
    x = with_gaps(x + 2 * labels[:, None] * (-1) ** np.arange(d), gaps)
    model = dm.Mixture(dm.FactorAnalyzer(q), count, tol=1e-10)
    p = model.fit(x, init_labels=labels, sample_weight=WEIGHTS).params_
    p, free = {name: values.to_numpy() for name, values in p.items()}, np.tri(d, q, dtype=bool)

    def move(steps):
        noise, own = p["noise_variances"] * np.exp(steps(count, d)), p["loadings"].copy()
        own[:, free] += steps(count, free.sum())
        turn = np.linalg.eigh(own.mT @ (own / noise[:, :, None]))[1][:, :, ::-1]
        return {
            "weights": moved_shares(p["weights"], steps),
            "means": p["means"] + steps(count, d),
            "loadings": own @ (turn * np.sign(turn.diagonal(0, 1, 2))[:, None]),
            "noise_variances": noise,
        }

    def rows(p):
        matrices = p["loadings"] @ p["loadings"].mT + p["noise_variances"][:, None] * np.eye(d)
        return mixed(p["weights"], elliptical(x, p["means"], matrices))

    assert_agree(model, x, oracle(move, rows))


def documented_family():
    page = (Path(__file__).parents[2] / "docs/how-to/add-a-family.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    return names["LogNormal"]()


LAWS = {
    "poisson": lambda x, rates: stats.poisson.logpmf(x, rates),
    "exponential": lambda x, rates: np.log(rates) - rates * x,
    "gamma": lambda x, shapes, rates: stats.gamma.logpdf(x, shapes, scale=1 / rates),
    "own": lambda x, m, v: stats.norm.logpdf(np.log(x), m, np.sqrt(v)),
}


@pytest.mark.parametrize("name", LAWS)
def test_independent_families_and_a_users_own(name):
    x = np.exp(overlapping(2, gaps=True) / 1.5)
    x = np.floor(np.sqrt(x) * 3) if name == "poisson" else x
    model, p = fitted(documented_family() if name == "own" else name, x)
    names = [each for each in p if each != "weights"]

    def move(steps):
        own = {each: p[each] + steps(2, 2) * np.maximum(p[each], 0.1) for each in names}
        return own | {"weights": moved_shares(p["weights"], steps)}

    def rows(p):
        cells = LAWS[name](x, *(p[each][:, None] for each in names))
        return mixed(p["weights"], np.nansum(cells, axis=2))

    assert_agree(model, x, oracle(move, rows))


@pytest.mark.parametrize("shared", [False, True])
def test_mixed_columns_with_a_regression_and_a_penalised_gate(shared):
    rng = np.random.default_rng(0)
    age, shop = rng.normal(3, 2, ROWS) + LABELS, rng.integers(2, size=ROWS)
    plan = np.digitize(rng.normal(LABELS), [0, 1])
    spend = with_gaps(np.column_stack([rng.normal(age * LABELS + shop), age]))[:, 0]
    table = pd.DataFrame({"age": age, "spend": spend, "shop": np.array(["a", "b"])[shop]})
    table["plan"] = pd.Categorical(np.where(np.arange(ROWS) % 7, plan, np.nan))
    family = {"plan": "categorical", "spend": dm.Regression(["shop", "age"], shared)}
    model, p = fitted(family, table, roles={"covariates": ["age"]}, gate=dm.Logistic(l2=30))
    design, scale = np.array([np.ones(ROWS), shop, age]), model.fitted_.encoding.covariates[0].scale

    def move(steps):
        change = steps.by_letter("E" if shared else "V", 2, 1)[:, 0]
        return {
            "gate_coefficients": p["gate_coefficients"] + np.vstack([np.zeros(2), steps(2)]),
            "probabilities": moved_shares(p["probabilities"], steps),
            "coefficients": p["coefficients"] + steps(2, 3),
            "variances": p["variances"] * np.exp(change),
        }

    def rows(p):
        lines = stats.norm.logpdf(spend, p["coefficients"] @ design, p["variances"][:, None] ** 0.5)
        levels = np.log(p["probabilities"])[:, plan] * table.plan.notna().to_numpy()
        weights = special.softmax(p["gate_coefficients"] @ design[[0, 2]], axis=0)
        return mixed(weights, np.nan_to_num(lines) + levels)

    def log_prior(p):
        return -30 / 2 * 2 * (p["gate_coefficients"][1, 1] * scale / 2) ** 2

    assert_agree(model, table, oracle(move, rows, log_prior=log_prior))


def test_noise_known_labels_and_fixed_means_together():
    x, known = overlapping(2, df=2), np.where(np.arange(ROWS) % 7, -1, LABELS)
    start = np.where(np.abs(x).max(axis=1) > 7, 2, LABELS)
    options = {"noise": 900.0, "fixed": ["means"], "roles": {"known_labels": known}}
    model, p = fitted("gaussian", x, start, **options)
    allowed = (known < 0) | (known == np.arange(3)[:, None])

    def move(steps):
        shares = moved_shares(np.append(p["weights"], p["noise_weight"]), steps)
        covariances = moved_covariances("VVV", p["covariances"], steps)
        return p | {"weights": shares[:2], "noise_weight": shares[2], "covariances": covariances}

    def rows(p):
        own = np.vstack([elliptical(x, p["means"], p["covariances"]), np.full(ROWS, -np.log(900))])
        return mixed(np.append(p["weights"], p["noise_weight"]), np.where(allowed, own, -np.inf))

    assert_agree(model, x, oracle(move, rows), known_labels=known)
