"""The clustering estimator, its tree, and combine."""

import pickle

import dask.array as da
import numpy as np
import pytest
from scipy.cluster import hierarchy
from sklearn.base import clone, is_clusterer
from sklearn.metrics import adjusted_rand_score

import daskmix as dm
from daskmix.plot.merge_tree import tree


@pytest.fixture(scope="module")
def x():
    rng = np.random.default_rng(0)
    return rng.lognormal(0, 0.5, (3000, 2)) + 8 * rng.integers(3, size=(3000, 1))


@pytest.fixture(scope="module")
def model(x):
    return dm.MixtureClustering().fit(x)


def test_a_cluster_has_the_probability_of_its_components(model, x):
    members = np.eye(3)[model.clusters_]
    assert model.n_components_ > model.n_clusters_ == 3
    np.testing.assert_allclose(model.predict_proba(x), model.mixture_.predict_proba(x) @ members)
    np.testing.assert_allclose(model.weights_, model.mixture_.weights_ @ members)


def test_every_cut_is_scipys(model):
    linkage = model.linkage_.copy()
    assert hierarchy.is_valid_linkage(linkage)
    assert hierarchy.is_monotonic(linkage)
    linkage[:, 2] = np.arange(len(linkage))  # SciPy cannot cut between equal heights
    for count in range(1, model.n_components_ + 1):
        expected = hierarchy.fcluster(linkage, count, "maxclust")
        assert adjusted_rand_score(expected, model.cut(count).clusters_) == 1
    assert model.cut(1).cut("auto").n_clusters_ == model.n_clusters_ == 3


def test_it_grows_enough_components_for_the_clusters_asked_for():
    x = np.random.default_rng(0).normal(size=(500, 1))
    assert dm.MixtureClustering(n_clusters=3).fit(x).n_clusters_ == 3


def test_combine_gives_the_same_tree_for_any_chunks(model, x):
    again = dm.combine(model.mixture_, da.from_array(x, chunks=(700, 2)))
    np.testing.assert_allclose(again.linkage_, model.linkage_, atol=1e-9)
    assert dm.combine(model.mixture_, x, 2).n_clusters_ == 2


def test_combine_takes_the_components_that_a_bayesian_fit_uses(x):
    bayesian = dm.BayesianGaussianMixture(12).fit(x[:1500])
    combined = dm.combine(bayesian, x)
    assert (combined.n_components_, combined.n_clusters_) == (bayesian.n_active_, 3)


def test_it_survives_saving_pickling_and_cloning(model, x, tmp_path):
    model.save(tmp_path / "model.json")
    copies = (
        dm.load(tmp_path / "model.json"),
        pickle.loads(pickle.dumps(model)),
        clone(model).fit(x),
    )
    for copy in copies:
        assert is_clusterer(copy)
        assert copy.get_params() == model.get_params()
        np.testing.assert_array_equal(copy.predict(x), model.labels_)


def test_a_checkpoint_gives_the_same_clusters(model, x, tmp_path):
    for _ in range(2):
        again = dm.MixtureClustering(checkpoint=tmp_path).fit(x)
        np.testing.assert_array_equal(again.clusters_, model.clusters_)


def test_a_warm_start_keeps_the_family_the_numbers_and_the_names():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 8)) + 5 * rng.integers(2, size=(200, 1))
    first = dm.MixtureClustering().fit(x).rename(["low", "high"])
    family, labels = first.mixture_.family, first.labels_
    first.set_params(warm_start=True).fit(x[::-1] + 0.1)
    assert first.mixture_.family == family != dm.Gaussian()
    assert first.get_feature_names_out().tolist() == ["low", "high"]
    np.testing.assert_array_equal(first.labels_[::-1], labels)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_clusters": 0}, "n_clusters"),
        ({"n_clusters": 5, "n_components": 3}, "only 3 components"),
        ({"n_clusters": 10**6}, "more than the rows"),
        ({"n_components": "many"}, "n_components"),
        ({"component_names": ["a"]}, "needs a number for n_components"),
    ],
)
def test_bad_arguments_are_named(x, arguments, message):
    with pytest.raises(ValueError, match=message):
        dm.MixtureClustering(**arguments).fit(x)


def test_the_plot_draws_each_merge_at_its_height(model):
    from matplotlib.figure import Figure

    lines = tree(model, ax=Figure().subplots()).lines[: model.n_components_ - 1]
    np.testing.assert_allclose([line.get_ydata()[1] for line in lines], model.linkage_[:, 2])
    with pytest.raises(ValueError, match="no clusters"):
        tree(model.mixture_)
