"""A merge tree cuts as SciPy's does, and a grouping pools as the rows themselves would."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy

from daskmix.mixture.grouping import Grouping
from daskmix.mixture.merge_tree import MergeTree


@pytest.mark.parametrize("count", range(1, 13))
def test_every_cut_has_scipys_clusters(count):
    linkage = hierarchy.linkage(np.random.default_rng(0).normal(size=(12, 2)), "average")
    merges = tuple(map(tuple, linkage[:, :2].astype(int).tolist()))
    tree = MergeTree(merges, tuple(linkage[:, 2]), 3).cut(count)
    assert_array_equal(tree.clusters, hierarchy.cut_tree(linkage, count).ravel())


@pytest.mark.parametrize(
    ("merges", "heights", "count", "message"),
    [
        (((0, 1), (1, 2)), (0, 1), 2, "once"),
        (((0, 3), (1, 2)), (0, 1), 2, "once"),
        (((0, 1), (2, 3)), (0, np.nan), 2, "finite"),
        (((0, 1), (2, 3)), (0, 1), 4, "only 3 components"),
        (((0, 1), (2, 3)), (0, 1), 0, "n_clusters"),
    ],
)
def test_what_is_no_tree_is_refused(merges, heights, count, message):
    with pytest.raises(ValueError, match=message):
        MergeTree(merges, heights, count)


def test_a_groups_moments_are_those_of_its_rows_together():
    rng, sizes = np.random.default_rng(0), np.array([30, 50, 120])
    rows = [rng.normal(k, 1 + k, (size, 2)) for k, size in enumerate(sizes)]
    weights = np.append(sizes, 10) / 210
    grouping = Grouping("cluster", [0, 1, "noise"], np.array([0, 1, 0, 2]), weights, noisy=True)
    found = grouping.moments(*(np.array([f(own, 0) for own in rows]) for f in (np.mean, np.std)))
    joined = [np.vstack([rows[0], rows[2]]), rows[1]]
    assert_allclose(found, [[f(own, 0) for own in joined] for f in (np.mean, np.std)])
    assert_allclose(grouping.shares, np.array([150, 50, 10]) / 210)
