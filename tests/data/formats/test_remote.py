import traceback

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import daskmix as dm
from daskmix.data.files.changes import require_unchanged
from tests.data.reading import contents, read

X = np.random.default_rng(0).normal(size=(40, 3))
SECRET = "not-a-real-secret"


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """The options for an S3 server on loopback, with the same rows in every format."""
    s3fs, moto = pytest.importorskip("s3fs"), pytest.importorskip("moto.server")
    folder, frame = tmp_path_factory.mktemp("bucket"), pd.DataFrame(X, columns=["a", "b", "c"])
    frame.to_parquet(folder / "x.parquet")
    frame.to_csv(folder / "x.csv.gz")
    np.save(folder / "x.npy", X)
    xr.Dataset({"v": (("row", "feature"), X)}).to_netcdf(folder / "x.nc")
    dm.convert(frame, folder / "table.zarr")
    zarr.create_array(folder / "x.zarr", data=X, chunks=(10, 3), shards=(20, 3))
    zarr.create_array(folder / "holed.zarr", data=X, chunks=(10, 3))
    (folder / "holed.zarr/c/2/0").unlink()
    server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        server.start()
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        options = {"key": "testing", "secret": SECRET, "endpoint_url": endpoint}
        system = s3fs.S3FileSystem(**options)
        system.mkdir("data")
        system.put(f"{folder}/", "data/", recursive=True)
        yield options
        server.stop()


@pytest.mark.parametrize("name", ["x.zarr", "table.zarr", "*.parquet", "x.csv.gz", "x.npy", "x.nc"])
def test_every_format_is_read_from_s3(name, bucket):
    found = read(dm.open(f"s3://data/{name}", storage_options=bucket))
    assert_array_equal(found.x, X)
    assert SECRET not in repr(found.schema)


def test_a_store_of_several_arrays_is_fitted_and_must_stay_as_it_is(bucket):
    location = dm.open("s3://data/copy.zarr", storage_options=bucket)
    cube = xr.Dataset({name: ("row", X[:, j]) for j, name in enumerate("abc")})
    cube.to_zarr(location.path, storage_options=bucket, consolidated=False)
    assert_allclose(dm.GaussianMixture().fit(location).means_[0], X.mean(axis=0))
    stamps = read(location).source.stamps
    zarr.open_array(f"{location.path}/b", storage_options=bucket)[0] = 0
    with pytest.raises(dm.DataError, match=r"copy\.zarr/b/c/0 has changed"):
        require_unchanged(stamps)


@pytest.mark.parametrize(("name", "message"), [("holed.zarr", "c/2/0"), ("y.zarr", "not exist")])
def test_remote_damage_is_named_without_credentials(name, message, bucket):
    location = dm.open(f"s3://data/{name}", storage_options=bucket)
    with pytest.raises(dm.DataError, match=message) as caught:
        read(location)
    assert SECRET not in "".join(traceback.format_exception(caught.value)) + repr(location)


def test_secrets_in_a_url_or_a_library_error_are_hidden():
    url = f"https://user:{SECRET}@127.0.0.1/x.zarr?signature={SECRET}"
    location = dm.open(url, storage_options={"client_kwargs": {"token": SECRET[::-1]}})
    with pytest.raises(dm.DataError) as caught, location.explained():
        raise OSError(f"{url} refused {SECRET[::-1]}")
    shown = "".join(traceback.format_exception(caught.value)) + repr(location)
    assert "127.0.0.1/x.zarr" in shown
    assert SECRET not in shown
    assert SECRET[::-1] not in shown


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_remote_store_is_read_as_it_is_now_and_must_stay_so(bucket):
    url = "s3://data/growing.zarr"
    xr.Dataset({"v": (("row", "feature"), X)}).to_zarr(url, storage_options=bucket)
    array = zarr.open_array(f"{url}/v", storage_options=bucket)
    array.append(X)
    found = read(dm.open(url, storage_options=bucket))
    assert_array_equal(found.x, np.r_[X, X])
    array[0] = 0
    with pytest.raises(dm.DataError, match=r"growing\.zarr/v/c/0/0 has changed"):
        contents(found.source)
    with pytest.raises(dm.DataError, match=r"growing\.zarr/v/c/0/0 has changed"):
        require_unchanged(found.source.stamps)
