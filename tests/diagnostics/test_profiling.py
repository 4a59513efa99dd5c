import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import daskmix as dm
from tests.diagnostics.cases import fitted, rows_of


def with_others(table):
    times = pd.Timestamp("2024-03-01") + pd.to_timedelta(table["amount"].round(), "D")
    return table.assign(when=times.where(table["z"] < 1), s=table["s"].where(table["u"] < 1))


def test_rows_count_by_their_probabilities_and_gaps_not_at_all():
    model, table = fitted("gamma")
    found = dm.profile(model, table := with_others(table), ["gappy", "s", "when"])
    for k, shares in enumerate(np.asarray(model.predict_proba(table)).T):
        x, weights = table["gappy"].dropna(), shares[table["gappy"].notna()]
        mean = np.average(x, weights=weights)
        spread = np.average((x - mean) ** 2, weights=weights) ** 0.5
        error = np.linalg.norm(weights * (x - mean)) / weights.sum()
        own = found.numeric.loc[("gappy", k)]
        assert list(own[:4]) == pytest.approx([weights.sum(), mean, spread, error])
        sizes = pd.Series(shares).groupby(table["s"]).sum()
        np.testing.assert_allclose(
            found.categorical["share"].xs(k, level="component"), sizes / sizes.sum()
        )
        days = np.average(table["amount"].round(), weights=shares * table["when"].notna())
        elapsed = found.times["mean"]["when", k] - pd.Timestamp("2024-03-01")
        assert elapsed / pd.Timedelta("1D") == pytest.approx(days)
    np.testing.assert_allclose(found.tests["missing"], table[["gappy", "s", "when"]].isna().mean())


def test_clear_labels_give_the_classical_tests():
    table = rows_of().assign(far=lambda t: t["u"] + 100 * t["group"] + 200 * (t["z"] > 0))
    model = dm.GaussianMixture(4).fit(table, features=["far"])
    tests, labels = dm.profile(model, table, ["y", "s"]).tests, model.predict(table)
    anova = stats.f_oneway(*(own for _, own in table["y"].groupby(labels)))
    pearson = stats.chi2_contingency(pd.crosstab(labels, table["s"]))
    assert list(tests["statistic"]) == pytest.approx([anova.statistic, pearson.statistic])
    np.testing.assert_allclose(tests["p_value"], [anova.pvalue, pearson.pvalue], rtol=1e-6)
    assert tests["adjusted_p_value"].min() == 2 * tests["p_value"].min()


@pytest.mark.parametrize("kind", ["normal", "skewed", "levels", "rare levels"])
def test_p_values_are_uniform_for_unrelated_columns_under_soft_labels(kind):
    (model, table), rng = fitted("rounded"), np.random.default_rng(0)
    draw = {
        "normal": lambda: np.where(rng.random(400) < 0.2, np.nan, rng.normal(size=400)),
        "skewed": lambda: rng.lognormal(size=400),
        "levels": lambda: rng.choice(list("abc"), 400),
        "rare levels": lambda: rng.geometric(0.03, 400).astype(str),
    }[kind]
    found = dm.profile(model, table, {f"c{at}": draw() for at in range(150)})
    assert stats.kstest(found.tests["p_value"], "uniform").pvalue > 0.005


def test_the_correction_undoes_the_pull_of_overlap():
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=50_000)
    x = rng.normal(size=50_000) + 2 * group
    model = dm.GaussianMixture(2, covariance_type="tied").fit(x)
    found = dm.profile(model, x, {"v": 1e9 + 10 * group, "g": group.astype(str)})
    assert found.numeric["mean"].iloc[0] > 1e9 + 2
    np.testing.assert_allclose(found.numeric["corrected_mean"] - 1e9, [0, 10], atol=0.25)
    np.testing.assert_allclose(found.categorical["corrected_share"], [1, 0, 0, 1], atol=0.025)


def test_weights_chunks_and_files_change_nothing(tmp_path):
    model, table = fitted("gate")
    table = with_others(table)[["a", "z", "gappy", "s", "when", "count"]]
    table.loc[::7, "a"] = np.nan
    expected = dm.profile(
        model, table.loc[table.index.repeat(table["count"])].drop(columns="count")
    )
    table.to_parquet(tmp_path / "t.parquet", row_group_size=50)
    table.to_csv(tmp_path / "t.csv", index=False)
    for X in (dd.from_pandas(table, 5), tmp_path / "t.parquet", tmp_path / "t.csv"):
        found = dm.profile(model, X, sample_weight="count")
        for name in ("numeric", "categorical", "tests"):
            pd.testing.assert_frame_equal(getattr(found, name), getattr(expected, name))
    assert np.isnan(found.tests["p_value"]["z"]) and "'z' is not tested" in str(found)


def test_columns_may_lie_beside_arrays_and_within_cubes():
    table = rows_of()
    x, z, y = (table[name].to_numpy() for name in "azy")
    model = dm.GaussianMixture(2).fit(x, covariates=z)
    expected = dm.profile(model, x, y, covariates=z).numeric.to_numpy()
    for columns in (
        table["y"],
        table[["y"]],
        {"y": list(y)},
        y[:, None],
        dd.from_pandas(table[["y"]], 2),
    ):
        np.testing.assert_allclose(dm.profile(model, x, columns, covariates=z).numeric, expected)
    lazy = dd.from_pandas(table[["a"]], 2).to_dask_array(lengths=True)
    both = dm.profile(dm.GaussianMixture(2).fit(lazy), lazy, np.column_stack([y, z]))
    assert list(both.tests.index) == ["column0", "column1"]
    matrix = np.column_stack([x, z, y])
    model = dm.GaussianMixture(2).fit(matrix, features=[0], covariates=["x1"])
    np.testing.assert_allclose(dm.profile(model, matrix, "x2").numeric, expected)
    cube = xr.Dataset(
        {name: (("i", "j"), table[name].to_numpy().reshape(20, 20)) for name in "azy"}
    )
    model = dm.GaussianMixture(2).fit(cube, features=["a"], feature_dims=[], covariates=["z"])
    for columns in ("y", cube["y"].T, cube["y"].to_numpy()):
        np.testing.assert_allclose(dm.profile(model, cube, columns).numeric, expected)


def test_covariates_given_as_values_are_read_beside_other_columns():
    table = rows_of()
    x, levels = table["amount"].to_numpy(), list(table["s"])
    model = dm.GaussianMixture(2).fit(x, covariates=levels)
    shares, found = (
        model.predict_proba(x, covariates=levels),
        dm.profile(model, x, table["y"], covariates=levels),
    )
    np.testing.assert_allclose(found.numeric["mean"], table["y"] @ shares / shares.sum(axis=0))
    with pytest.raises(dm.DataError, match="pass them with covariates="):
        dm.profile(model, x, table["y"])


@pytest.mark.parametrize(
    "judge", [dm.goodness_of_fit, dm.stability, dm.profile, dm.report, dm.plot.qq, dm.plot.pca]
)
def test_what_is_not_a_model_is_refused_with_advice(judge):
    with pytest.raises(TypeError, match="the model comes first"):
        judge(rows_of(), dm.GaussianMixture())
    with pytest.raises(dm.DataError, match="not a daskmix model file"):
        judge(__file__, dm.GaussianMixture())


def test_what_cannot_be_profiled_is_named():
    model, table = fitted("gaussian")[0], rows_of(rows=2100)
    table = table.assign(
        key=table.index.astype(str), empty=np.nan, bad=table["u"].mask(table.index == 5, np.inf)
    )
    for columns, message in {
        "a": "was fitted",
        "ammount": "'amount'",
        "key": "levels",
        "bad": "row 5",
    }.items():
        with pytest.raises(dm.DataError, match=message):
            dm.profile(model, table, columns)
    notes = " ".join(dm.profile(model, table.drop(columns="bad")).notes)
    assert "'key' has more than 2,000 levels" in notes and "'empty' has no values" in notes
