import pickle

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec

import daskmix as dm
from daskmix.data.formats.grids.zarr_chunks import ChunkReader
from tests.data.reading import contents, read, shrink_partitions

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

X = np.random.default_rng(0).normal(size=(50, 4))
LAYOUTS = [
    {},
    {"compressors": None, "serializer": BytesCodec(endian="big")},
    {"compressors": [ZstdCodec(), Crc32cCodec()]},
    {"compressors": BloscCodec()},
    {"compressors": GzipCodec(), "chunk_key_encoding": {"name": "v2", "separator": "."}},
    {"filters": TransposeCodec(order=(1, 0))},
    {"shards": (20, 4)},
    {"zarr_format": 2},
    {"zarr_format": 2, "order": "F", "compressors": None},
    {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
]


def store(path, values=X, **layout):
    return zarr.create_array(path, data=values, chunks=(10, 2), overwrite=True, **layout)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_read_as_zarr_reads_it(layout, tmp_path, monkeypatch):
    shrink_partitions(monkeypatch)
    array = store(tmp_path / "x", **layout)
    for each in (tmp_path / "x", array, array.store, store(zarr.storage.MemoryStore(), **layout)):
        assert_array_equal(read(each).x, array[:])


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 17), st.integers(1, 5), st.integers(1, 3), st.slices(50), st.slices(4))
def test_any_slice_of_any_chunking(rows, columns, count, first, second):
    shards = (count * rows, columns) if count > 1 else None
    array = zarr.create_array({}, data=X, chunks=(rows, columns), shards=shards)
    index = slice(first.start, first.stop), slice(second.start, second.stop)
    assert_array_equal(ChunkReader(array, dm.open(array))[index], X[index])


def test_a_pass_decodes_each_chunk_once(tmp_path, monkeypatch):
    shrink_partitions(monkeypatch)
    group = zarr.open_group(tmp_path)
    group.create_array("X", data=X, chunks=(3, 3))
    group.create_array("hour", data=X[:, 0], chunks=(2,))
    fetched, fetch = [], ChunkReader._fetch
    monkeypatch.setattr(ChunkReader, "_fetch", lambda s, k: fetched.append((s, k)) or fetch(s, k))
    found = read(tmp_path, covariates="hour")
    assert len(fetched) == len(set(fetched)) == 17 * 2 + 25
    assert_array_equal(found.x, X)
    assert_array_equal(found.covariates[0], X[:, 0])


@pytest.mark.parametrize("layout", [{}, LAYOUTS[5]])
def test_loads_are_small_and_work_from_another_folder(layout, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    packed = pickle.dumps(read(store("x.zarr", **layout)).source.partitions[0].load)
    monkeypatch.chdir("/")
    assert len(packed) < 5000
    assert_array_equal(pickle.loads(packed)().features, X)


@pytest.mark.parametrize("wrap", [str, zarr.open, lambda path: da.from_zarr(path) + 0])
@pytest.mark.parametrize(("layout", "key"), [({}, "c/3/1"), ({"zarr_format": 2}, "3.1")])
def test_an_absent_chunk_is_named_unless_accepted(layout, key, wrap, tmp_path):
    array = store(tmp_path, **layout)
    (tmp_path / key).unlink()
    with pytest.raises(dm.DataError, match=f"{key}.*missing_chunks='fill'"):
        read(wrap(str(tmp_path)))
    assert_array_equal(read(dm.open(wrap(str(tmp_path)), missing_chunks="fill")).x, array[:])


def test_a_shard_may_leave_out_a_chunk_but_must_itself_be_there(tmp_path):
    values = np.where(np.arange(50)[:, None] < 10, 0, X)
    store(tmp_path, values, shards=(20, 4))
    assert_array_equal(read(tmp_path).x, values)
    (tmp_path / "c/1/0").unlink()
    with pytest.raises(dm.DataError, match="c/1/0"):
        read(tmp_path)


def test_a_chunk_removed_later_is_named(tmp_path):
    source = read(store(tmp_path)).source
    (tmp_path / "c/4/0").unlink()
    with pytest.raises(dm.DataError, match="c/4/0"):
        contents(source)


@pytest.mark.parametrize("wrap", [str, xr.open_zarr, lambda path: xr.open_zarr(path, chunks=None)])
@pytest.mark.parametrize("dtype", [int, float])
def test_absent_chunks_with_a_missing_fill_value_are_missing(dtype, wrap, tmp_path):
    fill = {"fill_value": np.nan if dtype is float else 0}
    dataset = xr.Dataset({"v": ("row", np.arange(1, 7, dtype=dtype))})
    dataset.chunk(2).to_zarr(tmp_path / "s", encoding={"v": fill})
    (tmp_path / "s/v/c/1").unlink()
    if dtype is int:
        with pytest.raises(dm.DataError, match="c/1"):
            read(wrap(tmp_path / "s"))
    else:
        assert_array_equal(read(wrap(tmp_path / "s")).x[:, 0], [1, 2, np.nan, np.nan, 5, 6])


@pytest.mark.parametrize("layout", LAYOUTS[:7])
def test_a_truncated_chunk_is_named(layout, tmp_path):
    store(tmp_path, **layout)
    chunk = tmp_path / ("1.0" if "chunk_key_encoding" in layout else "c/1/0")
    chunk.write_bytes(chunk.read_bytes()[:-9])
    with pytest.raises(dm.DataError, match=r"1.0' is corrupt"):
        read(tmp_path)


def test_a_flipped_bit_is_caught_by_the_checksum(tmp_path):
    chunk = dm.convert(X, tmp_path / "x.zarr") / "c/0/0"
    damaged = bytearray(chunk.read_bytes())
    damaged[100] ^= 1
    chunk.write_bytes(damaged)
    with pytest.raises(dm.DataError, match=r"c/0/0.*checksum"):
        read(tmp_path / "x.zarr")


def test_a_rewritten_store_gives_the_new_values(tmp_path):
    read(store(tmp_path))
    store(tmp_path, X[:20] + 1)
    assert_array_equal(read(tmp_path).x, X[:20] + 1)


@pytest.mark.parametrize("version", [2, 3])
def test_an_array_inside_an_xarray_group_is_decoded(version, tmp_path):
    packing = {
        "v": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -9},
        "f": {"_FillValue": -1.0},
    }
    values = ("row", [1.5, np.nan, 3.0])
    xr.Dataset({"v": values, "f": values}).to_zarr(
        tmp_path / "s", encoding=packing, zarr_format=version
    )
    for each in (tmp_path / "s/v", dm.open(tmp_path / "s", group="f")):
        assert_array_equal(read(each).x[:, 0], values[1])
