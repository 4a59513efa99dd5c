"""The application, from Python."""

import asyncio
import json
from dataclasses import replace

import httpx
import numpy as np
import pandas as pd
import pytest
from fastapi import FastAPI

import daskmix as dm
from daskmix.mixture.merge_tree import MergeTree
from daskmix.serving import create_app
from daskmix.serving.rows import kinds_of
from daskmix.serving.scoring import Scorer
from tests.families import zoo


def ask(app, bodies, path="/predict"):
    """The replies to requests that are all sent at once."""

    async def asking():
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            return await asyncio.gather(*(client.post(path, json=body) for body in bodies))

    return asyncio.run(asking())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", ["VVV", "t free", "factors", "poisson", *zoo.BY_COLUMN, *zoo.NOISY]
)
def test_every_family_is_served_as_it_predicts(name):
    family = getattr(zoo.EVERY[name], "inner", zoo.EVERY[name])
    x, labels = zoo.rows_for(family, gaps=True)
    preparation = dm.Preparation(principal_components=2) if name == "VVV" else None
    model = dm.Mixture(family, zoo.K, noise=name in zoo.NOISY, preparation=preparation, max_iter=3)
    model.fit(data := zoo.as_input(family, x), init_labels=None if model.noise else labels)
    rows = pd.DataFrame(x[:20]).add_prefix("x").replace({np.nan: None}).to_dict("records")
    answers = [reply.json() for reply in ask(create_app(model), rows)]
    shares = [list(each["probabilities"].values()) for each in answers if each["label"] >= 0]
    expected = pd.DataFrame(model.predict_proba(data[:20])).dropna()
    np.testing.assert_allclose(shares, expected, rtol=1e-9)
    densities = np.array([each["log_density"] for each in answers], float)
    np.testing.assert_allclose(densities, model.score_samples(data[:20]), rtol=1e-9)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["mixed", "gated", "bayesian"])
def test_one_row_gets_a_batch_s_answer_and_odd_rows_are_declined(kind, model, table):
    if kind == "gated":
        steps, terms = dm.Preparation((0.1, 0.9), True), ["plan", dm.Periodic("day", "week"), "age"]
        model = dm.GaussianMixture(3, noise=True, preparation=steps, max_iter=3, n_init=1)
        model.fit(table, features=["spend", "visits"], covariates=terms)
    elif kind == "bayesian":
        model = dm.BayesianGaussianMixture(3, max_iter=3).fit(table[["spend", "visits"]])
    scorer, rows = (
        Scorer(model.fitted_),
        json.loads(table[:30].to_json(orient="records", date_format="iso")),
    )
    assert [scorer.answer_one(row) for row in rows] == [scorer([row]) for row in rows]
    answers = pd.DataFrame(json.loads(scorer.answer_one(row)) for row in rows)
    shares = pd.DataFrame(list(answers.probabilities))
    np.testing.assert_allclose(shares, model.predict_proba(table[:30]), rtol=1e-7)
    np.testing.assert_allclose(answers.log_density, model.score_samples(table[:30]), rtol=1e-7)
    np.testing.assert_array_equal(answers.label, model.predict(table[:30]))
    for name in kinds_of(model.fitted_.encoding.schema):
        for odd in (None, "?", [1], {}, 1e200, 10**400):
            assert scorer.answer_one(rows[0] | {name: odd}) is None
    assert (scorer.answer_one(rows[0] | {"visits": 0.5}) is None) == (kind == "mixed")


def test_rows_that_arrive_together_get_their_own_answers(model, table):
    """The first requests share a batch. After a lone one, the next are answered at once."""
    app, rows = create_app(model), table[:40].to_json(orient="records", date_format="iso")
    for count in (40, 1, 40):
        densities = [reply.json()["log_density"] for reply in ask(app, json.loads(rows)[:count])]
        np.testing.assert_allclose(densities, model.score_samples(table[:count]), rtol=1e-9)


def test_a_bad_row_fails_only_its_own_request():
    model = dm.GaussianMixture(1).fit(np.arange(10.0))
    replies = ask(create_app(model), [{"x0": "?" if i % 5 == 3 else i} for i in range(10)])
    assert [reply.status_code for reply in replies] == [200, 200, 200, 422, 200] * 2
    assert "row 0" in replies[8].json()["detail"]
    assert replies[9].json()["log_density"] == pytest.approx(model.score_samples([9.0])[0])


def test_it_can_be_mounted_in_another_application():
    outer = FastAPI()
    outer.mount("/tiers", create_app(dm.GaussianMixture(1).fit(np.arange(10.0))))
    assert ask(outer, [{"x0": 1}], "/tiers/predict")[0].json()["label"] == 0


def test_any_name_of_a_component_comes_back_as_it_is():
    names = ['100% "sure",\n%s', "%(x)d é\\"]
    x = pd.DataFrame({"x": np.random.default_rng(0).normal([0, 9], size=(50, 2)).ravel()})
    app = create_app(dm.GaussianMixture(2, component_names=names).fit(x))
    one, many = (each.json() for each in ask(app, [{"x": 0}, [{"x": 9}, {"x": None}, {"x": 0}]]))
    assert [each["component"] for each in (one, *many)] == [names[0], names[1], None, names[0]]
    assert list(one["probabilities"]) == list(many[0]["probabilities"]) == names


def test_clusters_flags_and_unseen_levels_are_served_as_they_are_predicted(model, table):
    tree = MergeTree(((0, 1),), (1.0,), 1, ("all",))
    fitted = replace(model.fitted_, tree=tree).with_threshold(table, 0.3)
    new = table[:30].assign(plan=lambda own: own.plan.where(own.index != 4, "gold"))
    rows = json.loads(new.to_json(orient="records", date_format="iso"))
    assert ask(create_app(fitted), [rows])[0].status_code == 422
    batch, *singles = ask(create_app(fitted, unseen="missing"), [rows, *rows])
    expected = fitted.with_unseen("missing").predict(new, None, "anomaly").tolist()
    assert 0 < sum(expected) < 30
    one_by_one = [json.loads(Scorer(fitted).answer_one(row)) for row in rows[:4]]
    for answers in (batch.json(), [reply.json() for reply in singles], one_by_one):
        assert [each["anomaly"] for each in answers] == expected[: len(answers)]
        assert all(each["probabilities"] == pytest.approx({"all": 1}) for each in answers)
