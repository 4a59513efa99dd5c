"""The gate and the regression get their designs from one builder, whatever its terms."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import daskmix as dm
from daskmix.core.design import DesignBuilder, Indicators, Numeric
from daskmix.core.tile import Tile
from daskmix.kernels.design import Design


def test_coefficients_in_own_units_give_the_same_products():
    rng = np.random.default_rng(0)
    level, x, t = rng.integers(3, size=50), rng.normal(40, 7, 50), rng.uniform(0, 9, 50)
    builder = DesignBuilder(
        (Indicators("c", "uvw"), Numeric("x", 40, 7), dm.Periodic("t", 4, harmonics=1))
    )
    builder.add_to(tile := Tile(np.zeros((1, 50))), [level, x, t], np)
    plain = [np.ones(50), level == 1, level == 2, x, np.cos(np.pi * t / 2), np.sin(np.pi * t / 2)]
    coefficients = rng.normal(size=(2, 6))
    assert builder.columns[:4] == ["intercept", "c=v", "c=w", "x"]
    assert_allclose(Design(tile).apply(coefficients), builder.in_own_units(coefficients) @ plain)


def test_predictors_and_covariates_are_named_alike():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"c": rng.choice(list("uvw"), 200), "x": rng.normal(size=200)})
    table["y"] = table.x * rng.choice([-2, 2], 200) + rng.normal(size=200)
    model = dm.Mixture(dm.Regression(["c", "x"]), 2)
    params = model.fit(table, features=["y"], covariates=["c", "x"]).params_
    assert list(params.predictor.values) == list(params.covariate.values)
