"""Covariates that are left out, or missing: averaged over, made a level, or skipped aloud."""

import json
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import daskmix as dm
from daskmix.cli.main import main
from daskmix.gates.averaging import average_softmax

ROLES = {"features": "x", "covariates": [dm.Spline("age"), "income", "plan", "hour"]}


def customers(rows=4000):
    """Age, income and plan are closely related."""
    rng = np.random.default_rng(0)
    age, hour = rng.normal(45, 12, rows), rng.uniform(0, 24, rows)
    income = np.exp(age / 15 + rng.normal(0, 0.3, rows))
    plan = np.array(["basic", "plus", "pro"])[np.digitize(rng.normal(age, 4), [40, 52])]
    logits = np.c_[0 * age, (age - 45) / 8 + 2 * (plan == "pro"), income / 20 + hour / 8 - 3]
    labels = (logits + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    columns = {"age": age, "income": income, "plan": plan, "hour": hour}
    table = pd.DataFrame(columns | {"x": rng.normal(4 * labels)})
    return table.assign(count=1 + 3 * (plan == "pro"))


TABLE = customers()
GAPPY = TABLE.assign(plan=TABLE.plan.where(TABLE.index % 4 > 0))


@pytest.fixture(scope="module")
def model():
    return dm.GaussianMixture(3).fit(TABLE, **ROLES)


def averaged(model, given, rows=TABLE, weights=None):
    return np.average(model.predict_weights(rows.assign(**given)), axis=0, weights=weights)


@pytest.mark.parametrize("scale", [1, 1e4])
def test_the_factored_average_is_the_plain_one(scale):
    rng = np.random.default_rng(0)
    own, others, weights = *rng.normal(0, scale, (2, 4, 50)), rng.dirichlet(np.ones(50))
    expected = special.softmax(own[:, :, None] + others[:, None], axis=0) @ weights
    assert_allclose(average_softmax(own, others, weights), expected, atol=1e-12)


@pytest.mark.parametrize(
    "given", [{"hour": 3}, {"age": 30, "hour": 20}, {"plan": "pro"}, {"age": 60, "income": 9}]
)
def test_a_saved_model_averages_over_the_joint_distribution(model, given, tmp_path):
    model.save(tmp_path / "model.json")
    loaded, expected = dm.load(tmp_path / "model.json"), averaged(model, given)
    assert_allclose(np.ravel(loaded.predict_weights(given)), expected, atol=0.004)
    assert_allclose(np.ravel(loaded.predict_weights(given, over=TABLE)), expected)


def test_the_average_follows_the_rows_weights():
    model = dm.GaussianMixture(3).fit(TABLE, sample_weight="count", **ROLES)
    expected = averaged(model, {"hour": 3}, weights=TABLE["count"])
    assert_allclose(np.ravel(model.predict_weights({"hour": 3})), expected, atol=0.004)
    assert_allclose(np.ravel(model.predict_weights({"hour": 3}, over=TABLE)), expected)


def test_a_stream_averages_over_its_sample():
    model = dm.GaussianMixture(3).partial_fit(TABLE[:2000], **ROLES).partial_fit(TABLE[2000:])
    found = np.ravel(model.predict_weights({"hour": 3}))
    assert_allclose(found, averaged(model, {"hour": 3}), atol=0.004)


def test_the_points_that_a_model_keeps_are_no_rows(model):
    points = model.fitted_.covariate_points()
    rows = np.array(
        [
            each.encode(TABLE[each.name].to_numpy())
            for each in model.fitted_.encoding.covariates[1::2]
        ]
    )[:, 0]
    distances = abs(points.covariates[-2:, :, None] - rows[:, None]).max(axis=0)
    assert len(points) <= 512 and distances.min() > 1e-5


def test_a_model_without_the_distribution_asks_for_rows_and_scores_by_its_shares(model):
    old = replace(model.fitted_, report=replace(model.fitted_.report, covariates=None))
    with pytest.raises(dm.DataError, match="over="):
        old.predict_weights({"hour": 3})
    assert_allclose(np.ravel(old.predict_weights({"hour": 3}, TABLE)), averaged(model, {"hour": 3}))
    assert_allclose(old.with_unseen("missing").predict_weights(GAPPY).iloc[0], model.weights_)


@pytest.mark.parametrize(
    ("given", "over", "message"),
    [
        ({"hour": 3, "agee": 30}, None, "has 'agee'"),
        (TABLE[["x"]], None, "lacks 'age'"),
        ({"hour": 3}, TABLE[["age", "income"]], "over lacks the covariates 'plan'"),
    ],
)
def test_a_mistake_does_not_pass_for_an_average(model, given, over, message):
    with pytest.raises(dm.DataError, match=message):
        model.predict_weights(given, over=over)


def test_a_row_with_a_new_level_or_a_gap_is_scored_with_averaged_weights(model):
    rows = TABLE[:6].assign(plan=["gold", None, "pro", "pro", "gold", "pro"])
    rows.loc[[3, 4], "age"], rows.loc[5, "x"] = np.nan, np.nan
    left_out = [["plan"], ["plan"], [], ["age"], ["age", "plan"]]
    weights = [
        model.predict_weights(rows[i : i + 1].drop(columns=c)) for i, c in enumerate(left_out)
    ]
    normals = stats.norm(model.means_.ravel(), model.covariances_.ravel() ** 0.5)
    joint = np.vstack(weights) * normals.pdf(rows[["x"]][:5])
    found = model.score_samples(rows, unseen="missing")
    assert_allclose(found, [*np.log(joint.sum(axis=1)), np.nan])
    assert_array_equal(model.predict(rows, unseen="missing"), [*joint.argmax(axis=1), -1])
    assert model.predict(rows[1:2]).item() == -1


def test_missing_as_a_level_is_a_level_filled_in_by_hand(tmp_path):
    model = dm.GaussianMixture(3, gate=dm.Logistic(missing="level")).fit(GAPPY, **ROLES)
    by_hand = dm.GaussianMixture(3).fit(filled := GAPPY.fillna({"plan": "unknown"}), **ROLES)
    assert model.n_skipped_ == 0 and "plan=(missing)" in model.summary()
    assert model.log_likelihood_ == pytest.approx(by_hand.log_likelihood_)
    model.save(tmp_path / "model.json")
    loaded, expected = dm.load(tmp_path / "model.json"), by_hand.predict_proba(filled)
    assert_allclose(loaded.predict_proba(GAPPY), expected)
    assert_allclose(loaded.predict_proba(filled, unseen="missing"), expected)
    assert not dm.drift(loaded, GAPPY).drifted


def test_a_covariate_that_was_never_missing_has_no_such_level():
    model = dm.GaussianMixture(3, gate=dm.Logistic(missing="level")).fit(TABLE, **ROLES)
    assert_array_equal(model.predict(GAPPY) == -1, GAPPY.plan.isna())


def test_a_stream_keeps_the_level(tmp_path):
    model = dm.GaussianMixture(3, gate=dm.Logistic(missing="level"))
    model.partial_fit(GAPPY[:3000], **ROLES).partial_fit(GAPPY[3000:3100])
    model.save(tmp_path / "model.json")
    model = dm.load(tmp_path / "model.json").partial_fit(GAPPY[3100:])
    assert model.n_skipped_ == 0 and model.predict(GAPPY).min() == 0


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_columns_that_cost_rows_are_named(method):
    table = GAPPY.assign(age=GAPPY.age.where(GAPPY.index >= 40))
    causes = "'plan' is missing in 1,000 (25%), 'age' is missing in 40 (1%)"
    with pytest.warns(UserWarning, match="skips 26% of the rows") as caught:
        model = getattr(dm.GaussianMixture(3), method)(table, **ROLES)
    assert causes in str(caught[0].message) and causes in model.summary()
    assert caught[0].filename == __file__


def test_rows_without_features_are_no_loss():
    with warnings.catch_warnings(action="error"):
        dm.GaussianMixture(3).fit(GAPPY.assign(x=GAPPY.x.where(GAPPY.plan.notna())), **ROLES)


@pytest.mark.parametrize(("choice", "skipped"), [("skip", 1000), ("level", 0)])
def test_the_command_has_the_option(choice, skipped, tmp_path):
    GAPPY.to_csv(data := tmp_path / "rows.csv", index=False)
    options = f"-k 3 --features x --covariates age,plan --json --missing-covariates {choice}"
    command = ["fit", str(data), "-o", str(tmp_path / "model.json"), *options.split()]
    result = CliRunner().invoke(main, command)
    assert json.loads(result.stdout)["n_skipped"] == skipped
    assert ("--missing-covariates level" in result.stderr) == bool(skipped)


def test_the_average_over_more_levels_than_points_is_close():
    rng = np.random.default_rng(0)
    shop, hour = rng.integers(1500, size=30_000), rng.normal(size=30_000)
    logits = rng.normal(0, 0.5, (1500, 3))[shop] + np.outer(hour, [-1, 0, 1])
    x = rng.normal(6 * (logits + rng.gumbel(size=logits.shape)).argmax(axis=1))
    table = pd.DataFrame({"x": x, "hour": hour, "shop": pd.Categorical(shop)})
    model = dm.GaussianMixture(3).fit(table, covariates=["hour", "shop"])
    found = np.ravel(model.predict_weights({"hour": 1}))
    assert_allclose(found, averaged(model, {"hour": 1}, table), atol=0.006)


@pytest.mark.filterwarnings("ignore:the fit skips")
def test_the_summary_gives_the_number_and_the_weight_of_skipped_rows():
    model = dm.GaussianMixture(3).fit(GAPPY.assign(w=2.0), **ROLES, sample_weight="w")
    assert "Rows: 6,000 (1,000 more skipped, which weigh 2,000)" in model.summary()
