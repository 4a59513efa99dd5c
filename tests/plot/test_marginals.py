"""A family with no distribution function is drawn from its density, and not from random rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import daskmix as dm
from daskmix.plot.features import feature_named
from daskmix.plot.marginals import marginal_of
from daskmix.plot.plot_data import gather_data
from tests.families.plugin.outside_families import Bell


def without_formula(kind):
    members = {"distribution_function": dm.Independent.distribution_function}
    return type("Own", (kind,), members)()


def masses(family, x, edges, noise):
    labels = np.arange(len(x)) % 2
    labels[:9] = 2 if noise else labels[:9]
    model = dm.Mixture(family, 2, noise=noise, tol=1e-9).fit(x, init_labels=labels)
    data = gather_data(model.fitted_, x, None, None, {}, 0)
    return marginal_of(data, feature_named(model.fitted_, 1)).masses(edges)


@pytest.mark.parametrize(
    ("own", "known", "noise"),
    [
        (without_formula(dm.Gamma), "gamma", False),
        (without_formula(dm.Gamma), "gamma", True),
        (without_formula(dm.Poisson), "poisson", False),
        (Bell(), dm.Gaussian("diag"), False),
        ({0: "gamma", 1: Bell()}, {0: "gamma", 1: "gaussian"}, False),
    ],
)
def test_the_curve_is_that_of_the_closed_form(own, known, noise):
    rng = np.random.default_rng(0)
    x = rng.gamma([[2, 0.7], [30, 20]], size=(500, 2, 2)).reshape(-1, 2)
    x = 1.0 * rng.poisson(x) if known == "poisson" else x
    x[:9] = rng.uniform(0, 60, (9, 2)) if noise else x[:9]
    edges = np.linspace(-1, 40, 200)
    found, expected = (masses(family, x, edges, noise) for family in (own, known))
    assert_allclose(found, expected, rtol=0.01, atol=2e-5)
