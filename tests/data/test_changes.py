"""A file that changes under a fit or a lazy result is an error that names it."""

import os
import pickle
from dataclasses import replace

import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import daskmix as dm
from daskmix.data.files import changes
from daskmix.data.reading.sources import open_source
from daskmix.data.source import Roles
from daskmix.engine.passes import SourceEngine

X = np.random.default_rng(0).normal(size=(400, 2)) + 8 * (np.arange(400) % 2)[:, None]


def write(path, values):
    if path.suffix == ".parquet":
        pd.DataFrame(values, columns=["x0", "x1"]).to_parquet(path, row_group_size=100)
    elif path.suffix == ".npy":
        np.save(path, values)
    elif path.suffix == ".nc":
        pytest.importorskip("netCDF4")
        xr.Dataset({"v": (("row", "feature"), values)}).to_netcdf(path)
    else:
        with pytest.importorskip("h5py").File(path, "w") as file:
            file["v"] = values
    return path


def other(path, values=X[::-1]):
    return write(path.with_name(f"other{path.suffix}"), values)


def rewrite_and_backdate(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(other(path).read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "replaced": lambda path: other(path).replace(path),
    "rewritten": rewrite_and_backdate,
    "appended": lambda path: path.write_bytes(other(path, np.vstack([X, X])).read_bytes()),
    "truncated": lambda path: os.truncate(path, 200),
    "deleted": lambda path: path.unlink(),
}


@pytest.fixture(scope="module")
def model():
    return dm.GaussianMixture(2).fit(X)


def named(path):
    return pytest.raises(dm.DataError, match=rf"{path.name} has (changed|been deleted)")


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("suffix", ["parquet", "npy", "nc", "h5"])
def test_a_change_under_a_lazy_result_is_named(model, tmp_path, suffix, change):
    labels = model.predict(path := write(tmp_path / f"rows.{suffix}", X))
    np.testing.assert_array_equal(labels, model.predict(X))
    CHANGES[change](path)
    with named(path):
        labels.compute()


def test_an_hdf5_file_behind_a_dask_array_is_watched(model, tmp_path):
    path = write(tmp_path / "rows.h5", X)
    with pytest.importorskip("h5py").File(path) as file:
        labels = model.predict(da.from_array(file["v"], chunks=100))
        CHANGES["replaced"](path)
        with named(path):
            labels.compute()


def test_rows_just_written_to_an_open_hdf5_file_are_no_change(model, tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "rows.h5", "w") as file:
        file.create_dataset("v", data=X, chunks=(100, 2))
        file["labels"] = model.predict(file["v"]).compute()
        assert model.score(file["v"]) == pytest.approx(model.score(X))


@pytest.mark.parametrize("change", ["replaced", "truncated", "deleted"])
@pytest.mark.parametrize("kind", ["xarray", "chunked", "h5py"])
def test_files_behind_objects_are_watched(model, tmp_path, kind, change):
    if kind == "h5py":
        path = write(tmp_path / "rows.h5", X)
        opened = pytest.importorskip("h5py").File(path)
    else:
        path = write(tmp_path / "rows.nc", X)
        opened = xr.open_dataset(path, chunks={"row": 100} if kind == "chunked" else None)
    with opened:
        labels = model.predict(opened["v"])
        CHANGES[change](path)
        with named(path):
            labels.compute()


@pytest.mark.parametrize("kind", ["parquet", "npy", "memory map"])
def test_a_change_during_a_fit_is_named_though_the_rows_are_cached(tmp_path, monkeypatch, kind):
    path = write(tmp_path / ("rows.parquet" if kind == "parquet" else "rows.npy"), X)
    fold = SourceEngine.fold

    def fold_and_replace(engine, job):
        total = fold(engine, job)
        CHANGES["replaced"](path)
        return total

    monkeypatch.setattr(SourceEngine, "fold", fold_and_replace)
    with named(path):
        dm.GaussianMixture(2).fit(np.load(path, mmap_mode="r") if kind == "memory map" else path)


def test_a_partition_checks_its_own_files_wherever_it_is_sent(tmp_path, monkeypatch):
    monkeypatch.setattr("daskmix.data.reading.partitions.PARTITION_BYTES", 1000)
    paths = [write(tmp_path / f"part{at}.parquet", X) for at in range(3)]
    partitions = open_source(tmp_path, Roles()).partitions
    first, *_, last = pickle.loads(pickle.dumps(partitions))
    CHANGES["appended"](paths[-1])
    np.testing.assert_array_equal(first.load().features, X[: first.rows])
    with named(paths[-1]):
        last.load()


def test_a_remote_file_is_watched(model, tmp_path):
    path, system = write(tmp_path / "rows.parquet", X), fsspec.filesystem("memory")
    system.pipe(url := f"memory://{tmp_path.name}/rows.parquet", path.read_bytes())
    labels = model.predict(url)
    system.pipe(url, other(path).read_bytes())
    with named(path):
        labels.compute()
    system.rm(url)


def test_what_leaves_the_rows_alone_is_no_change(model, tmp_path):
    path, cube = write(tmp_path / "rows.parquet", X), write(tmp_path / "rows.nc", X)
    pd.DataFrame(X, columns=["x0", "x1"]).to_csv(text := tmp_path / "rows.csv", index=False)
    results = [model.predict(each) for each in (path, text, xr.load_dataset(cube).v.chunk())]
    path.chmod(0o400)
    os.link(path, tmp_path / "backup")
    text.unlink()
    cube.unlink()
    for labels in results:
        np.testing.assert_array_equal(labels, model.predict(X))


def test_another_node_may_hold_its_own_copy(tmp_path):
    here = changes.stamp(str(write(tmp_path / "rows.npy", X)))
    elsewhere = here.version._replace(host="driver", inode=1, touched=1)
    replace(here, version=elsewhere).check()
    with pytest.raises(dm.DataError, match="keep their times"):
        replace(here, version=elsewhere._replace(modified=1)).check()
