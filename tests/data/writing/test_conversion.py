from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import daskmix as dm
from daskmix.cli.commands.convert import convert
from daskmix.data.writing.grids import write_variables
from daskmix.data.writing.pieces import OutputGrid
from tests.data.reading import read, shrink_partitions

X = np.random.default_rng(0).normal(size=(6, 10, 3))


@pytest.mark.parametrize(
    "given",
    [
        X,
        X[0],
        np.zeros((40, 2), "i2"),
        da.from_array(X, chunks=(4, 3, 1)),
        np.ma.masked_less((9 * X).astype(int), 0),
    ],
)
def test_an_array_is_stored_in_whole_rows_with_every_chunk(given, tmp_path, monkeypatch):
    shrink_partitions(monkeypatch)
    array = zarr.open_array(dm.convert(given, tmp_path / "x.zarr"))
    assert array.nchunks_initialized == array.nchunks
    assert array.chunks[-1] == given.shape[-1]
    assert_array_equal(array[:], np.ma.filled(given.astype(float), np.nan))


def test_a_cube_keeps_its_variables_and_remembers_its_feature_dims(tmp_path, monkeypatch):
    shrink_partitions(monkeypatch)
    cube = xr.Dataset(
        {"v": (("time", "y", "x"), X, {"units": "K"}), "crs": 4326},
        {"y": np.arange(10), "site": ("x", np.array(["a", "b", "c"], object))},
    )
    path = dm.convert(cube.chunk(time=1), tmp_path / "x.zarr", feature_dims="time")
    back = xr.open_zarr(path)
    assert back.v.encoding["chunks"][0] == 6
    assert back.v.attrs == {"units": "K"}
    assert_array_equal(back.v, X)
    found = read(path, covariates="site")
    assert found.x.shape == (30, 6)
    assert found.covariates[0] == ["a", "b", "c"] * 10


def test_the_command_reads_text_with_options(tmp_path):
    (tmp_path / "t.csv").write_text(
        "row;m/s;day;kind\n9007199254740993;1,234;01/02/1970;a\n2;;02/02/1970;\n"
    )
    arguments = [str(tmp_path / "t.csv"), str(tmp_path / "t.zarr"), "--date-format", "%m/%d/%Y"]
    assert isinstance(CliRunner().invoke(convert, arguments).exception, dm.DataError)
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]
    assert CliRunner().invoke(convert, [*arguments, "--decimal", ","]).exit_code == 0
    found = read(tmp_path / "t.zarr", features="m/s", covariates=["day", "kind"])
    assert_array_equal(found.x[:, 0], [1.234, np.nan])
    assert found.covariates[0][0] == 86400
    assert found.covariates[1] == ["a", None]
    assert zarr.open_group(tmp_path / "t.zarr")["row"][:].tolist() == [9007199254740993, 2]


def test_only_an_earlier_conversion_is_replaced(tmp_path):
    dm.convert(X, tmp_path / "x.zarr")
    assert_array_equal(read(dm.convert(X[0], tmp_path / "x.zarr")).x, X[0])
    zarr.create_array(tmp_path / "other.zarr", data=X)
    for source, target in [(X, "other.zarr"), (X, ""), (tmp_path / "x.zarr", "x.zarr")]:
        with pytest.raises(dm.DataError, match="another path"):
            dm.convert(source, tmp_path / target)


@pytest.mark.parametrize("as_table", [False, True])
def test_missing_values_that_begin_late_among_whole_numbers_stay_missing(
    as_table, tmp_path, monkeypatch
):
    shrink_partitions(monkeypatch)
    values = np.ma.masked_greater(np.arange(1, 301, dtype="i2"), 150)
    given = {"n": values} if as_table else da.from_array(values, chunks=25)
    found = read(dm.convert(given, tmp_path / "x.zarr"))
    assert_array_equal(found.x[:, 0], values.astype(float).filled(np.nan))


def test_lazy_scalars_keep_their_values(tmp_path):
    times = np.array(["2020-01-01", "2021-02-03"], "M8[ns]")
    coords = {"depth": ("z", [5.0, 10.0]), "level": ("z", [7, 8]), "day": ("z", times)}
    cube = xr.Dataset({"v": (("z", "y", "x"), X[:2])}, coords).chunk().isel(z=1)
    cube = cube.assign(mean=cube.v.mean())
    found = xr.load_dataset(dm.convert(cube, tmp_path / "out.zarr"), engine="zarr")
    xr.testing.assert_equal(found, cube.compute())


def handed_over(frame, how, folder):
    frame.to_parquet(path := folder / "x.parquet", row_group_size=10)
    return {
        "pandas": frame,
        "dict": dict(frame),
        "dask": dd.from_pandas(frame, npartitions=4),
        "parquet": path,
    }[how]


@pytest.mark.parametrize("how", ["pandas", "dict", "dask", "parquet"])
@pytest.mark.parametrize("gaps", [np.s_[:20], np.s_[20:], np.s_[-1:]])
def test_values_missing_in_only_some_partitions_stay_missing(how, gaps, tmp_path, monkeypatch):
    shrink_partitions(monkeypatch, 64)
    types = "f8", "f4", "Float64", "Int8", "Int64", "UInt64", "boolean", "int32[pyarrow]"
    frame = pd.DataFrame({each: pd.Series(np.arange(40) % 2).astype(each) for each in types})
    frame.iloc[gaps] = None
    path = dm.convert(handed_over(frame, how, tmp_path), tmp_path / "x.zarr")
    expected = frame.to_numpy(float, na_value=np.nan)
    assert_array_equal(xr.open_zarr(path).to_pandas()[list(types)].to_numpy(), expected)
    model = dm.GaussianMixture(covariance_type="diag").fit(path)
    assert_allclose(model.means_[0], np.nanmean(expected, axis=0), rtol=1e-12)


@pytest.mark.parametrize("how", ["pandas", "dict", "dask", "parquet"])
@pytest.mark.parametrize("dtype", ["u8", "UInt64", "i8", "Int64"])
def test_identifiers_keep_every_digit(how, dtype, tmp_path, monkeypatch):
    shrink_partitions(monkeypatch, 64)
    top = 2**64 - 2 if dtype.lower().startswith("u") else 2**63 - 1
    frame = pd.DataFrame({"id": pd.array([top - each for each in range(40)], dtype)})
    if not dtype.islower():
        frame.iloc[-1] = None
    path = dm.convert(handed_over(frame, how, tmp_path), tmp_path / "x.zarr")
    assert zarr.open_group(path)["id"][:39].tolist() == frame["id"].tolist()[:39]


def test_a_partition_that_is_not_of_the_declared_type_keeps_its_values(tmp_path):
    frame = pd.DataFrame({"v": [1, 2, 3, 4]})
    lazy = dd.from_pandas(frame, npartitions=2)
    path = dm.convert(lazy.where(lazy.v != 3), tmp_path / "x.zarr")
    assert_array_equal(xr.open_zarr(path)["v"], [1, 2, np.nan, 4])


def test_durations_and_decimals_of_a_dask_frame_are_kept(tmp_path):
    waits = pd.to_timedelta([1, 2, None, None], "h")
    prices = pd.array([Decimal("1.5"), Decimal(2), None, None], pd.ArrowDtype(pa.decimal128(5, 1)))
    lazy = dd.from_pandas(pd.DataFrame({"wait": waits, "price": prices}), npartitions=2)
    stored = xr.open_zarr(dm.convert(lazy, tmp_path / "x.zarr"))
    assert_array_equal(stored["wait"], waits)
    assert_array_equal(stored["price"], [1.5, 2, np.nan, np.nan])


def test_a_column_that_changes_its_type_is_refused_and_not_cast(tmp_path):
    halves = [((slice(0, 1),), {"v": np.array([1])}), ((slice(1, 2),), {"v": np.array([np.nan])})]
    with pytest.raises(dm.DataError, match="'v' changes from int64 to float64 at row 1"):
        write_variables(zarr.create_group(tmp_path), OutputGrid(((1, 1),), ["row"]), halves)


def test_a_text_column_that_begins_late_is_read_as_the_message_advises(tmp_path, monkeypatch):
    monkeypatch.setattr("daskmix.data.formats.text.layout.SAMPLE_CHARACTERS", 100)
    (path := tmp_path / "x.csv").write_text("a,note\n" + "1.5,\n" * 99 + "2.5,late\n")
    with pytest.raises(dm.DataError, match=r"'late' at row 99.*categorical="):
        dm.convert(path, tmp_path / "x.zarr")
    note = zarr.open_group(dm.convert(dm.open(path, categorical="note"), tmp_path / "x.zarr"))[
        "note"
    ]
    assert note[:].tolist() == [-1] * 99 + [0]
    assert note.attrs["daskmix_levels"] == ["late"]
