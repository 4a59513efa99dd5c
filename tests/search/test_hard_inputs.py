"""Default settings give the right answer on the kinds of input that break mixture fits."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import daskmix as dm
from tests.samples import accuracy, blobs, three_blobs

seeds = pytest.mark.parametrize("seed", range(3))
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error:the fit did not converge")


def spreads(model):
    return np.sqrt(np.einsum("kii->ki", model.params_.covariances))


@pytest.mark.parametrize("covariance_type", ["full", "diag", "spherical", "tied"])
@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("unit", [1, 1e9, 1e-15])
def test_brief_bursts_months_apart(covariance_type, columns, unit):
    means = np.repeat([[1.60e9], [1.61e9], [1.64e9]], columns, axis=1)
    x, labels = blobs([900, 500, 300], means, 3.0)
    model = dm.GaussianMixture(3, covariance_type=covariance_type).fit(x * unit)
    assert (model.predict(x * unit) == labels).all() and not model.degenerate_.any()
    assert_allclose(spreads(model), 3 * unit, rtol=0.12)


@seeds
@pytest.mark.parametrize(("bands", "columns"), [(2, 2), (3, 2), (2, 6)])
def test_thin_parallel_bands(bands, columns, seed):
    means, widths = np.zeros((bands, columns)), [0.15] + [12] * (columns - 1)
    means[:, 0] = 1.5 * np.arange(bands)
    x, labels = blobs([1000] * bands, means, widths, seed)
    x = x @ np.linalg.qr(np.random.default_rng(seed).normal(size=(columns, columns)))[0]
    assert accuracy(dm.GaussianMixture(bands).fit_predict(x), labels) > 0.99


@seeds
def test_heavy_overlap(seed):
    x, _ = blobs([15_000, 5000], [0, 2.3], seed=seed)
    assert dm.GaussianMixture(2).fit(x).weights_[1] == pytest.approx(0.25, abs=0.06)


@seeds
@pytest.mark.parametrize(("columns", "size"), [(2, 80), (3, 40), (8, 60)])
def test_a_tight_clump_inside_a_broad_field(columns, size, seed):
    x, labels = blobs([6000, size], [[0] * columns, [1.5] * columns], [[3], [0.1]], seed)
    model = dm.GaussianMixture(2).fit(x)
    found = model.predict(x) == model.weights_.argmin()
    assert 2 * (found & (labels == 1)).sum() / (found.sum() + size) > 0.8


@seeds
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_total_and_a_constant_change_nothing(dtype, seed):
    x, _ = blobs([1500, 1000], [[4e6, 1e6], [5e6, 2e6]], [[3e5], [6e5]], seed)
    padded = np.column_stack([np.full(len(x), 0.1), x, x.sum(axis=1)]).astype(dtype)
    plain, model = dm.GaussianMixture(2).fit(x), dm.GaussianMixture(2).fit(padded)
    assert model.converged_ and not model.degenerate_.any()
    assert_allclose(model.predict_proba(padded), plain.predict_proba(x), atol=0.01)


def test_sorted_rows_are_numbered_alike_for_any_seed_and_chunks():
    x, labels = blobs([3000, 1200, 600, 100], [[0, 0], [3, 9], [8, 0], [13, 11]])
    x, labels = x[labels.argsort()], np.sort(labels)
    for seed, chunks in enumerate([300, 1111, 5000]):
        model = dm.GaussianMixture(4, random_state=seed).fit(da.from_array(x, (chunks, 1)))
        assert (model.predict(x) == labels).mean() > 0.99


@pytest.mark.parametrize("sentinel", [-999, 1e9, 9.96921e36])
@pytest.mark.parametrize(("rows", "copies"), [(800, 1), (800, 5), (200_000, 1)])
def test_a_sentinel_keeps_a_flagged_component(sentinel, rows, copies):
    x, labels = blobs([rows, rows, copies], [[0, 0], [7, 5], [sentinel] * 2], [[1], [1], [0]])
    model = dm.GaussianMixture(3).fit(x)
    assert accuracy(model.predict(x), labels) > 0.99
    assert model.weights_[model.degenerate_] * len(x) == pytest.approx([copies])
    assert_allclose(spreads(model)[~model.degenerate_], 1, rtol=0.1)
    assert "degenerate" in model.summary()


@pytest.mark.parametrize("decimals", [0, 2, 12])
def test_many_exact_zeros_keep_a_flagged_component(decimals):
    x, _ = blobs([900, 2100], [0, 30], [[0], [12]])
    model = dm.GaussianMixture(2).fit(x.round(decimals))
    assert model.degenerate_.tolist() == [True, False]
    assert_allclose(model.weights_, [0.3, 0.7], atol=0.01)


@seeds
@pytest.mark.parametrize("components", [2, 3, 4])
def test_rounding_wins_no_component(components, seed):
    x, _ = blobs([1500, 1500], [10, 16], 1.1, seed)
    assert spreads(dm.GaussianMixture(components).fit(x.round())).min() >= 0.499


@seeds
def test_a_chance_handful_wins_no_component(seed):
    x, _ = blobs([60, 60], [[0, 0, 0], [5, 0, 0]], seed=seed)
    model = dm.GaussianMixture(3).fit(x)
    assert not model.degenerate_.any()


@given(
    st.sampled_from(["full", "diag", "tied"]),
    st.lists(st.integers(-9, 9), min_size=3, max_size=3),
    st.floats(-1e4, 1e4),
)
def test_changing_units_changes_the_fit_only_by_that_change(covariance_type, powers, shift):
    x, scale = three_blobs(300, apart=3)[0], 10.0 ** np.array(powers)
    plain, moved = (
        dm.GaussianMixture(3, covariance_type=covariance_type, tol=1e-8).fit(data)
        for data in (x, (x + shift) * scale)
    )
    assert_allclose(moved.means_ / scale - shift, plain.means_, atol=1e-4)
    assert_allclose(
        moved.params_.covariances / np.outer(scale, scale), plain.params_.covariances, atol=1e-4
    )


@pytest.mark.filterwarnings("ignore:the model has too many")
@given(
    st.lists(
        st.lists(st.sampled_from([0, 1, 1e-8, 1e12]), min_size=2, max_size=2),
        min_size=4,
        max_size=30,
    ),
    st.sampled_from(["full", "diag", "spherical", "tied"]),
    st.sampled_from(["auto", 0]),
    st.sampled_from(["auto", "em"]),
)
def test_collapsing_and_empty_components_never_give_nan(
    rows, covariance_type, reg_covar, algorithm
):
    settings = {"covariance_type": covariance_type, "reg_covar": reg_covar, "algorithm": algorithm}
    model = dm.GaussianMixture(4, tol=0, max_iter=30, **settings).fit(rows)
    assert np.isfinite(model.log_likelihood_) and np.isfinite(model.covariances_).all()
    assert_allclose(model.predict_proba(rows).sum(axis=1), 1)


def test_too_many_parameters_are_reported():
    with pytest.warns(UserWarning, match=r"too many parameters \(461\) for its 50 rows"):
        model = dm.GaussianMixture(2).fit(np.random.default_rng(0).normal(size=(50, 20)))
    assert "too many parameters" in model.summary()


@seeds
@pytest.mark.parametrize("rows", [1000, 60_000])
def test_two_sentinels_each_keep_a_component(rows, seed):
    means = [[0, 0], [6, 6], [999_999] * 2, [-9999] * 2]
    x, _ = blobs([rows, rows, 1, 1], means, [[1], [1], [0], [0]], seed)
    assert_allclose(dm.GaussianMixture(4).fit(x).weights_[[0, 3]] * len(x), 1)


@seeds
@pytest.mark.parametrize(("columns", "size", "width"), [(3, 200, 0.15), (1, 1000, 0.05)])
def test_a_clump_too_small_for_the_search_sample(columns, size, width, seed):
    x, _ = blobs([100_000, size], [[0] * columns, [1.5] * columns], [[3], [width]], seed)
    assert dm.GaussianMixture(2).fit(x).weights_.min() * len(x) == pytest.approx(size, rel=0.25)


@pytest.mark.parametrize("values", [[0, 1], [0, 10, 100]])
def test_a_few_repeated_values_are_point_masses(values):
    x = np.random.default_rng(0).choice(values, 2000)
    assert_allclose(dm.GaussianMixture(len(values)).fit(x).means_.ravel(), values, atol=1e-9)


@seeds
def test_a_rare_flag_does_not_take_over(seed):
    x, labels = blobs([1000, 1000], [0, 6], seed=seed)
    x = np.column_stack([x, np.random.default_rng(seed + 9).random(2000) < 0.02])
    assert accuracy(dm.GaussianMixture(2).fit_predict(x), labels) > 0.99


def test_values_off_the_grid_do_not_hide_it():
    x = blobs([1500, 1500], [3, 8], seed=1)[0].round()
    x[:3, 0] += [0.5, 0.25, 0.37]
    assert np.argmin([dm.GaussianMixture(k).fit(x).bic(x) for k in range(1, 5)]) == 1


def test_a_few_heavy_rows_get_their_component():
    x, labels = blobs([600_000, 400_000, 20], [[0, 0], [6, 0], [3, 3]], [[1], [1], [0.3]], 2)
    model = dm.GaussianMixture(3).fit(x, sample_weight=np.where(labels == 2, 1e4, 1))
    assert_allclose(model.weights_, [1 / 2, 1 / 6, 1 / 3], atol=0.01)


def test_no_iterations_give_the_start():
    x = np.random.default_rng(0).standard_t(3, 20_000)
    model = dm.GaussianMixture(2, max_iter=0).fit(x)
    assert model.n_iter_ == 0 and model.log_likelihood_ == pytest.approx(model.score(x) * len(x))


@pytest.mark.parametrize("far", [1e3, 1e9, 1e20])
def test_a_gap_costs_no_digits_beside_a_far_component(far):
    x = np.random.default_rng(0).normal(size=(2000, 3))
    x[:20, 0] = far
    model = dm.GaussianMixture(2).fit(x)
    holed = x[20:30].copy()
    holed[-1, 1] = np.nan
    mean, covariance = model.means_[0, ::2], model.covariances_[0, ::2, ::2]
    marginal = multivariate_normal(mean, covariance).logpdf(holed[-1, ::2])
    expected = [*model.score_samples(x[20:29]), marginal + np.log(model.weights_[0])]
    np.testing.assert_allclose(model.score_samples(holed), expected, rtol=1e-11)


@pytest.mark.parametrize("seed", [2, 5])
def test_min_weight_keeps_a_rare_cluster_above_it(seed):
    rng, rows = np.random.default_rng(0), 200_000
    x = (
        2 * rng.normal(size=(rows, 2))
        + np.array([[0, 0], [6, 0], [0, 9]])[rng.integers(3, size=rows)]
    )
    x[:12] = 60 + rng.normal(size=(12, 2))
    model = dm.GaussianMixture(4, min_weight=2e-5, random_state=seed).fit(x)
    assert model.weights_[-1] * rows == pytest.approx(12)
