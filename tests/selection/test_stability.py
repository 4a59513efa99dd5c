"""Stability counts separate clusters of any shape, and its figures match independent ones."""

from itertools import permutations

import numpy as np
import pytest
from sklearn.metrics import fowlkes_mallows_score

import daskmix as dm
from daskmix.core.tile import Tile
from daskmix.fitting import data_summary
from daskmix.selection.stability import _fowlkes_mallows
from tests.samples import blobs, three_blobs

SHAPES = {
    "gaussian": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.gamma(2, 0.7, size),
    "heavy-tailed": lambda rng, size: 0.7 * rng.standard_t(4, size),
}


def select(x, sizes, **arguments):
    estimator = dm.GaussianMixture(progress=False)
    return dm.select(estimator, x, n_components=sizes, criterion="stability", **arguments)


@pytest.mark.parametrize("rows", [400, 30_000])
@pytest.mark.parametrize("shape", SHAPES)
def test_it_counts_clusters_that_lie_in_stable_pairs(monkeypatch, shape, rows):
    monkeypatch.setattr(data_summary, "sample_size", lambda *_: 4000)
    rng, centres = np.random.default_rng(0), np.array([[0, 0], [10, 0], [0, 40], [12, 40]])
    x = SHAPES[shape](rng, (rows, 2)) + rng.choice(centres, rows, p=[0.5, 0.25, 0.15, 0.1])
    found = select(x, range(1, 7))
    table = found.table.set_index("n_components")
    assert found.best.n_components == table.stability.idxmax() == 4
    assert table.stability[4] > 0.95 and table.stability.drop(4).max() < 0.85
    assert np.isnan(table.stability[1]) and not found.cautions
    assert found.ranking().stability.dropna().is_monotonic_decreasing
    assert rows < 4000 or found.best.n_passes_ <= 12


def test_a_small_cluster_counts_beside_a_column_of_noise():
    x, _ = blobs([5000, 3000, 2000, 200], [[0, 0, 0], [10, 0, 0], [0, 10, 0], [10, 10, 0]])
    assert select(x, [3, 4, 5]).best.n_components == 4


def test_one_cluster_has_no_stable_size():
    with pytest.warns(UserWarning, match="no number of components is stable"):
        found = select(np.random.default_rng(0).normal(size=(500, 2)), [2, 3, 4])
    assert found.edge != "lower"


def test_structures_and_impossible_sizes_share_a_table():
    found = select(three_blobs(300, apart=8.0)[0], [2, 3, 400], covariance_type=["full", "diag"])
    assert found.best.n_components == 3 and found.table.chosen.sum() == 1
    assert found.table.status.str.startswith("failed").tolist() == [False] * 4 + [True] * 2


def test_the_index_is_scikit_learns():
    x, _ = three_blobs(5000, apart=2.0)
    options = {"init_params": "random_from_data", "max_iter": 1, "tol": 0, "progress": False}
    fits = [
        [dm.GaussianMixture(size, random_state=seed, **options).fit(x) for seed in range(3)]
        for size in (3, 4)
    ]
    expected = [
        fowlkes_mallows_score(fits[0][i].predict(x), fits[1][j].predict(x))
        for i, j in permutations(range(3), 2)
    ]
    models = [[each.fitted_.model for each in same_size] for same_size in fits]
    found = _fowlkes_mallows(*models, Tile(np.ascontiguousarray(x.T)))
    assert found == pytest.approx(np.mean(expected), abs=1e-3)
