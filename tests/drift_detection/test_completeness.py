"""Missing values, skipped rows, and levels that are rare or new."""

import json
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import daskmix as dm
from daskmix.drift_detection.null_distributions import count_p_values

FAMILIES = {"spend": "gaussian", "age": "gaussian", "plan": "categorical"}
COVARIATES = ["hour", "shop"]


def customers(seed, rows=4000, gaps=0.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "spend": rng.normal(6.0 * (rng.random(rows) < 0.4)),
            "age": rng.normal(40, 5, rows),
            "plan": rng.choice(["basic", "plus"], rows),
            "hour": rng.uniform(0, 24, rows),
            "shop": rng.choice(["east", "west"], rows),
        }
    )
    return frame.mask(rng.random(frame.shape) < gaps)


def fitted(frame, **roles):
    return dm.Mixture(FAMILIES, 2, init_params="kmeans").fit(frame, covariates=COVARIATES, **roles)


def alarms(found, check):
    return set(found.alarms.query("check == @check")["measure"])


@pytest.fixture(scope="module")
def model():
    return fitted(customers(0))


@pytest.mark.parametrize("column", [*FAMILIES, *COVARIATES])
@pytest.mark.parametrize("rows", [800, 4000], ids=["a fifth", "all"])
def test_a_column_that_goes_missing_is_named(model, column, rows):
    new = customers(1)
    new[column] = new[column].mask(new.index < rows)
    found = dm.drift(model, new)
    assert alarms(found, "missing") - {"skipped rows"} == {f"missing[{column}]"}
    assert ("skipped rows" in alarms(found, "missing")) == (column in COVARIATES)
    assert found.summary().startswith("Drift found") and json.dumps(found.to_dict())


def test_a_sparse_column_is_judged_in_proportion():
    old = customers(0).assign(age=lambda rows: rows.age.where(rows.index % 40 == 0))
    found = dm.drift(fitted(old), customers(1).assign(age=np.nan), refit="none")
    assert alarms(found, "missing") == {"missing[age]"}


def test_a_period_with_no_rows_to_use_has_drifted(model):
    new, day = customers(1), np.arange(4000) // 1000
    new.loc[day == 1, list(FAMILIES)] = None
    new.loc[day == 3, "age"] += 3
    found = dm.drift(model, new, by=day)
    assert list(found.table["drifted"]) == [False, True, False, True]
    assert_allclose(found.table["rows"], [1000, 0, 1000, 1000])
    assert list(found.models) == [3]
    assert set(found.details.dropna(subset="refitted")["period"]) == {3}


@pytest.mark.parametrize("way", ["frame", "partitions", "stream", "weights"])
def test_a_model_remembers_the_gaps_of_its_input(way, tmp_path):
    old = customers(0, gaps=0.1).assign(count=np.arange(4000) % 3 if way == "weights" else 1)
    old.loc[1000:1999, "hour"] = np.nan
    if way == "stream":
        model = dm.Mixture(FAMILIES, 2)
        for start in range(0, 4000, 1000):
            model.partial_fit(old[start : start + 1000], covariates=COVARIATES)
    else:
        data = dd.from_pandas(old, npartitions=4) if way == "partitions" else old
        model = fitted(data, sample_weight="count" if way == "weights" else None)
    model.save(tmp_path / "model.json")
    gaps = old.drop(columns="count").isna()
    gaps.insert(0, "skipped", gaps[COVARIATES].any(axis=1) | gaps[list(FAMILIES)].all(axis=1))
    with pytest.warns() if way == "stream" else np.errstate():
        found = dm.drift(tmp_path / "model.json", old, refit="none")
    expected = np.average(gaps, axis=0, weights=old["count"])
    assert_allclose(found.missing[["baseline", "new"]].T, [expected, expected])


def test_the_usual_gaps_are_no_drift(model):
    new, by = customers(1, gaps=0.2), np.arange(4000) % 40
    patchy = customers(0, gaps=0.2)
    assert not dm.drift(fitted(patchy), new, by=by, thresholds={"missing": 0})
    assert not dm.drift(model, new, reference=patchy)


def test_a_model_without_counts_still_sees_a_feed_stop():
    model = dm.GaussianMixture(2).fit(customers(0, gaps=0.2), features=["spend", "age"])
    model.fitted_ = replace(model.fitted_, report=replace(model.fitted_.report, missing=None))
    new = customers(1, gaps=0.2)
    assert not dm.drift(model, new)
    assert "missing[age]" in alarms(dm.drift(model, new.assign(age=np.nan)), "missing")
    assert "skipped rows" in alarms(dm.drift(model, new.where(new.hour < 12)), "missing")


@pytest.mark.parametrize("column", ["plan", "shop"])
def test_a_new_level_is_drift_unless_it_is_rare(model, column):
    new = customers(1)
    new.loc[:1, column] = "other"
    assert not dm.drift(model, new)
    for last in (99, 3999):
        new.loc[:last, column] = "other"
        found = dm.drift(model, new)
        assert set(found.alarms["measure"]) == {f"new levels[{column}] such as 'other'"}
        assert found.levels["new"].max() == pytest.approx((last + 1) / 4000)


def long_tailed(seed, rows):
    rng, shares = np.random.default_rng(seed), np.arange(1, 26) ** -3.0
    levels = rng.choice(25, rows, p=shares / shares.sum()).astype(str)
    return pd.DataFrame({"spend": rng.normal(8.0 * (rng.random(rows) < 0.3)), "plan": levels})


def test_rare_levels_in_short_periods_raise_no_alarm_but_a_surge_does():
    for seed in range(4):
        model = dm.Mixture({"spend": "gaussian", "plan": "categorical"}, 2)
        model.fit(old := long_tailed(seed, 10_000), init_labels=1 * (old.spend > 4))
        new, by = long_tailed(10 + seed, 4000), np.arange(4000) // 80
        assert not dm.drift(model, new, by=by, refit="none")
    new.loc[:59, "plan"] = "9"
    assert "probabilities[plan=9]" in alarms(dm.drift(model, new, refit="none"), "parameters")


@pytest.mark.parametrize(("now", "then"), [(0, 0), (3, 0), (0, 40), (2, 5), (30, 100)])
def test_counts_are_compared_by_the_exact_binomial_test(now, then):
    tails = stats.binom.sf(now - 1, now + then, 0.1), stats.binom.cdf(now, now + then, 0.1)
    new, old = np.array([now / 1000]), np.array([then / 9000])
    for rates in ((new, old), (1 - new, 1 - old)):
        p = count_p_values(rates[0], np.array([1000]), rates[1], 9000, bounded=True)
        assert_allclose(p, min(2 * min(tails), 1))
