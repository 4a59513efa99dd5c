"""Weights and shares against a column, against pandas."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import daskmix as dm


@pytest.fixture(scope="module")
def table():
    rng, rows = np.random.default_rng(0), 2000
    hour, day = rng.integers(24, size=rows), rng.integers(20, size=rows)
    table = pd.DataFrame(
        {
            "x": rng.normal(4.0 * (rng.random(rows) < hour / 24)),
            "hour": hour,
            "when": pd.Timestamp("2024-03-01") + pd.to_timedelta(24 * day + hour, unit="h"),
            "shop": rng.choice(["a", "b", "c", None], rows),
            "income": np.exp(3 * rng.normal(size=rows)),
            "w": rng.integers(4, size=rows),
        }
    )
    return table.assign(day=table.when.dt.floor("D"), z=rng.normal(size=rows))


def fitted(table, **roles):
    return dm.GaussianMixture(2).fit(table, features="x", init_labels=table.x > 2, **roles)


def means(values, by, weights):
    return values.mul(weights, axis=0).groupby(by).sum().div(weights.groupby(by).sum(), axis=0)


def test_lines_are_mean_weights_and_dots_are_mean_probabilities(table, ax, passes):
    model = fitted(table, covariates=["hour", "z"], sample_weight="w")
    passes.clear()
    dm.plot.weights(model, dd.from_pandas(table, npartitions=3), ax=ax)
    assert len(passes) == 1
    weights = means(model.predict_weights(table), table.hour, table.w)
    shares = means(model.predict_proba(table), table.hour, table.w)
    for k in range(2):
        np.testing.assert_allclose(ax.lines[k].get_data(), [weights.index, weights[k]])
        np.testing.assert_allclose(ax.collections[k].get_offsets().T, [shares.index, shares[k]])


def test_a_spline_of_time_is_drawn_over_dates(table, ax):
    model = fitted(table, covariates=[dm.Spline("when")])
    times, weights = dm.plot.weights(model, table, ax=ax).lines[1].get_data()
    assert times.dtype.kind == "M" and len(times) > 200
    np.testing.assert_allclose(weights, np.asarray(model.predict_weights({"when": times}))[:, 1])


def test_a_periodic_covariate_is_folded_onto_its_cycle(table, ax):
    model = fitted(table, covariates=[dm.Periodic("when", "day")])
    expected = model.predict_weights(table)[1].groupby(table.hour).mean()
    drawn = dm.plot.weights(model, table, ax=ax).lines[1].get_data()
    np.testing.assert_allclose(drawn, [expected.index, expected], atol=1e-9)


@pytest.mark.parametrize("beside", [False, True])
def test_a_model_without_a_gate_shows_its_shares_against_any_column(table, ax, beside, tmp_path):
    model = fitted(table)
    table.to_parquet(tmp_path / "rows.parquet")
    against = table.shop if beside else "shop"
    dm.plot.weights(model, table[["x"]] if beside else tmp_path / "rows.parquet", against, ax=ax)
    expected = model.predict_proba(table).groupby(table.shop).mean()
    np.testing.assert_allclose([[b.get_width() for b in own] for own in ax.containers], expected.T)
    assert [each.get_text() for each in ax.get_yticklabels()] == ["a", "b", "c"]


def test_a_week_begins_on_monday(table, ax):
    model = fitted(table)
    expected = model.predict_proba(table)[0].groupby(table.day.dt.day_of_week).mean()
    dots = dm.plot.weights(model, table, "day", period="week", ax=ax).collections[0]
    np.testing.assert_allclose(dots.get_offsets().T, [expected.index, expected])


def test_a_skewed_column_is_spread_over_a_logarithmic_axis(table, ax):
    places = dm.plot.weights(fitted(table), table, "income", ax=ax).collections[0].get_offsets()
    assert ax.get_xscale() == "log" and len(places) > 10
    assert 0.5 < np.median(np.asarray(places)[:, 0]) < 2
