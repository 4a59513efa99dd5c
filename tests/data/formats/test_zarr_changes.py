"""A Zarr store is read as it is now, wherever it lies, and must then stay so."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import daskmix as dm
from tests.data.reading import contents, read

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

X = np.random.default_rng(0).normal(size=(40, 2))
ROUTES = {
    "group": lambda path: path,
    "array": lambda path: path / "v",
    "object": lambda path: zarr.open_array(path / "v"),
    "dask": lambda path: da.from_zarr(path / "v")[::-1] + 1,
    "xarray": lambda path: xr.open_zarr(path),
    "lazy xarray": lambda path: xr.open_zarr(path, chunks=None),
}


def write(path, values=X, version=3):
    cube = xr.Dataset({"v": (("row", "feature"), values)})
    cube.to_zarr(path, mode="w", zarr_format=version, encoding={"v": {"chunks": (10, 2)}})
    return path


def append(path):
    """As Zarr does, which leaves the consolidated metadata as they were."""
    zarr.open_array(path / "v").append(X)


CHANGES = {
    "rewritten": lambda path: zarr.open_array(path / "v").__setitem__(35, 0),
    "chunk deleted": lambda path: (path / "v/c/3/0").unlink(),
    "replaced": lambda path: write(path, X + 1),
    "resized": append,
    "deleted": shutil.rmtree,
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_opening_is_named(route, change, tmp_path):
    found = read(ROUTES[route](write(tmp_path / "s.zarr")))
    assert_array_equal(contents(found.source).x, found.x)
    CHANGES[change](tmp_path / "s.zarr")
    with pytest.raises(dm.DataError, match=r"s\.zarr.* since it was opened"):
        contents(found.source)
    assert f"{tmp_path}/s.zarr/v/c/3/0" in {each.file for each in found.source.stamps}


def test_a_lazy_result_fails_once_its_store_has_changed(tmp_path):
    path = write(tmp_path / "s.zarr")
    labels = dm.GaussianMixture(2).fit(path).predict(path)
    CHANGES["rewritten"](path)
    with pytest.raises(dm.DataError, match="c/3/0 has changed"):
        labels.compute()


@pytest.mark.parametrize("version", [2, 3])
def test_stale_consolidated_metadata_hide_no_rows(version, tmp_path):
    append(path := write(tmp_path / "s.zarr", version=version))
    group = zarr.open_group(path, mode="r")
    for data in (path, dm.open(path, group="v"), group, group["v"], group.store):
        assert_array_equal(read(data).x, np.r_[X, X])


@pytest.mark.parametrize("inline", [False, True])
def test_behind_dask_a_fill_value_is_not_missing(inline, tmp_path):
    array = zarr.create_array(
        tmp_path, data=X, chunks=(10, 2), fill_value=-9999, attributes={"_FillValue": -9999}
    )
    (tmp_path / "c/1/0").unlink()
    assert np.isnan(read(array).x[10:20]).all()
    with pytest.raises(dm.DataError, match=r"-9999.*c/1/0"):
        read(da.from_zarr(array, inline_array=inline))


FRAMES = {
    "dask": lambda path: dd.from_dask_array(da.from_zarr(path / "v") + 1),
    "inline": lambda path: dd.from_dask_array(da.from_zarr(path / "v", inline_array=True)),
    "xarray": lambda path: xr.open_zarr(path, consolidated=False).to_dask_dataframe()[["v"]],
}


@pytest.mark.parametrize("route", FRAMES)
def test_an_absent_chunk_behind_a_dask_frame_is_named(route, tmp_path):
    names = {"dimension_names": ["row", "feature"], "chunks": (10, 2)}
    zarr.open_group(tmp_path, mode="w").create_array("v", data=X, **names)
    found = read(FRAMES[route](tmp_path))
    (tmp_path / "v/c/1/0").unlink()
    with pytest.raises(dm.DataError, match="since it was opened"):
        contents(found.source)
    with pytest.raises(dm.DataError, match=r"missing 1 chunk.*c/1/0"):
        read(FRAMES[route](tmp_path))
    assert read(dm.open(FRAMES[route](tmp_path), missing_chunks="fill")).x.shape == found.x.shape


def test_a_dask_frame_needs_only_the_chunks_that_it_reads(tmp_path):
    array = zarr.create_array(tmp_path, data=X, chunks=(10, 2))
    (tmp_path / "c/3/0").unlink()
    assert_array_equal(read(dd.from_dask_array(da.from_zarr(array)[:25])).x, X[:25])


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Unlisted(Quiet):
    def list_directory(self, path):
        self.send_error(404)


@pytest.fixture(params=[Quiet, Unlisted])
def site(request, tmp_path, monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(request.param, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", request.param is Quiet
        server.shutdown()


@pytest.mark.parametrize("version", [2, 3])
def test_a_web_server_may_or_may_not_have_index_pages(version, site, tmp_path):
    url, listed = site
    append(path := write(tmp_path / "s.zarr", version=version))
    for name in ("s.zarr", "s.zarr/", "s.zarr/v"):
        assert_array_equal(read(f"{url}/{name}").x, np.r_[X, X])
    if listed:
        xr.open_zarr(path).to_zarr(tmp_path / "loose.zarr", consolidated=False, zarr_format=version)
        assert_array_equal(read(f"{url}/loose.zarr").x, X)


def test_shards_and_absent_chunks_over_the_web(site, tmp_path):
    zarr.create_array(tmp_path / "s.zarr", data=X, chunks=(5, 2), shards=(20, 2))
    assert_array_equal(read(f"{site[0]}/s.zarr").x, X)
    (tmp_path / "s.zarr/c/1/0").unlink()
    with pytest.raises(dm.DataError, match="missing 1 chunk"):
        read(f"{site[0]}/s.zarr")


def test_a_selection_depends_only_on_the_chunks_that_it_reads(tmp_path):
    array = zarr.create_array(tmp_path, shape=(4000, 2), chunks=(10, 2), dtype=float)
    array[20:60] = X
    found = read(da.from_zarr(array)[20:60])
    assert len(found.source.stamps) == 5
    array[100] = 1
    assert_array_equal(contents(found.source).x, X)
