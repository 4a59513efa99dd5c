import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

import daskmix as dm

COVARIATES = ["shop", "age", "when", "member"]


@pytest.fixture(scope="module")
def visits():
    """Three groups so far apart that the gate is a plain multinomial regression on their labels."""
    rng, n = np.random.default_rng(0), 3000
    frame = pd.DataFrame(
        {
            "shop": np.sort(rng.choice(["west", "east", "north"], n))[::-1],
            "age": rng.normal(1e3, 12, n),
            "when": pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(n) * 7 % n, "h"),
            "member": pd.Categorical(rng.choice(["no", "yes"], n), ["yes", "never", "no"]),
        }
    )
    days = (frame.when - frame.when.min()) / pd.Timedelta(days=1)
    columns = [frame.shop == "north", frame.shop == "west", frame.age, days, frame.member == "yes"]
    design = np.column_stack(columns).astype(float)
    logits = stats.zscore(design) @ rng.normal(0, 0.6, (5, 3))
    labels = (logits + rng.gumbel(size=(n, 3))).argmax(axis=1)
    return frame.assign(spend=rng.normal(40 * labels)), design, labels


@pytest.mark.parametrize("partitions", [None, 7])
def test_coefficients_match_a_multinomial_regression_in_own_units(visits, partitions):
    frame, design, labels = visits
    data = frame if partitions is None else dd.from_pandas(frame, partitions)
    model = dm.GaussianMixture(3, gate=dm.Logistic(l2=0), tol=1e-8).fit(data, covariates=COVARIATES)
    theirs = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(design, labels)
    expected = np.column_stack([theirs.intercept_, theirs.coef_])
    assert_allclose(model.params_.gate_coefficients, expected - expected[0], rtol=1e-5, atol=1e-7)
    assert_allclose(
        model.predict_weights(frame[COVARIATES]), theirs.predict_proba(design), atol=1e-6
    )
    assert_allclose(model.weights_, np.bincount(labels) / len(labels))


def test_probabilities_and_densities_follow_from_the_reported_parameters(visits):
    frame, design, _ = visits
    frame = frame.assign(spend=frame.spend + np.random.default_rng(1).normal(0, 15, len(frame)))
    model = dm.GaussianMixture(3).fit(frame, covariates=COVARIATES)
    logits = model.gate_coefficients_[:, 0] + design @ model.gate_coefficients_[:, 1:].T
    normals = stats.norm(model.means_.ravel(), np.sqrt(model.covariances_.ravel()))
    joint = special.log_softmax(logits, axis=1) + normals.logpdf(frame[["spend"]])
    assert_allclose(model.score_samples(frame), special.logsumexp(joint, axis=1))
    assert_allclose(model.predict_proba(frame), special.softmax(joint, axis=1), atol=1e-10)


def test_separation_and_collinear_covariates_stay_finite():
    rng = np.random.default_rng(0)
    z = rng.normal(size=500)
    covariates = np.column_stack([z, 2 * z, np.ones(500)])
    model = dm.GaussianMixture(2).fit(rng.normal(9 * (z > 0)), covariates=covariates)
    assert model.converged_ and np.abs(model.gate_coefficients_).max() < 100
    assert_allclose(model.predict_weights([[1, 2, 1], [-1, -2, 1]]), [[0, 1], [1, 0]], atol=1e-3)


def test_the_penalty_does_not_depend_on_the_baseline(visits):
    frame = visits[0][:300]
    renamed = frame.assign(
        member=frame.member.map({"yes": "a", "no": "b", "never": "c"}), spend=-frame.spend
    )
    weights = [
        dm.GaussianMixture(3, gate=dm.Logistic(l2=30), tol=1e-8)
        .fit(data, features="spend", covariates=["age", "member"])
        .predict_weights(data)
        for data in (frame, renamed)
    ]
    assert_allclose(weights[0], weights[1].to_numpy()[:, ::-1], atol=1e-6)


def test_sampling_follows_the_covariates(visits):
    frame = visits[0]
    model = dm.GaussianMixture(3).fit(frame, covariates=COVARIATES)
    _, labels = model.sample(20_000, covariates=frame[:1])
    assert_allclose(
        np.bincount(labels) / 20_000, model.predict_weights(frame[:1]).iloc[0], atol=0.015
    )


def test_an_unseen_level_is_named_with_its_row(visits):
    frame = visits[0]
    model = dm.GaussianMixture(3).fit(frame, covariates=COVARIATES)
    with pytest.raises(dm.DataError, match="covariate 'shop' is 'south' at row 2,001"):
        model.predict(frame.assign(shop=frame.shop.where(frame.index != 2001, "south")))


def test_an_identifier_is_refused_as_a_covariate(visits):
    frame = visits[0].assign(code=[f"c{i}" for i in range(3000)])
    with pytest.raises(dm.DataError, match="'code' has more than 2,000 levels"):
        dm.GaussianMixture(3).fit(frame, features="spend", covariates="code")


@pytest.mark.parametrize("wild", [1e4, 999_999])
def test_one_wild_value_does_not_switch_the_gate_off(wild):
    rng = np.random.default_rng(0)
    labels = np.arange(1000) % 2
    x, z = rng.normal(8 * labels), rng.normal(labels)
    slope = dm.GaussianMixture(2).fit(x, covariates=z).gate_coefficients_[1, 1]
    z[1] = wild
    assert dm.GaussianMixture(2).fit(x, covariates=z).gate_coefficients_[1, 1] == pytest.approx(
        slope, abs=0.02
    )


def test_a_gate_at_its_limit_is_searched_as_well_as_any(monkeypatch):
    """The search tries one more component to judge its result, which this gate cannot have."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=600)
    x = rng.normal(size=600) + 8 * np.digitize(z + rng.logistic(size=600), [-1, 1])
    expected = dm.GaussianMixture(3).fit(x, covariates=z).log_likelihood_
    monkeypatch.setattr("daskmix.gates.logistic.MOST_COEFFICIENTS", 4)
    found = dm.GaussianMixture(3).fit(x, covariates=z).log_likelihood_
    assert found == pytest.approx(expected, abs=0.01)
    with pytest.raises(dm.DataError, match="6 coefficients"):
        dm.GaussianMixture(4).fit(x, covariates=z)


def replaced(rng, rows, count, value):
    return np.where(np.arange(rows) < count, value, rng.normal(1, 1, rows))


SKEWED = {
    "log-normal": lambda rng, n: rng.lognormal(0, 4, n),
    "log-normal, far from its median": lambda rng, n: rng.lognormal(5, 4, n),
    "Cauchy cubed": lambda rng, n: rng.standard_cauchy(n) ** 3,
    "counts": lambda rng, n: np.floor(rng.lognormal(0, 4, n)),
    "mostly zeros": lambda rng, n: rng.lognormal(0, 5, n) * (rng.random(n) < 0.2),
    "rare flag": lambda rng, n: 1.0 * (rng.random(n) < 0.02),
    "one outlier": lambda rng, n: replaced(rng, n, 1, -1e30),
    "mostly a sentinel": lambda rng, n: replaced(rng, n, 0.6 * n, 999_999),
}


def skewed(name, rows=4000, apart=40.0):
    rng = np.random.default_rng(0)
    z = SKEWED[name](rng, rows)
    labels = rng.logistic(size=rows) < 2 * z - 2
    return pd.DataFrame({"x": rng.normal(apart * labels), "z": z}), labels


@pytest.mark.parametrize("name", SKEWED)
def test_the_default_penalty_is_weak_however_a_covariate_is_spread(name):
    """The groups are far apart, so the gate is a logistic regression on the undecided rows."""
    frame, labels = skewed(name)
    near = frame.z.abs().to_numpy() < 30
    plain = LogisticRegression(C=np.inf, tol=1e-10).fit(frame[["z"]][near], labels[near])
    model = dm.GaussianMixture(2).fit(frame, covariates="z")
    assert model.gate_coefficients_[1, 1] == pytest.approx(plain.coef_.item(), rel=0.03)


def test_a_spline_of_a_skewed_covariate_can_follow_a_line(tmp_path):
    frame, _ = skewed("log-normal", apart=4)
    dm.GaussianMixture(2).fit(frame, covariates=[dm.Spline("z")]).save(tmp_path / "model.json")
    model, z = dm.load(tmp_path / "model.json"), np.array([0.1, 0.5, 1, 2, 3])
    weights = np.asarray(model.predict_weights(pd.DataFrame({"z": z})))[:, 1]
    assert_allclose(weights, special.expit(2 * z - 2), atol=0.06)
    ends = np.asarray(model.predict_weights(pd.DataFrame({"z": np.quantile(frame.z, [0, 0.5])})))
    rise = np.diff(special.logit(ends[:, 1])).item()
    assert model.gate_coefficients_[1, 2] == pytest.approx(rise, abs=0.02)


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_a_stream_finds_the_slope_of_a_skewed_covariate(first):
    frame, _ = skewed("log-normal", 12_000, apart=4)
    model = getattr(dm.GaussianMixture(2), first)(frame[:3000], covariates="z")
    for start in range(3000, 12_000, 1000):
        model.partial_fit(frame[start : start + 1000], covariates="z")
    assert model.gate_coefficients_[1, 1] == pytest.approx(2, abs=0.25)


def test_separation_by_a_skewed_covariate_stays_finite():
    rng = np.random.default_rng(0)
    z = rng.lognormal(0, 4, 1000)
    model = dm.GaussianMixture(2).fit(rng.normal(9 * (z > 1)), covariates=z)
    assert model.converged_ and 5 < model.gate_coefficients_[1, 1] < 1000


def test_huge_log_odds_cost_the_densities_no_digits():
    frame, _ = skewed("rare flag", apart=4)
    model = dm.GaussianMixture(2).fit(frame, covariates="z")
    far = pd.DataFrame({"x": 1.0, "z": [1e3, 1e12, 1e40, -1e3, -1e12, -1e40]})
    normals = stats.norm(model.means_.ravel(), np.sqrt(model.covariances_.ravel()))
    assert_allclose(model.score_samples(far), normals.logpdf(1.0)[::-1].repeat(3), rtol=1e-12)
