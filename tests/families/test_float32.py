"""The float32 kernels give the float64 fit to about six digits."""

import numpy as np
import pytest

import daskmix as dm


def rows(count, d, seed=0):
    rng = np.random.default_rng(seed)
    x = (
        rng.normal(size=(count, d))
        + 4 / d**0.5 * rng.normal(size=(3, d))[rng.integers(3, size=count)]
    )
    return (x + 1e7) * 10.0 ** rng.integers(-20, 20, d)


@pytest.mark.parametrize("kind", ["full", "diag", "tied"])
@pytest.mark.parametrize("options", [{}, {"noise": True}])
def test_steps_agree_with_float64_in_any_units(kind, options):
    x = rows(4000, 33)
    settings = {"covariance_type": kind, "algorithm": "em", "tol": 0, "max_iter": 5, **options}
    exact, quick = (
        dm.GaussianMixture(3, dtype=dtype, means_init=x[:3], **settings).fit(x)
        for dtype in ("float64", "float32")
    )
    assert 0 < abs(quick.log_likelihood_ - exact.log_likelihood_) < 1e-5 * len(x)
    assert np.abs((quick.means_ - exact.means_) / x.std(axis=0)).max() < 1e-4
    np.testing.assert_allclose(quick.predict_proba(x), exact.predict_proba(x), atol=1e-3)


def test_a_default_fit_converges_and_is_saved(tmp_path):
    x = rows(20_000, 8)
    exact, quick = (dm.GaussianMixture(3, dtype=dtype).fit(x) for dtype in ("float64", "float32"))
    assert quick.converged_ and quick.log_likelihood_ == pytest.approx(
        exact.log_likelihood_, abs=0.05
    )
    quick.save(tmp_path / "model.json")
    assert (dm.load(tmp_path / "model.json").score_samples(x) == quick.score_samples(x)).all()


def test_far_clusters_and_gaps_are_left_to_float64():
    x = np.random.default_rng(0).normal(size=(2000, 3))
    x[::2] += 1e6
    x[5, 1] = np.nan
    exact, quick = (dm.GaussianMixture(2, dtype=dtype).fit(x) for dtype in ("float64", "float32"))
    assert quick.log_likelihood_ == pytest.approx(exact.log_likelihood_, abs=1e-6)
