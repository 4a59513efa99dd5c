import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import DBSCAN, KMeans
from sklearn.metrics import adjusted_rand_score

import daskmix as dm
from tests.diagnostics.cases import CASES, fitted, rows_of


def blobs(rows):
    """The first feature says nothing, so refits number the components at random."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, 2)) + np.outer(rng.integers(3, size=rows), [0, 12])


def test_matched_components_move_by_their_standard_errors():
    x = blobs(600)
    model = dm.GaussianMixture(3, component_names=["p", "q", "r"]).fit(x)
    found = dm.stability(model, x, n_resamples=20)
    assert (found.components["jaccard"] > 0.99).all() and not found.notes
    means = found.parameters.xs("x1 mean", level="parameter")
    assert list(means.index) == ["p", "q", "r"]
    np.testing.assert_allclose(means["sd"], 200**-0.5, rtol=0.45)
    assert ((means["low"] < means["value"]) & (means["value"] < means["high"])).all()


def test_components_that_the_data_lack_are_called_unstable():
    x = np.random.default_rng(0).normal(size=(300, 2))
    found = dm.stability(dm.GaussianMixture(3, covariance_type="tied").fit(x), x, n_resamples=6)
    assert found.resamples["changed"].mean() > 0.1 and "unstable" in str(found)


def test_agreement_is_that_of_scikit_learns_methods():
    x = blobs(500)[:, 1:] + np.random.default_rng(1).normal(0, 2.5, (500, 1))
    model, z = dm.GaussianMixture(3).fit(x), (x - x.mean()) / x.std()
    found = dm.stability(model, x, n_resamples=2, eps=0.08, min_samples=15)
    for name, method in {
        "k-means": KMeans(3, n_init=5, random_state=0),
        "DBSCAN": DBSCAN(0.08, min_samples=15),
    }.items():
        expected = adjusted_rand_score(model.predict(x), method.fit_predict(z))
        assert found.methods["agreement"][name] == pytest.approx(expected, abs=0.02)


def test_k_means_covers_all_the_rows_for_any_chunking():
    x = blobs(20_000)
    model = dm.GaussianMixture(3).fit(x[:500])
    eager, lazy = (
        dm.stability(model, each, n_resamples=2, sample_size=200)
        for each in (x, da.from_array(x, (3000, 2)))
    )
    np.testing.assert_array_equal(eager.k_means.sum(axis=1), np.bincount(model.predict(x)))
    assert eager.dbscan.to_numpy().sum() == eager.sample_size == 200
    pd.testing.assert_frame_equal(eager.parameters, lazy.parameters)


@pytest.mark.parametrize("name", CASES)
def test_every_family_is_resampled(name):
    found = dm.stability(*fitted(name), n_resamples=2, search=False)
    assert (found.components["jaccard"] > 0.6).all() and found.parameters.notna().all(axis=None)


def test_noise_is_matched_with_noise():
    x = np.append(rows_of()["amount"], np.random.default_rng(0).uniform(-200, 200, 40))
    found = dm.stability(dm.GaussianMixture(2, noise=True).fit(x), x, n_resamples=3, search=False)
    assert found.components["jaccard"]["noise"] > 0.8 and found.methods["noise"]["mixture"] > 0.05
