"""A model with clusters is profiled, resampled and tested by cluster."""

import json

import numpy as np
from click.testing import CliRunner

import daskmix as dm
from daskmix.cli.main import main
from tests.samples import clustered_moons


def test_a_profile_weighs_rows_by_their_clusters_probabilities():
    model, table, labels = clustered_moons()
    other = np.random.default_rng(1).normal(labels)
    found = dm.profile(model, table.assign(other=other, side=np.where(labels, "a", "b")))
    probabilities = model.predict_proba(table).to_numpy()
    assert found.components.index.name == "cluster" and str(found).startswith("Clusters of")
    np.testing.assert_allclose(found.components["rows"], probabilities.sum(axis=0))
    np.testing.assert_allclose(found.numeric["mean"], other @ probabilities / probabilities.sum(0))
    assert (found.tests["df"] == 1).all() and len(found.categorical) == 4


def test_clusters_are_stable_although_their_components_are_not():
    model, table, _ = clustered_moons(6000)
    options = {"n_resamples": 3}
    clusters, components = (
        dm.stability(each, table, **options) for each in (model, model.mixture_)
    )
    assert list(clusters.resamples["n_clusters"]) == [2, 2, 2] and len(clusters.components) == 2
    assert clusters.components["jaccard"].min() > 0.99 > components.components["jaccard"].max()
    means = clusters.parameters["value"].xs("x mean", level="parameter")
    np.testing.assert_allclose(means, table.x.groupby(model.predict(table)).mean(), atol=0.01)
    assert clusters.k_means.shape == (2, 2) and clusters.methods["clusters"]["mixture"] == 2


def test_refits_are_cut_where_the_user_cut_the_model():
    model, table, _ = clustered_moons()
    three = dm.combine(model.mixture_, table, n_clusters=3)
    found = dm.stability(three, table, n_resamples=2, sample_size=600, search=False)
    assert list(found.resamples["n_clusters"]) == [3, 3]


def test_one_more_component_is_not_tested_as_if_it_were_a_cluster():
    model, table, _ = clustered_moons()
    found = dm.goodness_of_fit(model, table, n_bootstrap=2, sample_size=300)
    plain = dm.goodness_of_fit(model.mixture_, table, n_bootstrap=0)
    np.testing.assert_allclose(found.table["distance"], plain.table["distance"])
    assert found.likelihood_ratio is None and "one more cluster" in found.notes[-1]


def test_the_commands_go_by_cluster(tmp_path):
    model, table, labels = clustered_moons()
    saved, data = str(tmp_path / "model.json"), str(tmp_path / "rows.csv")
    model.save(saved)
    table.assign(other=labels).to_csv(data, index=False)
    for command, *options in (
        ["profile"],
        ["stability", "--resamples", "2", "--sample-size", "600", "--no-search"],
    ):
        result = CliRunner().invoke(main, [command, saved, data, "--json", *options])
        assert [each["cluster"] for each in json.loads(result.stdout)["components"]] == [0, 1]
