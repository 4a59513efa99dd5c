import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskmix as dm
from daskmix.search.proposals import _cells
from daskmix.search.starts import NAMED_STARTS
from tests.samples import accuracy, blobs, three_blobs


@pytest.mark.parametrize("name", NAMED_STARTS)
def test_each_named_start_finds_plain_clusters(name):
    x, labels = three_blobs(apart=7)
    model = dm.GaussianMixture(3, init_params=name, n_init=5).fit(x)
    assert accuracy(model.predict(x), labels) > 0.99
    assert (np.diff(model.means_[:, 0]) > 0).all()


@pytest.mark.parametrize("rows", [900, 500_000])
def test_labels_start_with_one_m_step_over_all_labelled_rows(rows):
    x, labels = three_blobs(rows)
    labels = np.where(np.arange(rows) % 5, 2 - labels, -1)
    model = dm.GaussianMixture(3, max_iter=0).fit(x, init_labels=labels)
    assert_allclose(model.means_, [x[labels == k].mean(axis=0) for k in range(3)], atol=1e-11)
    assert_allclose(model.covariances_, [np.cov(x[labels == k].T, bias=True) for k in range(3)])
    assert_allclose(model.weights_, np.bincount(labels[labels >= 0]) / (labels >= 0).sum())


def test_given_means_keep_their_numbering():
    x, _ = blobs([300, 300, 300], [0, 6, 12])
    model = dm.GaussianMixture(3, means_init=[[11], [-1], [5]]).fit(x)
    assert_allclose(model.means_.ravel(), [12, 0, 6], atol=0.2)


def test_a_warm_start_continues_where_the_fit_stopped():
    x, _ = three_blobs(apart=2)
    settings = {"algorithm": "em", "tol": 0, "means_init": x[:3]}
    twice = dm.GaussianMixture(3, max_iter=4, warm_start=True, **settings).fit(x).fit(x)
    assert_allclose(twice.means_, dm.GaussianMixture(3, max_iter=8, **settings).fit(x).means_)
    assert twice.set_params(covariance_type="diag").fit(x).covariances_.shape == (3, 3)


def test_the_same_seed_gives_the_same_fit():
    x, _ = three_blobs(30_000, apart=2)
    first, second = (dm.GaussianMixture(4, random_state=5).fit(x) for _ in range(2))
    assert_array_equal(first.covariances_, second.covariances_)


def test_the_search_places_each_of_many_clusters():
    means = 7 * np.indices((5, 5)).reshape(2, -1).T
    x, labels = blobs(np.random.default_rng(1).integers(30, 400, 25), means)
    assert accuracy(dm.GaussianMixture(25).fit_predict(x), labels) > 0.99


@pytest.mark.parametrize("rows", [3000, 400_000])
def test_min_weight_drops_small_components(rows):
    x, _ = blobs([rows // 2, rows // 2, rows // 200], [0, 8, 16])
    model = dm.GaussianMixture(3, min_weight=0.02).fit(x)
    assert model.n_components_ == 2 and model.converged_ and model.weights_.min() > 0.4


def test_merge_within_merges_close_components_in_any_units():
    x, _ = blobs([2000, 2000, 2000], [[0, 0], [2.5, 0], [0, 12]])
    x *= [1e-4, 1e5]
    assert dm.GaussianMixture(3, merge_within=2).fit(x).n_components_ == 3
    merged = dm.GaussianMixture(3, merge_within=3).fit(x)
    assert_allclose(sorted(merged.weights_), [1 / 3, 2 / 3], atol=0.01)


@pytest.mark.parametrize("rows", [64, 100, 777])
def test_the_cells_of_a_tree_have_the_variances_of_their_rows(rows):
    y = 1e6 + np.random.default_rng(rows).normal(size=(2, rows))
    levels = list(_cells(y))
    assert levels
    for edges, variances in levels:
        expected = [part.var(axis=1) for part in np.split(y, edges[1:-1], axis=1)]
        np.testing.assert_allclose(variances.T, expected, rtol=1e-8)
