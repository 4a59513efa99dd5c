"""Regressions, latent classes and mixed columns, through the estimator."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskmix as dm

pytestmark = pytest.mark.filterwarnings("error")
CLASSES = np.array([[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]])


def survey(rows=3000, seed=0):
    """Four text answers, a count and two amounts, from two classes."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(rows) < 0.6) * 1
    codes = (rng.random((4, rows, 1)) > CLASSES.cumsum(axis=1)[labels]).sum(axis=2)
    table = pd.DataFrame(np.array(["a", "b", "c"])[codes.T], columns=list("pqrs"))
    amounts = dict(zip("uv", rng.normal(2 * labels, 1, (2, rows)), strict=True))
    return table.assign(n=rng.poisson(2 + 4 * labels), **amounts), labels


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("slopes", [[-2, 2], [-3, 0, 3], [-3, -1, 1, 3]], ids=str)
def test_the_search_finds_lines_that_cross(slopes, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, 800)
    table = pd.DataFrame({"x": x, "y": rng.normal(rng.choice(slopes, 800) * x, 0.3)})
    model = dm.Mixture(dm.Regression(["x"]), len(slopes)).fit(table)
    assert_allclose(np.sort(model.coefficients_[:, 1]), slopes, atol=0.1)
    assert_allclose(model.variances_, 0.09, rtol=0.4)


def test_one_regression_is_least_squares_however_far_and_tight():
    rng = np.random.default_rng(0)
    x, codes = rng.normal(size=500), np.arange(500) % 3
    design = np.column_stack([np.ones(500), codes == 1, codes == 2, x])
    y = design @ [0, 5, -7, 1e4] + 1e-3 * rng.normal(size=500)
    expected, (squares,), *_ = np.linalg.lstsq(design, y)
    table = pd.DataFrame({"g": np.array(list("abc"))[codes], "x": x + 1e3, "y": y + 1e8})
    model = dm.Mixture(dm.Regression(["g", "x"])).fit(table)
    assert model.params_.predictor.values.tolist() == ["intercept", "g=b", "g=c", "x"]
    assert_allclose(model.coefficients_[0, 1:], expected[1:], rtol=1e-8)
    assert_allclose(model.variances_, squares / 500, rtol=1e-4)


def test_experts_are_recovered_from_their_own_samples():
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    y = np.where(rng.logistic(size=4000) < 2 * x, 5 - x, 2 * x) + rng.normal(0, 0.5, 4000)
    model = dm.Mixture(dm.Regression(["x"]), 2).fit(pd.DataFrame({"x": x, "y": y}), covariates="x")
    drawn, _ = model.sample(covariates={"x": x})
    assert_array_equal(drawn.x, x)
    drawn.loc[:9, "x"] = drawn.loc[10:14, "y"] = np.nan
    model.fit(drawn, covariates="x")
    assert model.n_skipped_ == 15
    assert_array_equal(model.predict(drawn)[:15], -1)
    assert_allclose(model.coefficients_, [[0, 2], [5, -1]], atol=0.1)
    assert_allclose(model.gate_coefficients_[1], [0, 2], atol=0.25)


@pytest.mark.parametrize("form", ["table", "sorted chunks", "csv", "parquet", "integers"])
def test_latent_classes_are_recovered_from_any_input(form, tmp_path):
    table = survey()[0][list("pqrs")]
    table = table.mask(np.random.default_rng(1).random(table.shape) < 0.1)
    table.to_csv(tmp_path / "x.csv", index=False)
    table.to_parquet(tmp_path / "x.parquet")
    data = {
        "table": lambda: table,
        "sorted chunks": lambda: dd.from_pandas(table.sort_values("p", ignore_index=True), 5),
        "integers": lambda: table.map({"a": 1, "b": 5, "c": 20}.get).to_numpy(float),
    }.get(form, lambda: tmp_path / f"x.{form}")()
    model = dm.Mixture("categorical", 2).fit(data)
    assert model.n_parameters_ == 17
    assert_allclose(model.probabilities_, np.tile(CLASSES, 4), atol=0.04)
    assert model.score(data) * model.n_samples_ == pytest.approx(model.log_likelihood_)
    truth, drawn = model.probabilities_, model.sample(8000)[0]
    assert_allclose(model.fit(drawn).probabilities_, truth, atol=0.03)


def test_an_unseen_level_is_refused_by_column_and_row():
    table = survey(300)[0]
    model = dm.Mixture("categorical", 2).fit(table, features=list("pqrs"))
    table.loc[17, "q"] = "z"
    with pytest.raises(dm.DataError, match="column 'q' is 'z' at row 17"):
        model.predict(table)


def test_one_categorical_column_is_flagged():
    with pytest.warns(UserWarning, match="cannot be identified"):
        model = dm.Mixture("categorical", 2).fit(survey(300)[0].p)
    assert "cannot be identified" in model.summary()


def test_mixed_columns_are_recovered_and_saved(tmp_path):
    table = survey()[0]
    family = {("u", "v"): dm.Gaussian(prior="default"), "n": "poisson", "p": dm.Categorical()}
    dm.Mixture(family, 2).fit(table).save(tmp_path / "model.json")
    model = dm.load(tmp_path / "model.json")
    model.fit(model.sample(3000)[0])
    assert model.n_parameters_ == 1 + 2 * (5 + 1 + 2)
    assert_allclose(model.means_, [[0, 0], [2, 2]], atol=0.15)
    assert_allclose(model.params_.rates.sel(n_feature="n"), [2, 6], atol=0.25)
    assert_allclose(model.probabilities_, CLASSES, atol=0.05)
    table.loc[5, "n"] = -1
    with pytest.raises(dm.DataError, match=r"column 'n' is negative .* at row 5"):
        model.predict(table)


def test_a_modelled_predictor_makes_a_bivariate_gaussian():
    table, labels = survey(500)
    chain, joint = (
        dm.Mixture(family, 2, tol=1e-8).fit(table[["u", "v"]], init_labels=labels)
        for family in ({"v": dm.Regression(["u"]), "u": "gaussian"}, "gaussian")
    )
    assert chain.log_likelihood_ == pytest.approx(joint.log_likelihood_, abs=1e-6)
    assert chain.n_parameters_ == joint.n_parameters_


def test_lines_that_are_short_and_far_apart_keep_their_slopes():
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    x = rng.normal(size=600)
    y = rng.normal((3 - 5 * labels) * x + 9 * labels, 0.1)
    table = pd.DataFrame({"x": x + 1e8 * labels, "y": y})
    model = dm.Mixture(dm.Regression(["x"]), 2).fit(table)
    expected = [np.polyfit(x[k::2], y[k::2], 1)[0] for k in (1, 0)]
    assert_allclose(np.sort(model.coefficients_[:, 1]), expected, rtol=1e-6)


def test_impute_gives_the_expected_response():
    model = dm.Mixture(dm.Regression(["u"]), 2).fit(survey(300)[0][["u", "v"]])
    filled = model.impute(pd.DataFrame({"u": [2, np.nan], "v": [np.nan, 7]}))
    assert_allclose(filled.v, [model.weights_ @ model.coefficients_ @ [1, 2], 7])
