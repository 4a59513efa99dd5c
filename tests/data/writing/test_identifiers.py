"""An identifier reaches the results as it was written, whatever the formats on the way."""

import shutil
from decimal import Decimal
from pathlib import Path

import dask
import dask.dataframe as dd
import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from click.testing import CliRunner

import daskmix as dm
from daskmix.cli.main import main
from tests.data.reading import shrink_partitions

pytestmark = pytest.mark.filterwarnings("ignore:.*Zarr (V3|format 3) specification")

ROWS = 40


def column(value, kind=None, null=33):
    """With a null late in the rows, after the first partitions have settled the type."""
    return pa.array([None if row == null else value(row) for row in range(ROWS)], kind)


TABLE = pa.table(
    {
        "x": column(lambda row: row + 0.5, null=None),
        "padded": column(lambda row: f"{row:03d}"),
        "late_zero": column(lambda row: f"{row}" if row < 35 else f"0{row}"),
        "long": column(lambda row: 1234567890123456789 + row),
        "unsigned": column(lambda row: 2**64 - 2 - row, pa.uint64()),
        "huge": column(lambda row: Decimal(10**24 + row), pa.decimal128(38, 0)),
        "number": column(lambda row: Decimal(10**17 + row), pa.decimal128(18, 0)),
        "mixed": column(lambda row: ["1e5", "2024-01-05", "007", *"abcde"][row % 8]),
    }
)
WIDE = column(lambda row: Decimal(f"{10**17 + row}.25"), pa.decimal128(22, 2))
NAMES = TABLE.column_names[1:]


def texts(values):
    return [None if each in (None, "") else str(each) for each in values]


def read_back(path, name):
    if path.suffix == ".parquet":
        return texts(pq.read_table(path)[name].to_pylist())
    if path.suffix == ".csv":
        return texts(pd.read_csv(path, dtype=str, keep_default_na=False)[name])
    engine = "zarr" if path.suffix == ".zarr" else "netcdf4"
    found = xr.load_dataset(path, engine=engine, mask_and_scale=False)[name]
    absent = found.attrs.get("missing_value", found.attrs.get("_FillValue"))
    return texts(None if each == absent else each for each in found.values.tolist())


@pytest.fixture
def keep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shrink_partitions(monkeypatch, 640)
    dm.GaussianMixture(1).fit(TABLE.select(["x"]).to_pandas()).save("model.json")

    def kept(data, suffix, names):
        line = f"predict model.json {data} -o out.{suffix} --keep {','.join(names)}"
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return {name: read_back(tmp_path / f"out.{suffix}", name) for name in names}

    return kept


def source(origin, table):
    if origin == "parquet":
        pq.write_table(table, "rows.parquet", row_group_size=10)
        return "rows.parquet"
    if origin == "csv":
        cells = {name: texts(table[name].to_pylist()) for name in table.column_names}
        pd.DataFrame(cells).to_csv("rows.csv", index=False)
        return "rows.csv"
    if origin == "arrow":
        return table
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}.get
    frame = table.to_pandas(types_mapper=nullable if origin == "pandas" else pd.ArrowDtype)
    return frame if origin == "pandas" else dd.from_pandas(frame, npartitions=3)


def expected(table, names):
    return {name: texts(table[name].to_pylist()) for name in names}


@pytest.mark.parametrize("suffix", ["csv", "parquet", "zarr", "nc"])
@pytest.mark.parametrize("origin", ["csv", "parquet"])
def test_identifiers_are_kept(keep, origin, suffix):
    table = TABLE if origin == "csv" else TABLE.append_column("wide", WIDE)
    names = table.column_names[1:]
    assert keep(source(origin, table), suffix, names) == expected(table, names)


@pytest.mark.parametrize("origin", ["csv", "parquet", "arrow", "pandas", "dask"])
def test_identifiers_survive_conversion(keep, origin):
    table = TABLE if origin == "csv" else TABLE.append_column("wide", WIDE)
    names = table.column_names[1:]
    dm.convert(source(origin, table), "rows.zarr")
    assert keep("rows.zarr", "parquet", names) == expected(table, names)


@pytest.mark.parametrize("suffix", ["csv", "zarr", "nc"])
def test_identifiers_survive_a_second_conversion(keep, suffix):
    dm.convert(dm.convert(source("csv", TABLE), "first.zarr"), "rows.zarr")
    assert keep("rows.zarr", suffix, NAMES) == expected(TABLE, NAMES)


@pytest.mark.parametrize("converted", [False, True])
def test_masked_integers_of_netcdf_are_kept(keep, converted):
    with netCDF4.Dataset("rows.nc", "w") as file:
        file.createDimension("row", ROWS)
        file.createVariable("x", "f8", "row")[:] = TABLE["x"].to_numpy()
        values = TABLE["long"].fill_null(-1).to_numpy()
        file.createVariable("long", "i8", "row", fill_value=-1)[:] = values
    data = dm.convert("rows.nc", "rows.zarr") if converted else "rows.nc"
    assert keep(data, "parquet", ["long"]) == expected(TABLE, ["long"])


@pytest.mark.parametrize(("origin", "name"), [("csv", "padded"), ("parquet", "huge")])
def test_a_column_kept_as_text_is_still_a_feature(keep, origin, name):
    data = source(origin, TABLE.select(["x", name]))
    direct, converted = (dm.GaussianMixture().fit(X) for X in (data, dm.convert(data, "s.zarr")))
    assert list(converted.feature_names_in_) == ["x", name]
    np.testing.assert_allclose(converted.means_, direct.means_)


def test_a_shuffled_dask_frame_is_converted_with_its_rows_whole(tmp_path, monkeypatch):
    shrink_partitions(monkeypatch, 4096)
    monkeypatch.setattr("daskmix.data.writing.pieces.WAVE_BYTES", 1)
    frame = pd.DataFrame({"id": np.arange(3000), "twice": 2.0 * np.arange(3000)})
    lazy = dd.from_pandas(frame.assign(key=frame.id % 7), npartitions=6).shuffle("key")
    found = xr.load_dataset(dm.convert(lazy, tmp_path / "rows.zarr"), engine="zarr")
    assert sorted(found.id.values) == list(frame.id) and (found.twice == 2 * found.id).all()


def test_an_ordered_category_keeps_its_order(tmp_path):
    rng, order = np.random.default_rng(0), ["small", "medium", "large"]
    size = pd.Categorical(rng.choice(order, 300), order, ordered=True)
    frame = pd.DataFrame({"x": rng.normal(3 * (size.codes > 0)), "size": size})
    direct, converted = (
        dm.GaussianMixture(2, n_init=1).fit(X, features=["x"], covariates=["size"])
        for X in (frame, dm.convert(frame, tmp_path / "rows.zarr"))
    )
    assert converted.fitted_.encoding.design.columns == direct.fitted_.encoding.design.columns


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "value",
    [
        lambda row: 2**70 + row,
        lambda row: Decimal(2**60 + row),
        lambda row: Decimal(row) / 1000 + 1,
    ],
)
def test_python_objects_survive_conversion(keep, monkeypatch, value, lazy):
    shrink_partitions(monkeypatch, 2**20)
    values = [value(10 * row + 1) if row != 7 else None for row in range(1100)]
    frame = pd.DataFrame({"x": np.arange(1100.0), "id": pd.Series(values, dtype=object)})
    with dask.config.set({"dataframe.convert-string": False}):
        dm.convert(dd.from_pandas(frame, npartitions=1) if lazy else frame, "rows.zarr")
    assert keep("rows.zarr", "parquet", ["id"]) == {"id": texts(values)}


def test_a_store_with_verbatim_text_stays_readable(keep):
    store = shutil.copytree(Path(__file__).with_name("stores") / "verbatim.zarr", "rows.zarr")
    assert keep(store, "csv", ["id"]) == {"id": ["007", None, "010"]}
