"""Runs of rows of any length reach a store in whole chunks."""

from itertools import accumulate, pairwise

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from daskmix.data.scheduler import background_tasks
from daskmix.data.schema.boxes import boxes
from daskmix.data.writing.whole_chunks import ChunkWriter, WholeChunks, checked_layout


class Recorder:
    def __init__(self, rows, chunk):
        self.shape, self.chunks, self.writes = (rows, 2), (chunk, 2), []

    def write_rows(self, start, runs):
        self.writes.append((start, np.concatenate(runs)))


@given(st.lists(st.integers(1, 30), min_size=1), st.integers(1, 40))
def test_each_chunk_is_written_once_with_its_rows(lengths, chunk):
    values = np.arange(2 * sum(lengths)).reshape(-1, 2)
    writer = WholeChunks(store := Recorder(len(values), chunk))
    for start, stop in pairwise(accumulate(lengths, initial=0)):
        writer[(slice(start, stop),)] = values[start:stop]
    assert [start for start, _ in store.writes] == list(range(0, len(values), chunk))
    assert all(own[0, 0] == 2 * start for start, own in store.writes)
    assert np.array_equal(np.concatenate([own for _, own in store.writes]), values)


@pytest.mark.parametrize("dtype", ["f8", "i2", "bool"])
@pytest.mark.parametrize("tail", [(), (3,)])
def test_zarr_reads_chunks_that_were_written_from_several_runs(dtype, tail, tmp_path):
    values = np.random.default_rng(0).integers(0, 3, (23, *tail)).astype(dtype)
    layout = {"shape": values.shape, "chunks": (5, *tail), "dtype": dtype, **checked_layout()}
    with background_tasks() as submit:
        writer = WholeChunks(ChunkWriter(zarr.create_array(tmp_path, **layout), submit))
        for box in boxes(((1, 2, 9, 3, 6, 2),)):
            writer[box] = np.asfortranarray(values[box])
    assert np.array_equal(zarr.open_array(tmp_path)[:], values)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "u8", "bool"])
@pytest.mark.parametrize("cuts", [((7,), (5,)), ((3, 3, 1), (4, 1)), ((2, 5), (3, 2))])
def test_the_files_are_those_that_zarr_writes(dtype, cuts, tmp_path):
    values = np.random.default_rng(0).integers(0, 3, (7, 5, 2)).astype(dtype)
    layout = {"shape": values.shape, "chunks": (3, 2, 2), "dtype": dtype, **checked_layout()}
    zarr.create_array(tmp_path / "theirs", **layout)[:] = values
    with background_tasks() as submit:
        writer = ChunkWriter(zarr.create_array(tmp_path / "ours", **layout), submit)
        for box in boxes(cuts):
            writer[box] = np.asfortranarray(values[box].astype(values.dtype.newbyteorder(">")))
    ours, theirs = (
        {each.relative_to(folder): each.read_bytes() for each in folder.glob("c/*/*/*")}
        for folder in (tmp_path / "ours", tmp_path / "theirs")
    )
    assert len(ours) == 9
    assert ours == theirs


def test_a_write_that_fails_on_a_thread_is_raised(tmp_path):
    rows = 2**14  # enough for a thread to write them
    array = zarr.create_array(tmp_path, shape=rows, chunks=rows, dtype="f8", **checked_layout())
    (tmp_path / "c").touch()
    with pytest.raises(FileExistsError), background_tasks() as submit:
        ChunkWriter(array, submit)[(slice(0, rows),)] = np.ones(rows)
