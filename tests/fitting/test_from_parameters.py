"""A model that is built from parameters is the model that they describe."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import daskmix as dm
from daskmix.families.mixed import Mixed
from tests.families import zoo
from tests.samples import three_blobs

X, LABELS = three_blobs(apart=4)
FAMILIES = zoo.FAMILIES | zoo.BY_COLUMN


@pytest.mark.parametrize("name", FAMILIES)
def test_the_parameters_of_a_fit_give_the_same_model(name, tmp_path):
    family = FAMILIES[name]
    x, labels = zoo.rows_for(family, 300)
    table = pd.DataFrame(x).add_prefix("x")
    coded = [f"x{j}" for j in np.flatnonzero(zoo.levels_for(family, x.shape[1]))]
    table[coded] = table[coded].map(lambda code: "pqr"[int(code)])
    fitted = dm.Mixture(family, 3, tol=0, max_iter=3).fit(table, init_labels=labels)
    columns = {
        "features": None if isinstance(family, Mixed) else table.columns.drop([*family.conditions]),
        "levels": dict.fromkeys(coded, ("p", "q", "r")),
    }
    model = dm.Mixture.from_parameters(family, **fitted.params_, **columns)
    assert_allclose(model.score_samples(table), fitted.score_samples(table), rtol=1e-8)
    assert model.bic(table) == pytest.approx(fitted.bic(table))
    assert model.sample(7)[0].shape == (7, x.shape[1]) and "given" in model.summary()
    model.save(tmp_path / "model.json")
    loaded = dm.load(tmp_path / "model.json")
    assert loaded.summary() == model.summary()
    assert_array_equal(loaded.score_samples(table), model.score_samples(table))
    step = {"warm_start": True, "algorithm": "em", "tol": 0, "max_iter": 1}
    expected = fitted.set_params(**step).fit(table).log_likelihood_
    assert loaded.set_params(**step).fit(table).log_likelihood_ == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical", "tied"])
def test_scikit_learns_shapes_are_taken(kind):
    fitted = dm.GaussianMixture(3, covariance_type=kind).fit(X)
    given = fitted.weights_, fitted.means_, fitted.covariances_
    model = dm.GaussianMixture.from_parameters(*given, covariance_type=kind)
    assert_allclose(model.predict_proba(X), fitted.predict_proba(X), atol=1e-10)
    assert_allclose(model.precisions_cholesky_, fitted.precisions_cholesky_, atol=1e-12)
    assert not hasattr(model, "log_likelihood_")
    assert_allclose(model.partial_fit(X).means_, fitted.means_, atol=0.1)


def test_the_density_is_scipys_and_the_order_is_kept():
    model = dm.GaussianMixture.from_parameters([0.7, 0.3, 0], [8, 0, 3], [4, 1e-20, 1])
    x = np.array([0, 1e-10, 5, 9])
    expected = 0.7 * stats.norm(8, 2).pdf(x) + 0.3 * stats.norm(0, 1e-10).pdf(x)
    assert_allclose(model.score_samples(x), np.log(expected))


def test_a_warm_start_takes_its_floors_from_the_data():
    x = 1e-12 * X[:, 0]
    model = dm.GaussianMixture.from_parameters([1], [0], [1], warm_start=True).fit(x)
    assert_allclose(model.covariances_, x.var())


def test_columns_of_an_array_may_be_given_by_position():
    families = {0: "poisson", 1: dm.Regression([2])}
    model = dm.Mixture.from_parameters(families, [1], rates=[3], coefficients=[1, 2], variances=4)
    expected = stats.poisson(3).logpmf(2) + stats.norm(11, 2).logpdf(10)
    assert_allclose(model.score_samples(np.array([[2, 10, 5]])), expected)


@pytest.mark.parametrize(
    ("family", "given", "message"),
    [
        ("poisson", {"weights": [0.5, 0.6], "rates": [1, 2]}, "sum to 1"),
        ("poisson", {"weights": [1.5, -0.5], "rates": [1, 2]}, "weights must not be negative"),
        ("poisson", {"rates": [1, -2]}, "rates must not be negative"),
        ("poisson", {"rates": [1, np.nan]}, "NaN"),
        ("poisson", {"rates": [1, 2, 3]}, "shape"),
        ("poisson", {"means": [1, 2]}, "needs the parameters rates"),
        ("poisson", {"rates": [1, 2], "n_components": 3}, "2 weights"),
        ("poisson", {"rates": [1, 2], "gate": dm.Logistic()}, "learned from data"),
        ("exponential", {"rates": [1, 0]}, "rates|no distribution"),
        ("gamma", {"shapes": [0, 1], "rates": [1, 2]}, "shapes must be above zero"),
        ("gaussian", {"means": [0, 1], "covariances": [1, -1]}, "positive definite"),
        ("gaussian", {"means": np.eye(2), "covariances": [[[2, 1], [0, 2]]] * 2}, "symmetric"),
        (dm.Gaussian("EVV"), {"means": [0, 1], "covariances": [1, 2]}, "covariance_type"),
        (dm.Gaussian("diag"), {"means": np.eye(2), "covariances": [1 + np.eye(2)] * 2}, "diag"),
        ("student_t", {"means": [0, 1], "scales": [1, 1], "df": 9}, "df=4"),
        ("categorical", {"probabilities": np.eye(2)}, "levels"),
        ("categorical", {"probabilities": np.ones((2, 2)), "levels": {"a": [1, 2]}}, "sum to 1"),
        (dm.Regression(["a"]), {"coefficients": np.eye(2), "variances": [1, 1]}, "response"),
    ],
)
def test_parameters_that_describe_no_model_are_refused(family, given, message):
    with pytest.raises(ValueError, match=message):
        dm.Mixture.from_parameters(family, **{"weights": [0.5, 0.5]} | given)
