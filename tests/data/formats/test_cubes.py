import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import daskmix as dm
from daskmix.data.reading.sources import open_covariates
from tests.data.reading import contents, lazily, read, shrink_partitions

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

VALUES = np.random.default_rng(0).normal(280, 3, (3, 5, 7)).round(2)
VALUES[:, :, 2] = np.nan
SST = xr.DataArray(
    VALUES,
    {"time": pd.date_range("2020", periods=3), "lat": np.arange(5.0), "lon": np.arange(7) * 10},
    name="sst",
)
CUBE = xr.Dataset({"sst": SST, "salt": SST.T / 8, "depth": SST[0].drop_vars("time") * 0 + 4})
PACKING = {"sst": {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -9999}}


def restored(found, values, columns=None):
    values = values if found.source.in_memory else lazily(found.source, values)
    return found.source.wrap_output(values, "v", columns)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.tuples(*[st.integers(1, 7)] * 3), st.sampled_from([32, 256, 2**20]), st.booleans())
def test_any_chunking_puts_every_value_back_in_its_cell(chunks, size, lazy):
    with pytest.MonkeyPatch.context() as patch:
        shrink_partitions(patch, size)
        cube = SST.chunk(dict(zip(SST.dims, chunks, strict=True))) if lazy else SST
        found = read(cube, feature_dims="time", covariates="lon", sample_weight=np.cos(SST.lat))
    back = restored(found, found.x, range(3))
    assert back.dims == ("lat", "lon", "component")
    assert (back.chunks is not None) == lazy
    assert back.indexes["lon"].equals(SST.indexes["lon"])
    assert_array_equal(back, SST.transpose("lat", "lon", "time"))
    assert_array_equal(restored(found, found.covariates[0]), np.tile(SST.lon, (5, 1)))
    assert_array_equal(restored(found, found.weights), np.tile(np.cos(SST.lat), (7, 1)).T)


@pytest.fixture(params=["memory", "zarr2", "zarr3", "netcdf", "classic", "opened", "converted"])
def cube(request, tmp_path):
    if request.param == "memory":
        return CUBE
    if request.param.startswith("zarr"):
        path = tmp_path / "c.zarr"
        CUBE.chunk(lat=2).to_zarr(path, encoding=PACKING, zarr_format=int(request.param[-1]))
        return path
    path = tmp_path / "c.nc"
    CUBE.to_netcdf(
        path, encoding=PACKING, format="NETCDF3_64BIT" if request.param == "classic" else None
    )
    if request.param == "converted":
        return dm.convert(path, tmp_path / "c.zarr", feature_dims="time")
    return xr.open_dataset(path) if request.param == "opened" else path


def test_variables_are_decoded_and_joined(cube):
    found = read(cube, features=["sst", "salt"], feature_dims="time", covariates=["lat", "depth"])
    assert found.schema.features[::5] == ("sst[time=2020-01-01]", "salt[time=2020-01-03]")
    rows = VALUES.reshape(3, -1).T
    assert_allclose(found.x, np.c_[rows, rows / 8])
    assert_array_equal(found.covariates[0], np.repeat(np.arange(5), 7))
    assert found.source.in_memory == (cube is CUBE)
    assert_array_equal(read(cube, found.schema).x, found.x)
    assert contents(open_covariates(cube, found.schema)).x.shape == (35, 0)


def test_without_feature_dims_each_variable_is_a_feature():
    found = read(CUBE, covariates="time")
    assert found.schema.features == ("sst", "salt")
    assert found.schema.kinds == ("datetime",)
    assert found.schema.selectors["unused"] == ["depth"]
    assert_array_equal(found.x[:, 1], VALUES.ravel() / 8)


def test_features_are_matched_by_coordinate():
    fitted = read(SST, feature_dims="time")
    assert_array_equal(read(SST[::-1].rename(None), fitted.schema).x, fitted.x)
    assert_array_equal(read(SST.drop_vars("time"), fitted.schema).x, fitted.x)
    with pytest.raises(dm.DataError, match="other features"):
        read(SST[:2], fitted.schema)


def test_a_labelled_matrix_is_like_a_table():
    matrix = xr.DataArray(VALUES[0, :, :2], {"band": ["red", "green"]}, ["pixel", "band"])
    schema = read(matrix).schema
    assert schema.features == ("red", "green")
    assert_array_equal(read(pd.DataFrame({"green": [1], "red": [2]}), schema).x, [[2, 1]])
    assert_array_equal(read(matrix, features="green").x[:, 0], VALUES[0, :, 1])


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"feature_dims": "tim"}, "did you mean 'time'"),
        ({"feature_dims": ["time", "lat", "lon"]}, "no dimension is left"),
        ({"feature_dims": "time", "sample_weight": SST}, "varies along 'time'"),
        ({"feature_dims": "time", "covariates": "time"}, "'time'"),
        (
            {"feature_dims": "time", "sample_weight": SST.lat[::-1]},
            "'lat' coordinates.*another order",
        ),
        ({"feature_dims": "time", "sample_weight": np.ones(5)}, "5 rows, but X has 5 x 7"),
    ],
)
def test_bad_requests_are_explained(roles, message):
    with pytest.raises(dm.DataError, match=message):
        read(SST, **roles)
