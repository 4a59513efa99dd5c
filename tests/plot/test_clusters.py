"""A model with clusters is drawn by cluster."""

import numpy as np
import pytest
from matplotlib.contour import ContourSet

import daskmix as dm
from tests.plot.test_contours import enclosed
from tests.samples import clustered_moons


@pytest.mark.parametrize("plot", ["histogram", "contours", "pca", "weights"])
def test_a_legend_lists_the_clusters(plot, ax):
    model, table, _ = clustered_moons()
    getattr(dm.plot, plot)(model, table, *["x"] * (plot == "weights"), ax=ax)
    keys = [each.get_text() for each in ax.get_legend().get_texts()]
    assert [key for key in keys if key.startswith(("cl", "co"))] == ["cluster 0", "cluster 1"]


def test_each_cluster_has_one_curve_whose_area_is_its_share(ax):
    model, table, _ = clustered_moons()
    curves = dm.plot.histogram(model, table, range=(-3, 4), ax=ax).lines[2:]
    areas = [np.trapezoid(each.get_ydata(), each.get_xdata()) for each in curves]
    np.testing.assert_allclose(areas, model.predict_proba(table).mean(), atol=1e-3)


def test_each_cluster_has_one_outline(ax):
    model, _, _ = clustered_moons()
    draws, labels = model.sample(4000)
    dm.plot.contours(model, draws, ellipses=0.8, ax=ax)
    _, *own = (each.get_paths()[0] for each in ax.collections if isinstance(each, ContourSet))
    shares = [enclosed(path, np.asarray(draws)[labels == k]) for k, path in enumerate(own)]
    np.testing.assert_allclose(shares, [0.8, 0.8], atol=0.03)
