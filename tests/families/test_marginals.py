import numpy as np
import pytest
from scipy import integrate, stats

import daskmix as dm
from daskmix.model.tables import component_table, pair_table
from tests.diagnostics.cases import CASES, fitted, rows_of

LAWS = {
    "gaussian": lambda m: stats.norm(m.means_[:, :1], m.covariances_[:, 0, :1] ** 0.5),
    "student": lambda m: stats.t(4, m.means_, m.scales_[:, 0] ** 0.5),
    "factor": lambda m: stats.norm(
        m.means_[:, :1], (m.noise_variances_[:, :1] + m.loadings_[:, 0] ** 2) ** 0.5
    ),
    "poisson": lambda m: stats.poisson(m.rates_),
    "exponential": lambda m: stats.expon(0, 1 / m.rates_),
    "gamma": lambda m: stats.gamma(m.shapes_, 0, 1 / m.rates_),
}


@pytest.mark.parametrize("name", LAWS)
def test_marginals_agree_with_scipy(name):
    model, x = fitted(name)[0], np.array([-2, 0, 0.5, 1, 3, 7.25, 20])
    own, law = model.fitted_.model.components.marginal_distribution(0), LAWS[name](model)
    assert own.discrete == (name == "poisson")
    np.testing.assert_allclose(own.cdf(x), law.cdf(x), atol=1e-12)
    np.testing.assert_allclose(own.pdf(x), law.pmf(x) if own.discrete else law.pdf(x), atol=1e-12)


def test_mixed_columns_find_their_own_families():
    model = fitted("mixed")[0]
    laws = [model.fitted_.model.components.marginal_distribution(j) for j in range(6)]
    assert [law and law.discrete for law in laws] == [False, True, True, True, None, None]
    shares = model.params_["t_probabilities"].to_numpy()
    np.testing.assert_allclose(
        laws[3].pdf([-1, 0, 0.5, 2, 3]), shares[:, [0, 0, 0, 2, 2]] * [0, 1, 0, 1, 0]
    )
    np.testing.assert_allclose(laws[3].cdf([0, 1.5, 9]), shares.cumsum(axis=1))


def test_noise_is_uniform_on_the_range():
    x = rows_of()["heavy"]
    law = dm.GaussianMixture(2, noise=True).fit(x).fitted_.model.components.marginal_distribution(0)
    np.testing.assert_allclose(law.cdf(np.linspace(x.min(), x.max(), 3))[2], [0, 0.5, 1], atol=1e-9)
    assert law.pdf([0, x.max() + 1])[2] == pytest.approx([1 / np.ptp(x), 0])


def test_overlap_in_one_feature_is_the_area_under_both_densities():
    model = fitted("gamma")[0]
    law, (pair,) = LAWS["gamma"](model), pair_table(model.fitted_, ["low", "high"]).itertuples()
    x = np.linspace(0, 80, 20001)
    assert pair.overlap == pytest.approx(integrate.trapezoid(law.pdf(x).min(axis=0), x), rel=1e-3)
    weighted = model.weights_[:, None] * law.pdf(x)
    assert pair.confusion == pytest.approx(integrate.trapezoid(weighted.min(axis=0), x), rel=1e-3)
    assert (pair.first, pair.second, pair.feature) == ("low", "high", "amount")
    assert pair.gap == pytest.approx(np.diff(law.mean().ravel()).item())
    assert pair.variance_ratio == pytest.approx(law.var()[1, 0] / law.var()[0, 0])


def test_overlap_of_equal_ellipses_follows_from_their_distance():
    model = dm.GaussianMixture(2, covariance_type="tied").fit(rows_of()[["a", "b", "c"]])
    gap = model.means_[1] - model.means_[0]
    expected = 2 * stats.norm.cdf(-np.sqrt(gap @ model.precisions_ @ gap) / 2)
    assert pair_table(model.fitted_, [0, 1])["overlap"][0] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("name", CASES)
def test_every_family_has_tables_and_pairs_in_its_summary(name):
    model = fitted(name)[0]
    table = component_table(model.fitted_, [0, 1])
    assert table["rows"].sum() == pytest.approx(400)
    np.testing.assert_allclose(table["share"], model.weights_)
    (overlap,) = pair_table(model.fitted_, [0, 1])["overlap"]
    assert 0 < overlap < 1 and f"{overlap:.3f}" in model.summary().partition("Pairs")[2]


def test_a_large_summary_stays_readable():
    x = np.random.default_rng(0).normal(size=(900, 25))
    model = dm.GaussianMixture(30, covariance_type="spherical", init_params="k-means++", max_iter=0)
    lines = model.fit(x).summary().splitlines()
    assert len(lines) < 170 and max(map(len, lines[3:-1])) <= 120
    assert "The 10 of 435 pairs that overlap most" in lines
