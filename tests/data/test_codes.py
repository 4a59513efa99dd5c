"""Codes keep their spelling and their meaning, wherever in the rows they first show."""

import datetime
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import daskmix as dm
from daskmix.cli.main import main
from tests.data.reading import read

pytestmark = pytest.mark.filterwarnings("ignore:.*Zarr (V3|format 3) specification")

ROWS = 300
X = np.random.default_rng(0).normal(size=ROWS)


@pytest.fixture(autouse=True)
def _small_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("daskmix.data.formats.text.layout.SAMPLE_CHARACTERS", 1000)
    monkeypatch.setattr("daskmix.data.formats.text.blocks.BLOCK_CHARACTERS", 1000)


def write(codes, path="rows.csv"):
    pd.DataFrame({"x": X[: len(codes)], "code": codes}).to_csv(path, index=False)
    return path


def kept(data, output="out.parquet"):
    dm.GaussianMixture(1).fit({"x": X}).save("model.json")
    run = CliRunner().invoke(main, ["predict", "model.json", data, "-o", output, "--keep", "code"])
    assert run.exit_code == 0, run.output
    if output.endswith(".csv"):
        return pd.read_csv(output, dtype=str).code.tolist()
    return pq.read_table(output)["code"].to_pylist()


@pytest.mark.parametrize("late", ["1.10", "042.0"])
def test_a_late_code_with_a_point_keeps_its_zeros(late):
    codes = [f"1.{row % 9 + 1}" for row in range(ROWS - 1)] + [late]
    assert kept(write(codes)) == codes
    assert kept(str(dm.convert("rows.csv", "rows.zarr"))) == codes
    assert read("rows.zarr", features=["code"]).x.ravel().tolist() == [*map(float, codes)]


def test_prices_stay_numbers_and_keep_their_spelling_in_text():
    prices = [f"{row / 20:.2f}" for row in range(ROWS)]
    assert kept(write(prices)) == [*map(float, prices)]
    assert kept(str(dm.convert("rows.csv", "rows.zarr"))) == [*map(float, prices)]
    assert kept("rows.csv", "out.csv") == prices


@pytest.mark.parametrize("late", ["4+", "01", "1234567890123456789"])
def test_declared_codes_may_prove_to_be_text(late):
    codes = [str(row % 3) for row in range(ROWS - 1)] + [late]
    data = dm.open(write(codes), categorical=["code"])
    fitted = read(data, covariates="code")
    assert fitted.covariates == [codes]
    assert read("rows.csv", fitted.schema).covariates == [codes]
    few = dm.open(write(codes[:9], "few.csv"), categorical=["code"])
    assert read(few, fitted.schema).covariates == [codes[:9]]
    assert read(dm.convert(data, "rows.zarr"), covariates="code").covariates == [codes]


def stored(values, kind=None):
    pq.write_table(pa.table({"x": X[: len(values)], "code": pa.array(values, kind)}), "t.parquet")
    return "t.parquet"


def test_a_uuid_is_written_as_its_usual_text():
    codes = [uuid.UUID(int=2**128 - 1 - row) for row in range(3)]
    path = stored([code.bytes for code in codes], pa.uuid())
    assert kept(path, "out.csv") == kept(str(dm.convert(path, "t.zarr"))) == [*map(str, codes)]


def test_bytes_that_are_no_text_stay_distinct():
    path = stored([b"\xff", b"\xfe", b"a"])
    assert kept(path, "out.csv") == kept(str(dm.convert(path, "t.zarr"))) == [r"\xff", r"\xfe", "a"]


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)])
def test_dates_far_from_now_survive_conversion(order):
    days = [datetime.date(9999, 12, 31), datetime.date(2020, 1, 1), None]
    days = [days[at] for at in order]
    found = kept(str(dm.convert(stored(days), "t.zarr")))
    assert [each and each.date() for each in found] == days


def test_no_identifier_is_stored_as_missing():
    with pytest.raises(dm.DataError, match="'code' holds both missing values and 1844"):
        dm.convert(stored([2**64 - 1, None, 1], pa.uint64()), "t.zarr")
    assert kept(str(dm.convert(stored([2**64 - 1, 1], pa.uint64()), "t.zarr"))) == [2**64 - 1, 1]
