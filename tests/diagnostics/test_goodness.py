import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import daskmix as dm
from daskmix.row_sampling import unweighted_sample
from tests.diagnostics.cases import CASES, fitted, rows_of


def distances(model, X, **arguments):
    return dm.goodness_of_fit(model, X, n_bootstrap=0, **arguments).table


def normal_cdf(model, j, weights):
    law = stats.norm(model.means_[:, [j]], model.covariances_[:, j, [j]] ** 0.5)
    return lambda x: weights @ law.cdf(x)


def test_distances_are_scipys_on_the_observed_values():
    model, table = fitted("gaps")
    found = distances(model, table)
    for j, name in enumerate(["a", "gappy"]):
        x = table[name].dropna()
        expected = stats.kstest(x, normal_cdf(model, j, model.weights_)).statistic
        assert found.loc[name, "distance"] == pytest.approx(expected)
        assert found.loc[name, "rows"] == pytest.approx(len(x))
    single = stats.kstest(table["a"], stats.norm(table["a"].mean(), table["a"].std(ddof=0)).cdf)
    assert found.loc["a", "single_distance"] == pytest.approx(single.statistic)


def test_a_gate_is_averaged_over_the_rows():
    model, table = fitted("gate")
    some = table[table["z"] > 0]
    weights = np.asarray(model.predict_weights(some)).mean(axis=0)
    expected = stats.kstest(some["a"], normal_cdf(model, 0, weights)).statistic
    assert distances(model, some)["distance"].item() == pytest.approx(expected)


def test_counts_are_compared_step_by_step():
    model, table = fitted("poisson")
    steps = np.arange(40)
    errors = (table["count"].to_numpy()[:, None] <= steps).mean(axis=0)
    errors -= model.weights_ @ stats.poisson.cdf(steps, model.rates_)
    assert distances(model, table)["distance"].item() == pytest.approx(np.abs(errors).max())


def test_a_response_is_judged_given_its_predictors():
    model, table = fitted("regression")
    lines = model.coefficients_ @ [np.ones(len(table)), table["u"]]
    ranks = model.weights_ @ stats.norm.cdf(
        table["y"].to_numpy(), lines, model.variances_[:, None] ** 0.5
    )
    found = distances(model, table)
    assert list(found.index) == ["y"]
    assert found["distance"].item() == pytest.approx(stats.kstest(ranks, "uniform").statistic)


def test_levels_are_judged_by_their_two_way_tables():
    model, table = fitted("categorical")
    shares = model.probabilities_.reshape(2, 4, 3)
    errors = [
        pd.crosstab(table["s"], table[other], normalize=True).to_numpy()
        - np.einsum("k,ka,kb->ab", model.weights_, shares[:, 0], shares[:, j])
        for j, other in enumerate("tvw", start=1)
    ]
    assert distances(model, table)["distance"]["s"] == pytest.approx(np.abs(errors).max())


def test_a_family_without_a_closed_form_is_drawn_from():
    class Waiting(dm.Exponential):
        pass

    known, table = fitted("exponential")
    own = dm.Mixture(Waiting(), 2).fit(table, features=["wait"])
    expected = distances(known, table)["distance"].item()
    assert distances(own, table)["distance"].item() == pytest.approx(expected, abs=0.008)


def test_many_lazy_rows_give_nearly_the_exact_distance():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300_000) + 3 * rng.integers(2, size=300_000)
    model = dm.GaussianMixture(2).fit(x[:5000])
    found = distances(model, da.from_array(x, 41_000))
    expected = stats.kstest(x, normal_cdf(model, 0, model.weights_)).statistic
    assert expected - 3e-5 < found["distance"].item() <= expected + 1e-12
    pd.testing.assert_frame_equal(found, distances(model, x))


def test_near_seeds_draw_unrelated_rows():
    rows = np.arange(50_000.0)
    model = dm.GaussianMixture(1).fit(rows)
    with model.fitted_.passes_over(rows) as (engine, source):
        first, second = (unweighted_sample(engine, source.rows, 200, seed)[0].x for seed in (0, 1))
    assert np.median(np.abs(first - second.T).min(axis=0)) > 20


def test_a_weight_equals_repeated_rows():
    model, table = fitted("mixed")
    weights = np.arange(len(table)) % 4
    repeated = distances(model, table.loc[table.index.repeat(weights)])
    pd.testing.assert_frame_equal(distances(model, table, sample_weight=weights), repeated)


def test_the_sample_draws_each_copy_of_a_weighted_row_alike():
    x, weights = np.arange(3000.0), np.tile([0.25, 1, 30], 1000)
    with dm.GaussianMixture().fit(x).fitted_.passes_over(x, None, weights) as (engine, _):
        tiles = [unweighted_sample(engine, 3000, 500, 7919 * seed)[0] for seed in range(40)]
    assert all(len(tile) == 500 and tile.weights is None for tile in tiles)
    kinds = np.bincount(np.concatenate([tile.x[0] for tile in tiles]).astype(int) % 3)
    assert stats.chisquare(kinds, weights[:3] / weights[:3].sum() * kinds.sum()).pvalue > 0.001
    repeats = np.mean([500 - len(np.unique(tile.x)) for tile in tiles])
    rng, copies = np.random.default_rng(0), np.repeat(x, (weights + 0.5).astype(int))
    expected = np.mean([500 - len(set(rng.choice(copies, 500, False))) for _ in range(40)])
    assert repeats == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("name", ["rounded", "poisson"])
def test_p_values_are_uniform_under_the_null(name):
    found = [
        dm.goodness_of_fit(
            *fitted(name, seed, 200), n_bootstrap=9, likelihood_ratio=False, random_state=seed
        )
        for seed in range(30)
    ]
    assert 0.4 < np.mean([each.p_value for each in found]) < 0.72  # 0.55, with an sd of 0.05


def test_a_wrong_family_and_a_missing_component_are_rejected():
    table = rows_of()
    one, two = (dm.GaussianMixture(k).fit(table, features=["amount"]) for k in (1, 2))
    found = dm.goodness_of_fit(one, table, n_bootstrap=19)
    assert found.p_value == found.likelihood_ratio.p_value == 0.05
    gain = 2 * (two.log_likelihood_ - one.log_likelihood_)
    assert found.likelihood_ratio.statistic == pytest.approx(gain, abs=0.1)
    assert "uniform sample of 400 rows" in str(found)


def test_the_likelihood_ratio_stops_where_the_full_bootstrap_has_reached_it_ten_times(monkeypatch):
    def ratio(_, rows, rng):
        return 0.6 if np.isin(rows.tile.x, x).all() else rng.random()

    monkeypatch.setattr("daskmix.diagnostics.goodness_of_fit.likelihood_ratio_statistic", ratio)
    monkeypatch.setattr("daskmix.fitting.training._ROWS_FOR_THREADS", 1)
    model = dm.GaussianMixture().fit(x := rows_of()["a"].to_numpy())
    with dask.config.set(num_workers=4):
        early = dm.goodness_of_fit(model, x, n_bootstrap=60)
    monkeypatch.setattr("daskmix.diagnostics.goodness_of_fit._FEWEST_TO_STOP", 61)
    full = dm.goodness_of_fit(model, x, n_bootstrap=60)
    every = full.likelihood_ratio.null_statistics
    made = np.flatnonzero(every >= 0.6)[9] + 1
    np.testing.assert_array_equal(early.likelihood_ratio.null_statistics, every[:made])
    assert early.likelihood_ratio.p_value == 10 / made and made < len(every) == 60
    pd.testing.assert_frame_equal(early.table, full.table)


@pytest.mark.parametrize("name", CASES)
def test_every_family_is_tested(name):
    found = dm.goodness_of_fit(*fitted(name), n_bootstrap=2)
    assert found.table.notna().all(axis=None) and found.table["distance"].max() < 0.06
    assert 0 <= found.likelihood_ratio.statistic < 30


@pytest.mark.parametrize("noise", [False, True])
def test_redundant_columns_and_noise_give_the_larger_model_no_head_start(noise):
    table = rows_of(rows=3000).assign(k=1.0, twice=lambda t: 2 * t["a"])
    model = dm.GaussianMixture(2, noise=noise).fit(table, features=["a", "k", "twice"])
    found = dm.goodness_of_fit(model, table, n_bootstrap=3, sample_size=500)
    assert max(found.likelihood_ratio.statistic, *found.likelihood_ratio.null_statistics) < 40
    assert np.isnan(found.table["distance"]["k"]) and "'k': constant" in str(found)


def test_fixed_parameters_leave_out_the_likelihood_ratio():
    model = dm.GaussianMixture(2, fixed=["means"], means_init=[[0], [3]]).fit(x := rows_of()["a"])
    found = dm.goodness_of_fit(model, x, n_bootstrap=3)
    assert found.likelihood_ratio is None and "fixed parameters" in str(found)


def test_a_variational_fit_is_judged_by_its_components_in_use():
    model = dm.BayesianGaussianMixture(6).fit(x := rows_of()["amount"])
    assert (
        dm.goodness_of_fit(model, x, n_bootstrap=1).likelihood_ratio.n_components == model.n_active_
    )
    assert len(dm.stability(model, x, n_resamples=2).components) == model.n_active_


def test_weights_that_sum_to_one_are_refused():
    with pytest.raises(dm.DataError, match="frequencies"):
        dm.goodness_of_fit(*fitted("gaussian"), sample_weight=np.full(400, 1 / 400))
