"""Histograms that add up."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from daskmix.data.schema.columns import as_coded
from daskmix.engine.reduction import tree_sum
from daskmix.plot.bins import EVERYWHERE, BinnedSums, LevelSums


def sums_of(values, window=EVERYWHERE):
    return BinnedSums.of(
        np.array(values), np.ones(len(values)), np.empty((0, len(values))), 64, window
    )


@given(st.lists(st.lists(st.floats(-1e90, 1e90), min_size=1, max_size=20), min_size=1, max_size=6))
@example([[0.0, -1e-302], [1e24]])
def test_any_split_of_the_rows_gives_the_same_bins(parts):
    values = np.concatenate(parts)
    whole, added = sums_of(values), tree_sum(map(sums_of, parts))
    assert whole.width == added.width and len(whole.sums) <= 64
    np.testing.assert_array_equal(whole.sums[:, 0], added.sums[:, 0])
    expected = np.unique(values // whole.width, return_counts=True)[1]
    np.testing.assert_array_equal(added.points().weights, expected)


def test_missing_values_and_values_beyond_the_window_are_passed_over():
    points = sums_of([np.nan, -np.inf, 1.0, 1.0, 3.0, 50.0], (0.0, 10.0)).points()
    assert (points.places.tolist(), points.weights.tolist()) == ([1, 3], [2, 1])
    assert sums_of([np.nan]) is None


def test_a_level_that_stands_twice_keeps_all_its_rows():
    column = as_coded(np.array(["a", b"a", "b", "a"], object))
    tally = LevelSums.of("site", column, np.ones(4), np.empty((0, 4)))
    assert tally.levels == ("a", "b") and tally.points().weights.tolist() == [3, 1]
