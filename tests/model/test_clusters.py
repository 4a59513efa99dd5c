"""A model with a merge tree answers by cluster."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import daskmix as dm
from daskmix.mixture.merge_tree import MergeTree
from daskmix.model.fitted import FittedMixture
from daskmix.model.tables import component_table, pair_table

TREE = MergeTree(((0, 2), (1, 3)), (0.1, 0.9), 2)
RNG = np.random.default_rng(0)
LABELS = np.arange(900) % 3
TABLE = pd.DataFrame({"x": RNG.normal(2 * LABELS), "y": RNG.normal(size=900)})
TABLE = TABLE.assign(z=RNG.normal(LABELS))


@pytest.fixture(scope="module")
def plain():
    model = dm.GaussianMixture(
        3, noise=True, means_init=[[0, 0], [2, 0], [4, 0]], max_iter=3, tol=0
    )
    return model.fit(TABLE, covariates="z").fitted_


def by_cluster(columns):
    columns = np.asarray(columns)
    return np.column_stack([columns[:, 0] + columns[:, 2], columns[:, 1], columns[:, 3]])


def test_a_clusters_probability_is_the_sum_of_its_components(plain):
    joined = replace(plain, tree=TREE)
    expected = by_cluster(plain.predict(TABLE, None, "probability"))
    assert_allclose(joined.predict(TABLE, None, "probability"), expected)
    assert_array_equal(joined.predict(TABLE), expected.argmax(axis=1))
    assert_allclose(joined.predict(TABLE, None, "uncertainty"), 1 - expected.max(axis=1))
    assert_allclose(joined.predict_weights(TABLE), by_cluster(plain.predict_weights(TABLE)))


def test_the_most_probable_cluster_need_not_hold_the_most_probable_component():
    model = dm.Mixture.from_parameters("poisson", [0.3, 0.4, 0.3], rates=[5, 5, 5]).fitted_
    assert model.predict([4]) == 1 and replace(model, tree=TREE).predict([4]) == 0


def test_draws_are_the_mixtures_with_the_labels_of_the_clusters(plain):
    rows, labels = replace(plain, tree=TREE).sample(covariates=TABLE)
    expected, components = plain.sample(covariates=TABLE)
    assert_array_equal(rows, expected)
    assert_array_equal(labels, np.array([0, 1, 0, 2])[components])


def test_the_tree_and_its_names_are_saved(plain, tmp_path):
    named = replace(plain, tree=TREE).with_names(["ends", "middle"])
    named.save(tmp_path / "model.json")
    loaded = FittedMixture.load(tmp_path / "model.json")
    assert loaded.tree == named.tree and loaded.summary() == named.summary()
    assert list(loaded.predict(TABLE, None, "probability")) == ["ends", "middle", "noise"]
    assert loaded.tree.cut(3).names is None


def test_only_a_model_with_clusters_needs_the_second_format(plain, tmp_path):
    for version, tree in enumerate([None, TREE], 1):
        replace(plain, tree=tree).save(tmp_path / "model.json")
        assert f'"version": {version},' in (tmp_path / "model.json").read_text()


def test_a_file_of_the_second_format_opens():
    model = dm.load(Path(__file__).parent / "format2.json")
    rows = pd.DataFrame({"x": [0.0, 5.0, 10.0, 30.0]})
    assert model.predict(rows).tolist() == [0, 1, 0, 0]
    assert type(model) is dm.MixtureClustering
    assert list(model.predict_proba(rows)) == ["ends", "middle"]
    assert model.predict_anomaly(rows).tolist() == [False, False, False, True]


@pytest.mark.parametrize("features", [1, 2])
def test_the_tables_describe_each_clusters_whole_density(features):
    weights, centres = np.array([0.2, 0.5, 0.3]), np.array([0.0, 2.0, 5.0])
    means = np.column_stack([centres, np.zeros(3)])[:, :features]
    model = dm.GaussianMixture.from_parameters(weights, means, [np.eye(features)] * 3)
    joined = replace(model.fitted_, tree=TREE)
    x = np.linspace(-8, 13, 20_001)
    each = weights[:, None] * stats.norm.pdf(x, centres[:, None]) * (x[1] - x[0])
    ends, middle = each[0] + each[2], each[1]
    table, (pair,) = component_table(joined, [0, 1]), pair_table(joined, [0, 1]).itertuples()
    assert_allclose(table["x0 mean"], [2 * ends @ x, 2])
    assert_allclose(table["x0 sd"], [np.sqrt(2 * ends @ (x - 3) ** 2), 1])
    assert pair.overlap == pytest.approx(2 * np.minimum(ends, middle).sum(), abs=0.01)
    assert pair.confusion == pytest.approx(np.minimum(ends, middle).sum(), abs=0.01)
