"""Contours, ellipses and projections hold what they claim to."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from matplotlib.path import Path
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

import daskmix as dm
from tests.samples import three_blobs


def enclosed(path, points):
    """The share of the points that are within an odd number of the path's loops."""
    return np.mean(sum(Path(loop).contains_points(points) for loop in path.to_polygons()) % 2)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (dm.Gaussian(), {"preparation": dm.Preparation(standardize=True)}),
        (dm.Gaussian("diag"), {}),
        (dm.StudentT(5), {}),
        (dm.FactorAnalyzer(1), {}),
        (dm.Gamma(), {}),
    ],
)
def test_outlines_enclose_their_share_of_the_model_s_own_draws(family, options, ax):
    x, labels = three_blobs(600, apart=6)
    x = (x @ [[1, 0, 0.7], [0, 1, 0], [0, 0, 1]] + 12) * [1, 1, 30]
    model = dm.Mixture(family, 3, **options).fit(x, init_labels=labels)
    draws, labels = model.sample(9000)
    dm.plot.contours(model, draws, [2, 0], levels=[0.5, 0.9], ellipses=0.8, ax=ax)
    mixture, *own = (each for each in ax.collections if isinstance(each, ContourSet))
    points = draws[:, [2, 0]]
    shares = [enclosed(path, points) for path in mixture.get_paths()]
    np.testing.assert_allclose(shares, [0.9, 0.5], atol=0.02)
    paths = [each.get_paths()[0] for each in own] or [each.get_path() for each in ax.patches]
    shares = [enclosed(paths[k], points[labels == k]) for k in range(3)]
    np.testing.assert_allclose(shares, 0.8, atol=0.03)


def test_regressions_are_drawn_as_their_lines(ax):
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    table = pd.DataFrame({"x": x, "y": rng.normal(np.where(rng.random(300) < 0.5, 3, -2) * x, 0.5)})
    model = dm.Mixture(dm.Regression(["x"]), 2).fit(table)
    dm.plot.contours(model, table, ax=ax)
    found = [np.polyfit(*each.get_data(), 1)[::-1] for each in ax.lines]
    np.testing.assert_allclose(found, model.coefficients_)


def test_the_default_plane_is_where_the_components_differ(ax):
    x, labels = three_blobs()
    x = np.column_stack([np.random.default_rng(1).normal(size=len(x)), x])
    dm.plot.contours(dm.GaussianMixture(3).fit(x, init_labels=labels), x, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x1", "x2")


def test_principal_scores_match_scikit_learn_s_and_an_outlier_does_not_turn_them(ax):
    x, labels = three_blobs()
    model = dm.GaussianMixture(3).fit(x, init_labels=labels)
    found = dm.plot.pca(model, np.vstack([x, [1e9, 0, 0]]), ax=ax).collections[0].get_offsets()
    found, expected = found[np.abs(found[:, 0]) < 1e3], PCA(2).fit_transform(scale(x))
    np.testing.assert_allclose(
        np.sort(np.abs(found), axis=0), np.sort(np.abs(expected), axis=0), atol=0.1
    )
    assert max(np.abs(ax.get_xlim())) < 10


def test_tsne_keeps_the_components_apart(ax):
    x, labels = three_blobs(apart=10)
    model = dm.GaussianMixture(3).fit(x, init_labels=labels)
    dots = dm.plot.tsne(model, x, n_samples=60, ax=ax).collections[0]
    colours = np.unique(dots.get_facecolors(), axis=0, return_inverse=True)[1]
    places = np.asarray(dots.get_offsets())
    assert len(places) == 60 and set(colours) == {0, 1, 2}
    assert KNeighborsClassifier(3).fit(places, colours).score(places, colours) > 0.95
