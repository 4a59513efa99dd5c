import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import daskmix as dm

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 1)) * [1, 2, 3, 4, 5, 6] + 0.01 * RNG.normal(size=(600, 6))
HOLED = np.where(RNG.random(X.shape) < 0.1, np.nan, X)


def test_a_table_keeps_its_index_and_rows_that_cannot_be_filled():
    frame = pd.DataFrame(HOLED, np.arange(600) * 2, [*"abcdef"]).assign(z=RNG.normal(size=600))
    frame.iloc[0, :6] = frame.iloc[1, [0, 6]] = np.nan
    filled = dm.GaussianMixture().fit(frame, covariates="z").impute(frame)
    assert filled.index.equals(frame.index) and list(filled) == [*"abcdef"]
    assert_array_equal(filled.iloc[:2], frame.iloc[:2, :6])
    assert_allclose(filled.iloc[2:], X[2:], atol=0.1)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("dataset", [False, True])
def test_a_cube_keeps_its_dimensions(lazy, dataset):
    def cube(values):
        array = xr.DataArray(
            values.T.reshape(6, 20, 30), {"depth": np.arange(6) * 10}, ["depth", "y", "x"]
        )
        array = array.transpose("y", "depth", "x")
        return (
            xr.Dataset({"t": array, "s": array.isel(depth=0, drop=True) * 2}) if dataset else array
        )

    holed = np.column_stack([X[:, 0], HOLED[:, 1:]])
    given = cube(holed).chunk(y=7) if lazy else cube(holed)
    model = dm.GaussianMixture().fit(
        given, feature_dims="depth", features=["t", "s"] if dataset else None
    )
    backwards = given.isel(depth=slice(None, None, -1))
    for filled in (model.impute(given), model.impute(backwards).sortby("depth")):
        assert bool(filled.chunks) == lazy
        xr.testing.assert_allclose(filled, cube(X), atol=0.1)
