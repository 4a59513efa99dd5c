from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import daskmix as dm
from daskmix.data.scheduler import Deferred
from daskmix.data.writing.results import Result, write_results
from tests.data.reading import read, shrink_partitions

pytestmark = pytest.mark.filterwarnings("ignore:.*Zarr (V3|format 3) specification")

FRAME = pd.DataFrame(
    {
        "x": np.arange(30) + 0.5,
        "id": 2**60 + np.arange(30),
        "zip/code": [f"{n:05d}" for n in range(30)],
        "when": pd.date_range("2020", periods=30),
    }
)
FORMATS = ["zarr", "nc", "parquet", "csv", "tsv.gz"]


def write(X, target, keep=(), wrap=lambda values: values, **roles):
    """Write the first feature as a label, and its sign as a probability."""
    found = read(X, **roles)

    def results(partition):
        first = wrap(found.x[partition.start : partition.start + partition.rows, :1])
        return [first[:, 0], np.hstack([first, -first])]

    graph = {("results", each.start): (partial(results, each),) for each in found.source.partitions}
    names = {"label": None, "p": [0, 1]}
    layouts = {name: Result(columns) for name, columns in names.items()}
    write_results(X, found.source, Deferred(graph, list(graph)), layouts, target, keep=keep)


def load(path):
    if path.suffix in (".zarr", ".nc"):
        return xr.load_dataset(path, engine="zarr" if path.suffix == ".zarr" else None)
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    return pd.read_csv(path, sep="," if path.suffix == ".csv" else "\t", dtype={"zip/code": str})


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("origin", ["parquet", "csv", "zarr", "pandas"])
def test_identifiers_are_carried_unchanged(origin, suffix, tmp_path, monkeypatch):
    shrink_partitions(monkeypatch, 64)
    given = tmp_path / f"in.{origin}"
    if origin == "zarr":
        dm.convert(FRAME, given)
    elif origin != "pandas":
        getattr(FRAME, f"to_{origin}")(given, index=False)
    target = tmp_path / f"out.{suffix}"
    write(FRAME if origin == "pandas" else given, target, ["id", "zip/code", "when"], features="x")
    result, gridded = load(target), suffix in ("zarr", "nc")
    assert_array_equal(result["label"], FRAME.x)
    assert_array_equal(result["p"].sel(component=1) if gridded else result["p_1"], -FRAME.x)
    assert result["id"].to_numpy().tolist() == FRAME.id.tolist()
    assert_array_equal(result["zip_code" if gridded else "zip/code"], FRAME["zip/code"])
    assert_array_equal(pd.to_datetime(result["when"].to_numpy()), FRAME.when)


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_cube_keeps_its_coordinates(suffix, tmp_path, monkeypatch):
    shrink_partitions(monkeypatch, 32)
    coords = {"lat": [5.0, 4.0, 3.0], "time": pd.date_range("2020", periods=8)}
    cube = xr.DataArray(np.arange(24.0).reshape(3, 8), coords, name="label")
    cube = cube.assign_coords(zone=("lat", ["a", "b", "c"]))
    cube.to_dataset(name="v").chunk(lat=2, time=3).to_zarr(tmp_path / "in.zarr")
    write(tmp_path / "in.zarr", tmp_path / f"out.{suffix}", ["zone"], feature_dims=[])
    result = load(tmp_path / f"out.{suffix}")
    if isinstance(result, pd.DataFrame):
        result = (
            result.assign(time=pd.to_datetime(result.time)).set_index(["lat", "time"]).to_xarray()
        )
    assert_array_equal(result["label"].sel(coords), cube)
    assert set(result["zone"].sel(lat=3).values.ravel()) == {"c"}


def test_each_partition_is_computed_once(tmp_path, monkeypatch):
    shrink_partitions(monkeypatch, 16)
    monkeypatch.setattr("daskmix.data.writing.pieces.WAVE_BYTES", 1)
    seen = []

    def counted(values):
        seen.append(len(values))
        return values

    write(FRAME, tmp_path / "out.csv", wrap=counted, features="x")
    assert len(seen) > 2
    assert sum(seen) == 30


def test_text_cannot_become_a_formula(tmp_path):
    notes = ["=1+1", "@SUM(A1)", "+cmd|x", "-2+3", "\t=1", "-5.5", "a=b", "plain"]
    write(pd.DataFrame({"x": -1.0, "=note": notes}), tmp_path / "out.csv", ["=note"])
    result = load(tmp_path / "out.csv")
    assert result["'=note"].tolist() == [f"'{note}" for note in notes[:5]] + notes[5:]
    assert (result.label == -1).all()


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_failure_leaves_the_earlier_output_and_nothing_else(suffix, tmp_path, monkeypatch):
    shrink_partitions(monkeypatch, 16)
    target = tmp_path / f"out.{suffix}"
    for _ in range(2):
        write(FRAME, target, features="x")

    def fail(block):
        if block.max() > 29:
            raise KeyboardInterrupt
        return block * 0

    with pytest.raises(KeyboardInterrupt):
        write(FRAME, target, wrap=fail, features="x")
    assert list(tmp_path.iterdir()) == [target]
    assert_array_equal(load(target)["label"], FRAME.x)


def test_input_and_other_folders_are_never_touched(tmp_path):
    (tmp_path / "in").mkdir()
    file = tmp_path / "in/a.parquet"
    FRAME.to_parquet(file)
    (tmp_path / "link.parquet").symlink_to(file)
    store = dm.convert(FRAME, tmp_path / "in.zarr")
    write(FRAME, tmp_path / "old.zarr")
    (tmp_path / "old.zarr/notes.txt").touch()
    before = sorted(tmp_path.rglob("*"))
    for given, target, message in [
        (file, file, "overwrite the input"),
        (file, tmp_path / "link.parquet", "overwrite the input"),
        (file.parent, tmp_path / "in/b.csv", "part of it"),
        (tmp_path / "in/*.parquet", tmp_path / "in/b.parquet", "part of it"),
        (store / "x", store, "overwrite the input"),
        (file, store, "remove it yourself"),
        (file, tmp_path / "old.zarr", "remove it yourself"),
        (file, tmp_path / "out.xlsx", "end it in"),
    ]:
        with pytest.raises(dm.DataError, match=message):
            write(given, target)
    assert sorted(tmp_path.rglob("*")) == before
