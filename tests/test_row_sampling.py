"""Every way of drawing rows gives the same rows for any chunking, and never a skipped one."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from daskmix.core.tile import Tile
from daskmix.engine.reduction import tree_sum
from daskmix.row_sampling import RowNumbers, UniformSample

ROWS, KEY = 20_000, 2**40 + 7
USABLE = np.flatnonzero(np.arange(ROWS) % 5)


def tiles(step):
    """Tiles whose one feature is the row's number, with every fifth row skipped."""
    for start in range(0, ROWS, step):
        own = USABLE[(start <= USABLE) & (start + step > USABLE)]
        yield Tile(own[None].astype(float), start=start, kept=own - start)


def independent(step):
    return np.concatenate([t.x[0, RowNumbers.of(t).draw(KEY, 0.1)] for t in tiles(step)])


def stratified(step):
    return np.concatenate([t.start + RowNumbers.of(t).draw_one_in(10, KEY) for t in tiles(step)])


def of_fixed_size(step):
    return tree_sum(map(UniformSample(1600, ROWS, KEY), tiles(step))).tile.x[0]


@pytest.mark.parametrize("draw", [independent, stratified, of_fixed_size])
def test_a_sample_is_uniform_over_the_usable_rows_for_any_chunking(draw):
    drawn = draw(ROWS)
    assert_array_equal(draw(777), drawn)
    assert np.isin(drawn, USABLE).all()
    assert len(set(drawn)) == len(drawn)
    assert np.histogram(drawn, 4, (0, ROWS))[0] == pytest.approx([400] * 4, rel=0.2)
