"""Histograms and QQ plots, against NumPy and SciPy."""

from dataclasses import dataclass

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import daskmix as dm
from tests.samples import blobs


def line(ax, label):
    (found,) = (each for each in ax.lines if each.get_label() == label)
    return found.get_data()


def bars(ax):
    return ax.patches[0].get_data()[:2]


def density(model, x, feature=0):
    spreads = np.sqrt(model.params_.covariances.values[:, feature, feature])
    return stats.norm(model.means_[:, feature], spreads).pdf(x[:, None]) @ model.weights_


@pytest.fixture(scope="module")
def pair():
    x = blobs([20_000, 10_000], [[0, 0], [5, 1]], [[1, 1], [0.5, 2]])[0]
    return dm.GaussianMixture(2).fit(x[:2000]), x


def test_the_histogram_counts_every_weighted_row_in_one_pass(pair, ax, passes):
    (model, x), rng = pair, np.random.default_rng(1)
    x, weights = np.where(rng.random(x.shape) < 0.1, np.nan, x), rng.random(len(x))
    assert dm.plot.histogram(model, x, 1, sample_weight=weights, ax=ax) is ax
    (heights, edges), seen = bars(ax), ~np.isnan(x[:, 1])
    counts = np.histogram(x[seen, 1], edges, weights=weights[seen])[0]
    np.testing.assert_allclose(heights * np.diff(edges), counts / weights[seen].sum(), atol=1e-12)
    assert len(passes) == 1 and "missing" in ax.get_title("right")


def test_the_curves_are_the_density_its_components_and_a_kernel_estimate(pair, ax):
    model, x = pair
    dm.plot.histogram(model, x, ax=ax)
    places, fitted = line(ax, "fitted")
    np.testing.assert_allclose(fitted, density(model, places), atol=1e-4)
    np.testing.assert_allclose(sum(each.get_ydata() for each in ax.lines[2:]), fitted)
    truth = stats.norm([0, 5], [1, 0.5]).pdf(places[:, None]) @ [2 / 3, 1 / 3]
    np.testing.assert_allclose(line(ax, "kernel estimate")[1], truth, atol=0.02)


def test_chunking_changes_no_picture(pair):
    model, x = pair
    axes = Figure().subplots(2, 2)
    for (left, right), rows in zip(axes, [x, da.from_array(x, (1234, 2))], strict=True):
        dm.plot.histogram(model, rows, ax=left)
        dm.plot.qq(model, rows, ax=right)
    np.testing.assert_array_equal(bars(axes[0, 0])[0], bars(axes[1, 0])[0])
    np.testing.assert_array_equal(line(axes[0, 1], "quantiles"), line(axes[1, 1], "quantiles"))


def test_far_outliers_cost_a_pass_but_no_detail(pair, ax, passes):
    model, x = pair[0], np.vstack([pair[1], [[1e12, 0], [-1e9, 0]]])
    heights, edges = bars(dm.plot.histogram(model, x, ax=ax))
    assert -8 < edges[0] < -3 and 6 < edges[-1] < 10 and len(heights) > 40
    np.testing.assert_allclose(heights * np.diff(edges) * len(x), np.histogram(x[:, 0], edges)[0])
    assert len(passes) == 2 and "beyond the axes" in ax.get_title("right")


def test_a_given_range_and_number_of_bins_are_kept(pair, ax):
    heights, edges = bars(dm.plot.histogram(*pair, bins=10, range=(4.9, 5.1), ax=ax))
    assert ax.get_xlim() == (4.9, 5.1) and len(heights) == 10
    counts = np.histogram(pair[1][:, 0], edges)[0]
    np.testing.assert_allclose(heights * np.diff(edges) * len(pair[1]), counts)


def test_rounded_values_get_bins_of_whole_steps(pair, ax):
    edges = bars(dm.plot.histogram(pair[0], pair[1].round(1), ax=ax))[1]
    np.testing.assert_allclose(edges * 10 % 1, 0.5, atol=1e-6)


def test_a_few_usable_rows_among_many_are_all_drawn(pair, ax):
    x = np.full_like(pair[1], np.nan)
    x[::1000] = pair[1][::1000]
    dm.plot.qq(pair[0], x, n_samples=50, ax=ax)
    np.testing.assert_array_equal(line(ax, "quantiles")[1], np.sort(x[::1000, 0]))


def test_standardised_features_are_drawn_in_their_own_units(pair, ax):
    x = 1e6 + 50 * pair[1][:2000]
    model = dm.GaussianMixture(2, preparation=dm.Preparation(standardize=True)).fit(x)
    places, fitted = line(dm.plot.histogram(model, x, ax=ax), "fitted")
    np.testing.assert_allclose(50 * fitted, density(pair[0], (places - 1e6) / 50), atol=1e-3)


def test_counts_get_their_probabilities(ax):
    x = np.random.default_rng(0).poisson([1, 9], (400, 2)).ravel()
    model = dm.Mixture("poisson", 2).fit(x)
    places, fitted = line(dm.plot.histogram(model, x, ax=ax), "fitted")
    expected = stats.poisson(model.rates_[:, 0]).pmf(places[:, None]) @ model.weights_
    np.testing.assert_allclose(fitted, expected, atol=1e-12)
    np.testing.assert_allclose(bars(ax)[0], np.bincount(x) / len(x))


def test_a_gate_s_weights_are_those_of_the_rows_that_are_drawn(ax):
    x, labels = blobs([500, 500], [0, 6])
    table = pd.DataFrame({"x": x[:, 0], "z": np.random.default_rng(1).normal(2.0 * labels)})
    model, high = dm.GaussianMixture(2).fit(table, covariates="z"), table[table.z > 1]
    places, fitted = line(dm.plot.histogram(model, high, ax=ax), "fitted")
    laws = stats.norm(model.means_[:, 0], np.sqrt(model.covariances_[:, 0, 0]))
    expected = laws.pdf(places[:, None]) @ model.predict_weights(high).mean().to_numpy()
    np.testing.assert_allclose(fitted, expected, atol=1e-4)


def test_a_response_s_density_is_averaged_over_the_predictors(ax):
    rng = np.random.default_rng(0)
    x = rng.exponential(size=300)
    table = pd.DataFrame({"x": x, "y": rng.normal(np.where(rng.random(300) < 0.5, 3, -2) * x, 0.5)})
    model = dm.Mixture(dm.Regression(["x"]), 2).fit(table)
    places, fitted = line(dm.plot.histogram(model, table, ax=ax), "fitted")
    means = model.coefficients_ @ [np.ones(300), x]
    laws = stats.norm(means[..., None], np.sqrt(model.variances_)[:, None, None])
    np.testing.assert_allclose(fitted, model.weights_ @ laws.pdf(places).mean(axis=1), atol=1e-3)


@dataclass(frozen=True)
class OwnExponential(dm.Exponential):
    pass


@dataclass(frozen=True)
class OwnPoisson(dm.Poisson):
    pass


@pytest.mark.parametrize("own", [OwnExponential, OwnPoisson])
def test_a_family_of_the_user_s_own_is_drawn_from_its_draws(own):
    x = np.random.default_rng(0).poisson([3, 20], (300, 2)).ravel() + 1
    found = []
    for family in (own, own.__base__):
        ax = dm.plot.qq(dm.Mixture(family(), 1).fit(x), x, ax=Figure().subplots())
        found.append(line(ax, "quantiles")[0][20:150])
    np.testing.assert_allclose(*found, atol=1)


def test_the_qq_plot_pairs_order_statistics_with_the_mixture_s_quantiles(pair, ax):
    model, x = pair[0], pair[1][:300]
    expected, observed = line(dm.plot.qq(model, x, ax=ax), "quantiles")
    laws = stats.norm(model.means_[:, 0], np.sqrt(model.covariances_[:, 0, 0]))
    levels = laws.cdf(expected[:, None]) @ model.weights_
    np.testing.assert_allclose(levels, (np.arange(300) + 0.5) / 300, atol=1e-5)
    np.testing.assert_array_equal(observed, np.sort(x[:, 0]))


def test_a_weight_of_two_is_a_repeated_row(pair):
    model, x, axes = pair[0], pair[1][:100], Figure().subplots(2)
    dm.plot.qq(model, x, sample_weight=np.full(100, 2), ax=axes[0])
    dm.plot.qq(model, x.repeat(2, axis=0), ax=axes[1])
    np.testing.assert_allclose(line(axes[0], "quantiles"), line(axes[1], "quantiles"))
