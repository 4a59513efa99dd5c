"""A model with clusters is compared by cluster."""

import numpy as np
import pandas as pd
import pytest

import daskmix as dm
from tests.samples import clustered_moons, two_moons


def test_unchanged_periods_raise_no_alarm_and_refits_keep_the_clusters():
    model, _, _ = clustered_moons()
    rows = two_moons(4000, seed=1)[0]
    found = dm.drift(model, rows, by=np.arange(4000) % 4, refit="all")
    assert not found.drifted and set(found.details["cluster"].dropna()) == {0, 1}
    assert all(
        (each.predict(rows) == model.predict(rows)).mean() > 0.99 for each in found.models.values()
    )


def test_a_cluster_s_parameters_are_the_moments_of_its_rows():
    model, table, _ = clustered_moons()
    rows = two_moons(3000, seed=1)[0] + [0.1, 0]
    found = dm.drift(model, rows).parameters.set_index(["measure", "cluster"]).sort_index()
    for column, own in (("baseline", table), ("new", rows), ("refitted", rows)):
        groups = own.groupby(model.predict(own))
        np.testing.assert_allclose(found[column]["mean[x]"], groups.x.mean(), atol=0.005)
        np.testing.assert_allclose(found[column]["variance[y]"], groups.y.var(), atol=0.005)


def test_rows_that_move_within_a_cluster_change_no_share_and_no_label():
    model, table, _ = clustered_moons()
    rows = two_moons(3000, seed=1, lean=1)[0]
    options = {"reference": table, "refit": "none"}
    assert "shares" in set(dm.drift(model.mixture_, rows, **options).alarms["check"])
    alarms = dm.drift(model, rows, **options).alarms
    upper = model.predict(pd.DataFrame({"x": [0.0], "y": [1.0]})).iloc[0]
    assert set(alarms["check"]) <= {"parameters", "fit"} and set(alarms["cluster"].dropna()) == {
        upper
    }


def test_rows_that_move_between_clusters_raise_an_alarm():
    model, _, _ = clustered_moons()
    rows = two_moons(3000, seed=1, upper=0.6)[0]
    found = dm.drift(model, rows, refit="none")
    assert found.shares["drifted"].all() and "cluster" in found.summary()
    np.testing.assert_allclose(found.shares["new"], model.predict_proba(rows).mean(), atol=0.005)


@pytest.mark.parametrize(("slope", "alarm"), [(1.5, False), (0.7, True)])
def test_the_gate_is_checked_by_cluster(slope, alarm):
    def rows(seed, slope):
        rng = np.random.default_rng(seed)
        z = rng.normal(size=3000)
        far = rng.logistic(size=3000) < slope * z
        return pd.DataFrame({"x": rng.gamma(3, size=3000) + 25 * far, "z": z})

    old = rows(0, 1.5)
    mixture = dm.GaussianMixture(4).fit(
        old, covariates="z", init_labels=np.digitize(old.x, [3, 20, 28])
    )
    details = dm.drift(dm.combine(mixture, old), rows(1, slope), refit="none").details
    ((cluster, drifted),) = details[details["check"] == "gate"][["cluster", "drifted"]].to_numpy()
    assert (cluster, drifted) == (1, alarm)
