import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import daskmix as dm

RNG = np.random.default_rng(0)
DAYS = RNG.uniform(0, 60, 20_000)
TABLE = pd.DataFrame(
    {
        "age": RNG.uniform(0, 9, 20_000),
        "when": pd.Timestamp("2025-01-01") + pd.to_timedelta(DAYS, "D"),
    }
)


def with_spend(log_odds):
    labels = RNG.random(len(TABLE)) < expit(log_odds)
    return TABLE.assign(spend=RNG.normal(30.0 * labels)), labels


def test_a_spline_spans_the_natural_cubic_splines_on_its_knots(tmp_path):
    table, labels = with_spend(2 * np.sin(TABLE.age / 2))
    model = dm.GaussianMixture(2, gate=dm.Logistic(l2=0), tol=1e-8)
    model.fit(table, covariates=dm.Spline("age", df=4)).save(tmp_path / "m.json")
    knots = np.quantile(table.age, np.linspace(0, 1, 5), method="inverted_cdf")

    def truncated_powers(x):
        cubes = np.maximum(x[:, None] - knots, 0) ** 3
        steps = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
        return np.column_stack([x, steps[:, :-1] - steps[:, -1:]])

    theirs = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    theirs.fit(truncated_powers(table.age.to_numpy()), labels)
    ages = np.linspace(-2, 12, 30)
    found = dm.load(tmp_path / "m.json").predict_weights({"age": ages})
    assert_allclose(found, theirs.predict_proba(truncated_powers(ages)), atol=1e-5)


def test_one_time_column_carries_a_trend_and_two_cycles(tmp_path):
    week = 2 * np.pi * (DAYS + 20_089) / 7  # 2025 began 20,089 days after 1970
    table, _ = with_spend(0.03 * DAYS - 1 + np.cos(2 * np.pi * DAYS) - 0.5 * np.sin(week))
    covariates = ["when", dm.Periodic("when", "day"), dm.Periodic("when", "week", harmonics=1)]
    model = dm.GaussianMixture(2)
    labels = model.fit_predict(table, features="spend", covariates=covariates)
    assert_allclose(model.gate_coefficients_[1], [-1, 0.03, 1, 0, 0, 0, 0, -0.5], atol=0.08)
    model.save(tmp_path / "m.json")
    assert_array_equal(dm.load(tmp_path / "m.json").predict(table), labels)


@pytest.mark.parametrize(
    ("basis", "message"),
    [(dm.Spline("shop"), "categorical"), (dm.Periodic("age", "day"), "is for a datetime")],
)
def test_a_curve_that_cannot_apply_is_refused(basis, message):
    with pytest.raises(dm.DataError, match=message):
        dm.GaussianMixture(2).fit(with_spend(0)[0].assign(shop="a"), covariates=[basis])
