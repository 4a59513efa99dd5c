"""Changes raise the right alarm, and chance, covariates and a wrong model raise none."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import daskmix as dm
from tests.families import zoo

FLIGHTS = Path(__file__).parents[2] / "examples" / "data" / "flights.parquet"
ANY_SIZE = dict.fromkeys(["shares", "gate", "parameters", "fit", "predictions", "missing"], 0)


def two(seed, rows=100_000, share=0.3, apart=4.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    x[:, 0] += apart * (rng.random(rows) < share)
    return pd.DataFrame(x, columns=["a", "b"])


def gated(seed, rows, centre=0.0, slope=1.0):
    z = np.random.default_rng(seed + 100).normal(centre, size=rows)
    return two(seed, rows, 1 / (1 + np.exp(-slope * z))).assign(z=z)


def checks(found):
    return set(found.alarms["check"])


@pytest.fixture(scope="module")
def model():
    return dm.GaussianMixture(2).fit(two(0))


@pytest.mark.parametrize("apart", [8, 2])
def test_a_share_that_moves_two_points_is_caught_and_measured(apart, tmp_path):
    dm.GaussianMixture(2).fit(two(0, apart=apart)).save(tmp_path / "model.json")
    found = dm.drift(tmp_path / "model.json", two(1, share=0.32, apart=apart), refit="none")
    assert "shares" in checks(found) and "parameters" not in checks(found)
    assert found.shares["new"][1] - found.shares["baseline"][1] == pytest.approx(0.02, abs=0.007)
    assert found.n_passes == 1


def test_a_moved_mean_is_named_and_fitted_again(model):
    new = two(1)
    new.loc[new.a > 2, "b"] += 0.3
    found = dm.drift(model, new)
    worst = found.parameters.nlargest(1, "size").iloc[0]
    assert (worst.component, worst.measure, worst.drifted) == (1, "means[b]", True)
    fresh = dm.GaussianMixture(2).fit(new)
    np.testing.assert_allclose(found.models["all"].means_, fresh.means_, atol=3e-3)
    assert worst.refitted == found.models["all"].means_[1, 1]
    assert found.fit["new"][0] == pytest.approx(model.score(new))


def test_a_changed_correlation_is_caught(model):
    new = two(1, apart=0).assign(b=lambda t: 0.3 * t.a + 0.954 * t.b)
    new["a"] += 4 * (np.arange(len(new)) % 10 < 3)
    assert "covariances[a, b]" in set(dm.drift(model, new, refit="none").alarms["measure"])


def test_a_new_cluster_worsens_the_fit(model):
    new = two(1)
    new.iloc[:1000, 1] += 8
    assert "fit" in checks(dm.drift(model, new, refit="none"))


def test_thresholds_decide_the_verdict(model):
    new = two(1, share=0.34)
    assert dm.drift(model, new, refit="none")
    assert not dm.drift(model, new, thresholds={"shares": 0.06, "predictions": math.inf})


def test_a_rare_share_is_judged_in_proportion():
    model = dm.GaussianMixture(2).fit(two(0, share=0.002, apart=9))
    assert "shares" in checks(dm.drift(model, two(1, share=0.006, apart=9), refit="none"))


def test_flight_delays_raise_few_false_alarms_against_small_fits():
    flights, alarms = pd.read_parquet(FLIGHTS, columns=["dep_delay", "arr_delay"]), 0
    for seed in range(10):
        rows = flights.sample(22_000, random_state=seed)
        model = dm.GaussianMixture(3, init_params="kmeans").fit(rows[:2000])
        by = np.arange(20_000) % 4
        alarms += dm.drift(model, rows[2000:], by=by, thresholds=ANY_SIZE, refit="none").drifted
    assert alarms <= 1


@pytest.mark.parametrize("reference", [None, gated(3, 30_000)], ids=["alone", "reference"])
def test_moved_covariates_are_no_drift_but_a_changed_gate_is(reference):
    model = dm.GaussianMixture(2).fit(gated(0, 10_000), covariates="z")
    moved = dm.drift(model, gated(1, 50_000, centre=1.5), reference=reference)
    assert not moved and moved.shares["new"][1] > 0.7
    steeper = dm.drift(model, gated(2, 50_000, slope=1.5), reference=reference, refit="none")
    assert "gate" in checks(steeper) and "shares" not in checks(steeper)


def test_a_wild_covariate_hides_no_change_of_the_gate():
    model = dm.GaussianMixture(2).fit(gated(0, 5000), covariates="z")
    new = gated(1, 5000, slope=0.3)
    new.loc[0, ["a", "z"]] = 4, 1e12
    assert "gate" in checks(dm.drift(model, new, refit="none"))


def test_gaps_alone_raise_only_their_own_alarm(model):
    def holed(table):
        return table.mask(np.random.default_rng(5).random(table.shape) < 0.3)

    assert checks(dm.drift(model, holed(two(1, 30_000)), refit="none")) == {"missing"}
    patchy = dm.GaussianMixture(2).fit(holed(two(0, 10_000)))
    assert not dm.drift(patchy, two(1), thresholds={"missing": math.inf})
    assert "shares" in checks(dm.drift(model, holed(two(1, 30_000, share=0.35)), refit="none"))


def test_whole_weights_count_as_repeated_rows(model):
    rows = two(1, share=0.32).round(0)
    table = rows.value_counts().reset_index()
    model = dm.GaussianMixture(2).fit(two(0).round(0))
    long = dm.drift(model, rows, refit="none")
    short = dm.drift(model, table, sample_weight="count", refit="none")
    np.testing.assert_allclose(short.details["new"], long.details["new"], atol=1e-3)
    assert checks(short) == checks(long) and short.drifted


def test_fractional_weights_add_no_evidence(model):
    weights = 100 * np.random.default_rng(0).lognormal(size=2000)
    for scale in (1, 1e-6):
        assert not dm.drift(model, two(1, 2000), sample_weight=scale * weights)
        assert dm.drift(model, two(1, 2000, share=0.4), sample_weight=scale * weights)
    assert dm.drift(model, two(1, 2000), sample_weight=weights, weighting="frequency", refit="none")


def test_reference_rows_replace_the_training_rows(model):
    assert not dm.drift(model, two(1, share=0.4), reference=two(2, share=0.4))
    found = dm.drift(model, two(1), reference=two(2, share=0.4), refit="none")
    assert {"shares", "predictions"} <= checks(found)
    labelled = found.predictions.query("measure == 'label'")
    np.testing.assert_allclose(labelled["new"], np.bincount(model.predict(two(1))) / 100_000)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    ["EII", "VVI", "EEE", "VEV", *(name for name in zoo.EVERY if not name.isupper())],
)
def test_every_family_tells_its_own_rows_from_others(name):
    family = zoo.EVERY[name]
    x, labels = zoo.rows_for(family, 3000, gaps=True)
    inner, noise = getattr(family, "inner", family), name in zoo.NOISY
    model = dm.Mixture(inner, zoo.K, noise=noise)
    model.fit(zoo.as_input(inner, x[:1500]), init_labels=None if noise else labels[:1500])
    by = np.arange(3000) // 1500
    same = dm.drift(model, zoo.as_input(inner, x), by=by)
    assert not same, same
    own = same.parameters.query("period == 0")
    assert own["size"].max() < 0.01  # the training rows give the model back
    found = dm.drift(model, zoo.as_input(inner, x[labels != 1]))
    assert found and found.models["all"].lower_bound_ > found.fit["new"][0]


def test_probabilities_on_the_boundary_raise_no_alarm():
    rng = np.random.default_rng(0)
    x = 1 * (rng.random((60_000, 5)) < np.where(rng.random((60_000, 1)) < 0.4, 0.7, 0.3))
    x[:, 1] = np.where(rng.random(60_000) < 0.9, x[:, 0], 1 - x[:, 0])
    x[:, 2] &= ~(x[:, 0] ^ x[:, 1])
    model = dm.Mixture("categorical", 3).fit(x[:30_000])
    assert model.probabilities_.min() < 1e-6
    assert not dm.drift(model, x[30_000:], thresholds=ANY_SIZE)
