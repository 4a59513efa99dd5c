import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from PIL import Image

import daskmix as dm
from tests.data.reading import read, shrink_partitions

X = np.random.default_rng(0).normal(size=(40, 3))
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


@pytest.mark.parametrize("values", [X, np.asfortranarray(X), FRAME.to_records(index=False)])
def test_npy(values, tmp_path, monkeypatch):
    shrink_partitions(monkeypatch)
    np.save(tmp_path / "x.npy", values)
    assert_array_equal(read(tmp_path / "x.npy").x, X)


def test_hdf5(tmp_path, monkeypatch):
    shrink_partitions(monkeypatch)
    path = tmp_path / "x.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("cells/X", data=X, chunks=(7, 2), compression="gzip")
        file["cells/donor"] = ["p", "q"] * 20
        file["table"] = FRAME.to_records(index=False)
    found = read(path, covariates="cells/donor")
    converted = read(dm.convert(path, tmp_path / "x.zarr"), found.schema)
    assert found.covariates == converted.covariates == [["p", "q"] * 20]
    assert_array_equal(converted.x, X)
    with h5py.File(path) as file:
        for each in (
            file["cells/X"],
            *(dm.open(path, group=g) for g in ("cells", "cells/X", "table")),
        ):
            assert_array_equal(read(each).x, X)


def test_an_image_is_height_width_channel_and_transparency_is_missing(tmp_path):
    pixels = np.random.default_rng(0).integers(1, 255, (4, 6, 4), dtype="u1")
    pixels[0, 0, 3] = 0
    Image.fromarray(pixels).save(tmp_path / "x.png")
    found = read(tmp_path / "x.png")
    assert np.isnan(found.x[0]).all()
    assert_array_equal(found.x[1:], pixels.reshape(-1, 4)[1:, :3])
    assert found.source.wrap_output(found.x[:, 0], "v", None).shape == (4, 6)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "csv.gz"])
def test_folders_globs_and_lists_are_read_in_natural_order(suffix, tmp_path):
    paths = [tmp_path / f"part{n}.{suffix}" for n in (2, 9, 10, 11)]
    for number, path in enumerate(paths):
        part = FRAME.iloc[10 * number : 10 * number + 10, :: -1 if number else 1]
        (part.to_parquet if suffix == "parquet" else part.to_csv)(path, index=False)
    (tmp_path / "_SUCCESS").touch()
    for each in (tmp_path, tmp_path / "part*", dm.open(paths)):
        assert_array_equal(read(each).x, X)


def test_partition_folders_are_columns(tmp_path):
    FRAME.assign(year=np.repeat([2019, 2020], 20)).to_parquet(tmp_path, partition_cols=["year"])
    found = read(tmp_path, covariates="year")
    assert_array_equal(found.x, X)
    assert found.covariates == [[2019] * 20 + [2020] * 20]


def test_a_rewritten_parquet_file_gives_the_new_values(tmp_path):
    for frame in (FRAME, FRAME[:7] + 1):
        frame.to_parquet(tmp_path / "x.parquet")
        assert_array_equal(read(tmp_path / "x.parquet").x, frame)


@pytest.mark.parametrize("name", ["x.parquet", "x.npy", "x.nc", "classic.nc", "x.h5", "x.csv.gz"])
def test_a_truncated_file_is_named(name, tmp_path):
    path, cube = tmp_path / name, xr.Dataset({"v": (("row", "feature"), X)})
    {
        "x.parquet": FRAME.to_parquet,
        "x.npy": lambda path: np.save(path, X),
        "classic.nc": lambda path: cube.to_netcdf(path, format="NETCDF3_CLASSIC"),
        "x.csv.gz": FRAME.to_csv,
    }.get(name, cube.to_netcdf)(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(dm.DataError, match=name):
        read(path)


def test_paths_that_cannot_be_read_are_explained(tmp_path):
    FRAME.to_parquet(tmp_path / "cells.parquet")
    FRAME[["a"]].to_parquet(tmp_path / "more.parquet")
    (tmp_path / "notes.xlsx").touch()
    for name, message in [
        ("cels.parquet", "does not exist; did you mean 'cells.parquet'"),
        ("*.csv", "matches no files"),
        ("notes.xlsx", "no known format"),
        ("", "notes.xlsx is not a parquet file"),
        ("*.parquet", "more.parquet lacks the column 'b'"),
    ]:
        with pytest.raises(dm.DataError, match=message):
            read(tmp_path / name)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "x.nc").touch()
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    with pytest.raises(ImportError, match=r"daskmix\[netcdf\]"):
        read(tmp_path / "x.nc")
