import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import daskmix as dm
from tests.samples import accuracy, blobs, three_blobs


def wide(rows=1500):
    """Three clusters on three hidden axes, seen through twelve columns in different units."""
    (x, labels), rng = three_blobs(rows, apart=7), np.random.default_rng(1)
    x = x @ rng.normal(size=(3, 12)) + 0.1 * rng.normal(size=(rows, 12))
    return x * rng.uniform(1, 50, 12) + 1e6, labels


@pytest.mark.parametrize("rows", [1500, 250_000])
@pytest.mark.parametrize("kept", [3, 0.99])
def test_matches_a_scikit_learn_pipeline_on_all_rows(rows, kept, tmp_path):
    x, _ = wide(rows)
    steps = make_pipeline(StandardScaler(), PCA(kept, svd_solver="full")).fit(x)
    plain = dm.GaussianMixture(3, covariance_type="spherical", tol=1e-7).fit(steps.transform(x))
    preparation = dm.Preparation(standardize=True, principal_components=kept)
    model = dm.GaussianMixture(3, covariance_type="spherical", tol=1e-7, preparation=preparation)
    model.fit(da.from_array(x, (40_000, 12))).save(tmp_path / "m.json")
    assert_allclose(model.means_, plain.means_, atol=1e-5)
    assert_allclose(model.preparation_.restore(model.means_), steps.inverse_transform(plain.means_))
    assert "3 principal components of the standardised columns" in model.summary()
    loaded = dm.load(tmp_path / "m.json")
    assert loaded.preparation == preparation and list(loaded.params_.feature) == [
        "pc1",
        "pc2",
        "pc3",
    ]
    assert_array_equal(loaded.predict_proba(x[:500]), model.predict_proba(x[:500]))
    assert_allclose(loaded.sample(20_000)[0].std(axis=0), x.std(axis=0), rtol=0.1)


@pytest.mark.parametrize(
    "preparation", [dm.Preparation(standardize=True), dm.Preparation(principal_components=3)]
)
def test_missing_values_pass_through_and_are_filled_in_own_units(preparation):
    x, labels = wide()
    holed = np.where(np.random.default_rng(2).random(x.shape) < 0.2, np.nan, x)
    model = dm.GaussianMixture(3, preparation=preparation).fit(holed)
    filled, gaps = model.impute(holed), np.isnan(holed)
    assert accuracy(model.predict(holed), labels) > 0.99
    assert_array_equal(filled[~gaps], x[~gaps])
    assert np.median(np.abs((filled - x) / x.std(axis=0))[gaps]) < 0.05


def test_winsorising_is_clipping_at_the_quantiles():
    x = np.random.default_rng(0).standard_t(2, (2000, 2))
    clipped = np.clip(x, *np.quantile(x, [0.02, 0.95], axis=0, method="inverted_cdf"))
    model = dm.GaussianMixture(preparation=dm.Preparation(winsorize=(0.02, 0.95))).fit(x)
    assert_allclose(model.covariances_[0], np.cov(clipped.T, bias=True))


@pytest.mark.parametrize("components", [2, 3, 5])
@pytest.mark.parametrize(("rows", "columns"), [(2000, 1), (2000, 3), (200_000, 1)])
def test_clipped_values_form_no_component(components, rows, columns):
    x, _ = blobs([rows, rows], [[0] * columns, [5] * columns])
    model = dm.GaussianMixture(components, preparation=dm.Preparation(winsorize=(0.03, 0.97))).fit(
        x
    )
    low, high = np.quantile(x, [0.03, 0.97], axis=0)
    shares = model.predict_proba(x)
    assert (np.hstack([x < low, x > high]).T @ shares / shares.sum(axis=0)).max() < 0.55
    assert model.n_components_ >= 2


def test_what_cannot_be_prepared_is_refused():
    with pytest.raises(ValueError, match="only winsorize"):
        dm.Mixture("poisson", preparation=dm.Preparation(standardize=True)).fit("nowhere.zarr")
    with pytest.raises(dm.DataError, match="principal_components=5"):
        dm.GaussianMixture(preparation=dm.Preparation(principal_components=5)).fit(
            pd.DataFrame({"a": [1.0]})
        )
    with pytest.raises(ValueError, match="two quantiles"):
        dm.Preparation(winsorize=(1, 99))


def test_clipped_values_form_no_component_after_a_reduction():
    x, _ = blobs([600, 400], [[0, 0], [6, 6]])
    preparation = dm.Preparation(winsorize=(0.05, 0.95), principal_components=2)
    assert not dm.GaussianMixture(3, preparation=preparation).fit(x).degenerate_.any()
