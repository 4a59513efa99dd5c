"""Every built-in family, and rows that all of them accept."""

import numpy as np
import pytest

import daskmix as dm
from daskmix.families import BUILT_IN
from daskmix.families.mixed import Mixed
from daskmix.families.noise import Noisy
from daskmix.families.registry import family_class, required_options

_REQUIRED = {"n_factors": 1, "predictors": ["x1", "x2", "x3"]}
_COMPOSITES = {
    "mixed": Mixed(
        [
            (("x0",), dm.Regression(["x1"])),
            (("x1", "x2"), dm.Poisson()),
            (("x3",), dm.Categorical()),
        ]
    ),
    "noise": Noisy(dm.Gaussian(prior="default")),
}


def _built(family):
    return family(**{name: _REQUIRED[name] for name in required_options(family)})


every_family = pytest.mark.parametrize(
    "family",
    [pytest.param(_built(family_class(name)), id=name) for name in BUILT_IN]
    + [pytest.param(dm.Gaussian(kind), id=kind) for kind in ("diag", "spherical", "tied")]
    + [pytest.param(family, id=name) for name, family in _COMPOSITES.items()],
)


def counts(rows, d=4):
    """Positive counts from three clusters, covariates that bear on the cluster, and weights."""
    rng = np.random.default_rng(0)
    covariates = {
        "dose": rng.normal(size=rows),
        "age": rng.normal(50, 10, rows),
        "site": rng.choice(["north", "south", "west"], rows),
        "night": rng.choice(["yes", "no"], rows),
    }
    leaning = covariates["dose"] + (covariates["site"] == "west") + rng.logistic(size=rows)
    rates = np.array([3.0, 9.0, 20.0])[np.digitize(leaning, [-0.5, 1.5]), None]
    x = 1.0 + rng.poisson(rates * np.linspace(1, 1.5, d))
    return x, covariates, rng.uniform(0.5, 2, rows)


def few_steps(family="gaussian", **arguments):
    """An estimator whose steps do not hang on any comparison of likelihoods."""
    steps = {"algorithm": "em", "tol": 0, "max_iter": 4, "init_params": "kmeans", "n_init": 1}
    if isinstance(family, Noisy):
        family, steps["noise"] = family.inner, True
    return dm.Mixture(family, 3, progress=False, **steps | arguments)


def assert_close(found, expected, tolerance=1e-9):
    """Relative to each value, or for those near zero, to a thousandth of the largest."""
    floor = 1e-3 * tolerance * np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=floor)
