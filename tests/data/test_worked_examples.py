"""The examples, and fits from end to end, on small generated files."""

import runpy
import sys
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import daskmix as dm
from tests.data.reading import shrink_partitions

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")

    def run(name, path):
        monkeypatch.setattr(sys, "argv", [name, path])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run


def test_sea_temperature_regimes_cover_the_whole_grid(run):
    truth = np.tile(np.repeat([0, 1, -1, 2, 3], 6), (8, 1))
    noise = np.random.default_rng(0).normal(0, 0.1, (5, *truth.shape))
    values = np.where(truth < 0, np.nan, 295 + 2 * truth + noise)
    coords = {"time": range(5), "latitude": np.arange(8.0), "longitude": np.arange(30.0)}
    xr.DataArray(values, coords, name="sst").to_netcdf("sst.nc")
    assert_array_equal(run("sea_temperature.py", "sst.nc")["regime"], truth)
    assert Path("sea_temperature.png").exists()


def test_every_argo_profile_is_classified(run):
    rng, truth = np.random.default_rng(0), np.arange(200) % 5
    values = 5.0 * truth[:, None] + rng.normal(0, 0.2, (2, 200, 6))
    values[0, ::3, 3:] = values[1, ::4] = np.nan
    variables = {
        n: (("profile", "pressure"), v) for n, v in zip(("temp", "psal"), values, strict=True)
    }
    xr.Dataset(variables, {"lat": ("profile", 10.0 * truth)}).to_netcdf("argo.nc")
    assert_array_equal(run("argo_profiles.py", "argo.nc")["label"], truth)


def test_an_image_is_segmented(run):
    truth = np.tile(np.arange(30) // 10, (20, 1))
    pixels = 50 + 70 * truth[..., None] + np.random.default_rng(0).normal(0, 5, (20, 30, 3))
    Image.fromarray(pixels.astype("u1")).save("image.png")
    assert_array_equal(run("image_segments.py", "image.png")["segment"], truth)


def test_workers_in_other_processes_read_staged_copies(tmp_path, monkeypatch):
    shrink_partitions(monkeypatch, 2048)
    for limit in ("files.staging.STAGE_ABOVE", "formats.tables.segments.SPOOL_IN_MEMORY"):
        monkeypatch.setattr(f"daskmix.data.{limit}", 0)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        rng.normal(size=(400, 2)) + 6 * (np.arange(400) % 2)[:, None], columns=["a", "b"]
    )
    frame.to_csv(tmp_path / "x.csv")
    frame.to_parquet(tmp_path / "x.parquet", row_group_size=100)
    frame.to_xarray().to_netcdf(tmp_path / "x.nc")
    expected = dm.GaussianMixture(2).fit(frame)
    with Client(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ):
        for given in (*sorted(tmp_path.iterdir()), dd.from_pandas(frame, npartitions=3)):
            model = dm.GaussianMixture(2).fit(given)
            assert_allclose(model.means_, expected.means_, atol=1e-8)
            assert_array_equal(model.predict(given).compute(), np.arange(400) % 2)
            assert model.score(dm.convert(given, tmp_path / "x.zarr")) == pytest.approx(
                expected.score(frame)
            )
