import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats

import daskmix as dm
from daskmix.bayes import gibbs, mcmc_diagnostics
from daskmix.engine.passes import SourceEngine
from daskmix.kernels.random import draw_assignments
from tests.samples import blobs

pytestmark = pytest.mark.filterwarnings("ignore:the chains have not mixed")
X = blobs([150, 250], [[0, 0], [2.5, 1]])[0]
SHORT = {"draws": 20, "chains": 2, "warmup": 5}


def assert_drawn_from(draws, distribution):
    assert stats.kstest(np.ravel(draws), distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_one_gaussian_has_its_closed_form(kind):
    x, prior = X[:8], dm.ConjugatePrior(shrinkage=2, mean=1.0, dof=4, scale=3.0)
    model = dm.GaussianMixture(covariance_type=kind).fit(x)
    found = dm.sample_posterior(model, x, prior=prior, draws=300, chains=2, warmup=0).posterior
    scatters, dof = 8 * x.var(axis=0) + 1.6 * (x.mean(axis=0) - 1) ** 2, 4 + 8 - (kind != "diag")
    if kind == "spherical":
        scatters, dof = np.full(2, scatters.sum()), 4 + 16
    for j, scatter in enumerate(3 + scatters):
        centre = (2 + x[:, j].sum()) / 10
        assert_drawn_from(found.means[..., j], stats.t(dof, centre, np.sqrt(scatter / dof / 10)))
        assert_drawn_from(found.covariances[..., j, j], stats.invgamma(dof / 2, scale=scatter / 2))


@pytest.mark.parametrize(("family", "shape", "rate"), [("poisson", 13, 7), ("exponential", 6, 14)])
def test_one_rate_has_its_closed_form(family, shape, rate):
    x = np.array([1, 0, 4, 6.0])
    found = dm.sample_posterior(dm.Mixture(family), x, prior=(2, 3), draws=300, chains=2, warmup=0)
    assert_drawn_from(found.posterior.rates, stats.gamma(shape, scale=1 / rate))


def test_gaps_are_drawn_as_the_observed_cells_imply():
    """With the second feature missing at random, its slope is that of the complete rows."""
    x = X[:30] @ [[1, 1], [0, 0.5]]
    x[x[:, 0] > np.median(x[:, 0]), 1] = np.nan
    prior = dm.ConjugatePrior(shrinkage=1e-6, mean=0.0, dof=3, scale=1e-6)
    found = dm.sample_posterior(dm.GaussianMixture(), x, prior=prior, draws=600, chains=1).posterior
    seen = stats.linregress(*x[~np.isnan(x[:, 1])].T)
    slopes = found.covariances[..., 0, 1] / found.covariances[..., 0, 0]
    assert slopes.mean() == pytest.approx(seen.slope, abs=0.3 * seen.stderr)
    assert slopes.std() == pytest.approx(seen.stderr * np.sqrt(13 / 16), rel=0.2)


@pytest.mark.parametrize("counted", [False, True])
def test_a_poisson_mixture_agrees_with_integration_on_a_grid(counted):
    rng = np.random.default_rng(0)
    x = rng.poisson(np.where(rng.random(1500) < 0.4, 2, 5))
    values, counts = np.unique(x, return_counts=True)
    grid = np.meshgrid(*(np.linspace(*ends, 40) for ends in [(0.1, 0.7), (1, 3), (4, 6.2)]))
    share, low, high = (each[..., None] for each in grid)
    mass = share * stats.poisson.pmf(values, low) + (1 - share) * stats.poisson.pmf(values, high)
    density = special.softmax(np.log(mass) @ counts - 0.2 * (grid[1] + grid[2]))
    rows, weights = (values, counts) if counted else (x, None)
    options = {"prior": (1, 0.2), "draws": 500, "chains": 2, "warmup": 20}
    result = dm.sample_posterior(dm.Mixture("poisson", 2), rows, sample_weight=weights, **options)
    table = result.summary().loc[["weights[0]", "rates[0, x0]", "rates[1, x0]"]]
    for axis, (_, line) in zip(grid, table.iterrows(), strict=True):
        mean = (density * axis).sum()
        spread = np.sqrt((density * (axis - mean) ** 2).sum())
        assert line["mean"] == pytest.approx(mean, abs=0.2 * spread)
        assert line["sd"] == pytest.approx(spread, rel=0.12)
    assert result.converged and result.sample_stats.jumped.mean() > 0.5


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_the_prior_that_judges_jumps_is_the_one_that_is_drawn_from(kind):
    """The score of a density has mean zero under its own draws."""
    term = dm.GaussianMixture(2, covariance_type=kind).fit(X).fitted_.components
    normals = term.conjugate(np.ones(2), dm.ConjugatePrior(2, 0.0, 6, 5.0), ())
    empty = term.family.moments(X.T.copy(), np.zeros((2, len(X))), term.means)
    vectors = normals.draw(empty, np.random.default_rng(0), 300)
    for step in (1e-5 * np.ones(vectors.shape[1]), 1e-5 * np.eye(vectors.shape[1])[-1]):
        ends = ([normals.log_prior(normals.term(v + s)) for v in vectors] for s in (step, -step))
        scores = np.subtract(*ends) / 2e-5
        assert abs(scores.mean()) < 3.5 * stats.sem(scores)


@pytest.mark.parametrize("weighted", [False, True])
def test_draws_do_not_depend_on_how_the_rows_are_cut(weighted, monkeypatch):
    def in_three(rows, *_):
        return [slice(0, 7), slice(7, 250), slice(250, rows)]

    rng = np.random.default_rng(0)
    x = X if weighted else np.where(rng.random(X.shape) < 0.2, np.nan, X)
    roles = {"sample_weight": rng.integers(0, 4, len(X)) if weighted else None}
    model = dm.GaussianMixture(2).fit(x, **roles)
    whole = dm.sample_posterior(model, x, **roles, **SHORT)
    monkeypatch.setattr("daskmix.engine.tiling.spans", in_three)
    cut = dm.sample_posterior(model, da.from_array(x, (137, 2)), **roles, **SHORT)
    xr.testing.assert_allclose(whole.posterior, cut.posterior, rtol=1e-8)
    assert whole.n_passes == 2 + 25


def test_default_priors_follow_the_units():
    scales, shift = np.array([1e-4, 1e6]), np.array([5, 0])
    plain, moved = (
        dm.sample_posterior(dm.GaussianMixture(2, tol=1e-10), x, **SHORT).posterior
        for x in (X, X * scales + shift)
    )
    assert_allclose((moved.means - shift) / scales, plain.means, atol=0.05)


def test_default_priors_leave_narrow_far_clusters_narrow():
    x, _ = blobs([300, 300], [[1.7e9], [1.8e9]], [[2], [500]])
    found = dm.sample_posterior(dm.GaussianMixture(2), x, **SHORT).posterior
    assert_allclose(np.sqrt(found.covariances.mean(["chain", "draw"])).squeeze(), [2, 500], 0.1)


def test_label_switching_is_undone():
    x, _ = blobs([6, 6], [[0], [4]])
    prior = dm.ConjugatePrior(shrinkage=0.5, dof=3, scale=3.0)
    result = dm.sample_posterior(dm.GaussianMixture(2), x, prior=prior, chains=1, warmup=0)
    means = result.posterior.means.squeeze()
    assert result.sample_stats.relabelled.mean() > 0.1
    assert (means[..., 0] < means[..., 1]).mean() > 0.9


@pytest.mark.parametrize("weight", [1, 7, 10**7])
def test_a_weighted_row_is_dealt_as_a_multinomial(weight):
    rng, shares = np.random.default_rng(0), np.array([0.2, 0, 0.5, 0.3])
    counts = np.tile(weight * shares[:, None], 4000)
    draw_assignments(counts, np.full(4000, float(weight)), lambda _: rng.random(4000))
    assert (counts.sum(axis=0) == weight).all() and not counts[1].any()
    for own, share in zip(counts[[0, 2, 3]], shares[[0, 2, 3]], strict=True):
        binomial = stats.binom(weight, share)
        assert_drawn_from(binomial.cdf(own) - rng.random(4000) * binomial.pmf(own), stats.uniform)


def test_a_run_resumes_to_the_same_draws(tmp_path, monkeypatch):
    model, answer = dm.GaussianMixture(2).fit(X), SourceEngine.answer

    def failing(engine, queries):
        if engine.passes == 12:
            raise KeyboardInterrupt
        return answer(engine, queries)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SourceEngine, "answer", failing)
        dm.sample_posterior(model, X, checkpoint=tmp_path, **SHORT)
    resumed = dm.sample_posterior(model, X, checkpoint=tmp_path, **SHORT)
    assert resumed.resumed_from_pass == 12 and not any(tmp_path.iterdir())
    xr.testing.assert_identical(resumed.posterior, dm.sample_posterior(model, X, **SHORT).posterior)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_opens_the_result_and_agrees_on_mixing(tmp_path):
    import arviz

    model = dm.GaussianMixture(2, component_names=["low", "high"])
    result = dm.sample_posterior(model, pd.DataFrame(X, columns=["a", "b"]), draws=100, warmup=5)
    result.save(tmp_path / "draws.nc")
    for opened in (result.to_arviz(), arviz.from_netcdf(tmp_path / "draws.nc")):
        theirs = arviz.summary(opened, round_to="none").loc[result.summary().index]
        assert_allclose(result.summary()[["mean", "r_hat"]], theirs[["mean", "r_hat"]], rtol=1e-6)
    draws = np.random.default_rng(0).normal(size=(1, 4, 1005))
    draws = sum(draws[..., lag : 1000 + lag] for lag in range(5))
    assert_allclose(mcmc_diagnostics.bulk_size(draws), arviz.ess(draws[0]), rtol=0.03)
    tails = arviz.ess(draws[0], method="tail", prob=(0.05, 0.95))
    assert_allclose(mcmc_diagnostics.tail_size(draws), tails, rtol=0.03)


def test_plain_gibbs_warns_where_it_is_too_slow(monkeypatch):
    monkeypatch.setattr(gibbs, "MOST_JUMPING_PARAMETERS", 0)
    with pytest.warns(UserWarning, match="have not mixed"):
        assert not dm.sample_posterior(dm.GaussianMixture(2), X, **SHORT).converged


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (dm.Mixture("student_t"), "StudentT"),
        (dm.Mixture("gamma"), "Gamma"),
        (dm.Mixture({"a": "poisson", "b": "gaussian"}), "Mixed"),
        (dm.GaussianMixture(covariance_type="VEV"), "VEV"),
        (dm.GaussianMixture(noise=True), "noise"),
        (dm.GaussianMixture(fixed=["means"]), "fixed"),
        (dm.GaussianMixture(min_eigenvalue=1), "min_eigenvalue"),
        (dm.GaussianMixture(2).fit(X[:, 0], covariates=X[:, 1]), "covariates"),
        (dm.GaussianMixture().fit(X * [1, 0]), "'x1' is constant"),
    ],
)
def test_other_models_are_refused_before_reading(model, named):
    with pytest.raises(ValueError, match=named):
        dm.sample_posterior(model, "no such file.zarr")


def test_a_column_of_known_labels_is_refused_after_loading(tmp_path):
    table = pd.DataFrame({"x": X[:, 0], "tier": np.where(X[:, 0] > 4, 1, -1)})
    dm.GaussianMixture(2).fit(table, known_labels="tier").save(tmp_path / "model.json")
    with pytest.raises(ValueError, match="known_labels"):
        dm.sample_posterior(dm.load(tmp_path / "model.json"), table)


def test_a_streamed_model_without_labels_is_sampled():
    result = dm.sample_posterior(dm.GaussianMixture(2).partial_fit(X), X, **SHORT)
    assert_allclose(result.posterior.means.mean(["chain", "draw"]), [[0, 0], [2.5, 1]], atol=0.4)


def test_weights_that_are_not_whole_rows_are_refused():
    model = dm.GaussianMixture().fit(X)
    with pytest.raises(dm.DataError, match="whole numbers"):
        dm.sample_posterior(model, X, sample_weight=np.full(len(X), 1.5))
    with pytest.raises(dm.DataError, match="missing values"):
        dm.sample_posterior(model, np.where(X > 4, np.nan, X), sample_weight=np.full(len(X), 2))
