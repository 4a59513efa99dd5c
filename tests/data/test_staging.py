import gc
import pickle
import socket
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import daskmix as dm
from daskmix.data.reading.sources import open_source
from daskmix.data.source import Roles
from tests.data.reading import contents, read, shrink_partitions

X = np.random.default_rng(0).normal(size=(60, 3))
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    shrink_partitions(monkeypatch)
    for limit in (
        "files.staging.STAGE_ABOVE",
        "reading.rechunking.LARGEST_BOX",
        "formats.tables.segments.SPOOL_IN_MEMORY",
    ):
        monkeypatch.setattr(f"daskmix.data.{limit}", 0)
    monkeypatch.setattr("daskmix.data.files.staging.SECONDS_A_BYTE", 0)
    (tmp_path / "scratch").mkdir()
    with dask.config.set({"daskmix.staging-directory": str(tmp_path / "scratch")}):
        yield tmp_path / "scratch"


@pytest.mark.parametrize("kind", ["csv", "parquet", "large groups", "nc"])
def test_a_slow_file_is_read_once_and_its_copy_removed(kind, scratch, monkeypatch):
    path = scratch.with_name(f"x.{kind.replace('large groups', 'parquet')}")
    if kind == "large groups":
        monkeypatch.setattr("daskmix.data.formats.tables.parquet.LARGEST_GROUP", 0)
    if kind == "nc":
        xr.Dataset({"v": (("row", "feature"), X)}).to_netcdf(path)
    else:
        (FRAME.to_csv if kind == "csv" else FRAME.to_parquet)(path)
    source = read(path).source
    path.unlink()
    assert_array_equal(contents(source).x, X)
    assert any(scratch.iterdir())
    source.close()
    assert not any(scratch.iterdir())


def test_a_file_that_loads_quickly_is_read_again_and_not_copied(scratch, monkeypatch):
    monkeypatch.setattr("daskmix.data.files.staging.SECONDS_A_BYTE", np.inf)
    FRAME.to_parquet(path := scratch.with_name("x.parquet"))
    source = read(path).source
    assert_array_equal(contents(source).x, X)
    assert not any(scratch.glob("*/*"))


def test_a_long_graph_is_computed_once(scratch):
    seen = []
    lazy = da.from_array(X, chunks=(20, 3)).map_blocks(lambda b: seen.append(1) or b, meta=X)
    source = open_source((lazy + 1) * 2, Roles())
    for _ in range(2):
        assert_array_equal(contents(source).x, (X + 1) * 2)
    assert len(seen) == 3


@pytest.mark.parametrize("lazy", [False, True])
def test_chunks_across_the_rows_are_turned_once(lazy, scratch):
    cube = xr.DataArray(X.reshape(6, 10, 3), dims=["time", "y", "x"], name="v").chunk(time=1)
    cube.to_zarr(scratch.with_name("x.zarr"), consolidated=False)
    found = read(cube if lazy else scratch.with_name("x.zarr"), feature_dims="time")
    assert len(found.source.partitions) > 1
    assert_array_equal(found.x, X.reshape(6, 30).T)


def test_a_copy_lives_exactly_as_long_as_its_loads(scratch):
    FRAME.to_csv(scratch.with_name("x.csv"))
    load = open_source(scratch.with_name("x.csv"), Roles()).partitions[0].load
    pickle.loads(pickle.dumps(load))()
    gc.collect()
    load()
    del load
    gc.collect()
    assert not any(scratch.iterdir())


def test_copies_are_removed_at_exit_and_after_a_kill(tmp_path):
    script = (
        "import os, sys; from daskmix.data.files.staging import Scratch\n"
        "kept = Scratch(sys.argv[1]); print(os.getpid(), flush=True); {}"
    )
    for ending, left in [("os._exit(0)", 1), ("pass", 0)]:
        command = [sys.executable, "-c", script.format(ending), tmp_path]
        subprocess.run(command, check=True, capture_output=True)
        assert len(list(tmp_path.glob(f"daskmix-{socket.gethostname()}-*"))) == left


def test_a_folder_that_workers_cannot_see_is_not_used(scratch, monkeypatch):
    class Elsewhere:
        def run(self, function, path):
            return {"worker": False}

    monkeypatch.setattr("daskmix.data.files.staging.current_client", Elsewhere)
    FRAME.to_parquet(scratch.with_name("x.parquet"))
    FRAME.to_csv(scratch.with_name("x.csv"))
    assert_array_equal(read(scratch.with_name("x.parquet")).x, X)
    with pytest.raises(dm.DataError, match="STAGING_DIRECTORY"):
        read(scratch.with_name("x.csv"))
    assert not any(scratch.iterdir())
