"""Runs of rows of any length reach a store in whole chunks."""

from itertools import accumulate, pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daskmix.data.outputs.whole_chunks import WholeChunks


class Recorder:
    def __init__(self, rows, chunk):
        self.shape, self.chunks, self.writes = (rows, 2), (chunk, 2), []
        self.dtype = np.dtype(int)

    def __setitem__(self, rows, values):
        assert rows.stop - rows.start == len(values)
        self.writes.append((rows.start, values))


@given(st.lists(st.integers(1, 30), min_size=1), st.integers(1, 40))
def test_each_chunk_is_written_once_with_its_rows(lengths, chunk):
    values = np.arange(2 * sum(lengths)).reshape(-1, 2)
    writer = WholeChunks(store := Recorder(len(values), chunk))
    for start, stop in pairwise(accumulate(lengths, initial=0)):
        writer[(slice(start, stop),)] = values[start:stop]
    assert all(start % chunk == 0 and own[0, 0] == 2 * start for start, own in store.writes)
    assert np.array_equal(np.concatenate([own for _, own in store.writes]), values)
