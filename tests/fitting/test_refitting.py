"""A fit carries over to a file and to a warm start, and no argument is silently ignored."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import daskmix as dm
from daskmix.fitting import data_summary

RNG = np.random.default_rng(0)
GROUP = np.arange(600) % 2
TABLE = pd.DataFrame({"age": RNG.normal(45 - 15 * GROUP, 6), "visits": RNG.poisson(2 + 9 * GROUP)})
TABLE = TABLE.assign(
    spend=RNG.normal(10 + TABLE.age * GROUP, 3),
    z=RNG.normal(GROUP),
    shop=RNG.choice(["east", "west"], 600),
    w=1 + np.arange(600) % 3,
    tag=np.where(np.arange(600) < 100, np.array(["light", "heavy"])[GROUP], None),
)
REGRESSION = dm.Regression(["age", "shop"])
NUMBERS = {"features": ["age", "spend"]}
CASES = {
    "regression": (REGRESSION, {}, {"features": ["spend"]}),
    "mixed": ({"visits": "poisson", "spend": REGRESSION, "z": "student_t"}, {}, {}),
    "modelled predictor": ({"spend": REGRESSION, "shop": "categorical"}, {}, {"covariates": "z"}),
    "noise": ("gaussian", {"noise": True}, NUMBERS | {"sample_weight": "w"}),
    "gated": ("gaussian", {"gate": dm.Logistic(1)}, NUMBERS | {"covariates": ["z", "shop"]}),
    "curved": ("gaussian", {}, NUMBERS | {"covariates": [dm.Spline("z", 2), "shop"]}),
    "labelled": ("gaussian", {}, NUMBERS | {"known_labels": "tag"}),
    "held": ("gaussian", {"fixed": ["means"]}, NUMBERS | {"init_labels": GROUP}),
    "reduced": ("gaussian", {"preparation": dm.Preparation((0.01, 0.99), True, 1)}, NUMBERS),
}


@pytest.fixture(autouse=True)
def in_a_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def reloaded(model):
    model.save("model.json")
    return dm.load("model.json")


@pytest.mark.parametrize("name", CASES)
def test_a_warm_start_reproduces_the_fit_with_columns_in_any_order(name):
    family, arguments, roles = CASES[name]
    model = dm.Mixture(family, 2, **arguments).fit(TABLE, **roles)
    roles = {role: given for role, given in roles.items() if role != "init_labels"}
    turned = {role: each[::-1] if type(each) is list else each for role, each in roles.items()}
    remembered = {"known_labels": roles.get("known_labels")}
    for given in (roles, turned, remembered):
        warm = reloaded(model).set_params(warm_start=True, max_iter=0)
        warm.fit(TABLE.iloc[:, ::-1], **given)
        assert warm.log_likelihood_ == pytest.approx(model.log_likelihood_, abs=1e-6)
        assert_allclose(reloaded(warm).score_samples(TABLE), model.score_samples(TABLE))
    if isinstance(family, dict):
        warm = model.set_params(warm_start=True, family=dict(reversed(family.items())))
        before = model.log_likelihood_
        assert warm.fit(TABLE, **roles).log_likelihood_ == pytest.approx(before, abs=0.01)


@pytest.mark.parametrize(
    ("family", "features"),
    [
        ({2: dm.Regression([0]), 1: "poisson"}, None),
        (dm.Regression([0]), [2]),
        ("gaussian", [2, 0]),
    ],
)
def test_a_warm_start_finds_the_columns_of_an_array(family, features):
    x = TABLE.iloc[:, :4].to_numpy()
    model = dm.Mixture(family, 2).fit(x, features=features)
    for given in (features, None):
        warm = reloaded(model).set_params(warm_start=True).fit(x, features=given)
        assert warm.log_likelihood_ == pytest.approx(model.log_likelihood_, abs=0.01)


def test_a_warm_start_remembers_only_its_own_known_labels():
    model = dm.GaussianMixture(2, warm_start=True).fit(TABLE, known_labels="tag", **NUMBERS)
    assert "known_labels" not in model.fit(TABLE).fitted_.encoding.schema.selectors
    model.fit(TABLE, known_labels="tag").standard_errors(TABLE)


@pytest.mark.parametrize("labels", [GROUP, TABLE.tag, TABLE.tag.where(TABLE.tag == "light")])
def test_a_loaded_model_knows_of_its_known_labels(labels):
    x = TABLE[["age"]]
    model = dm.GaussianMixture(2).fit(x, known_labels=labels)
    loaded = reloaded(model)
    with pytest.raises(ValueError, match="known_labels"):
        dm.sample_posterior(loaded, x, draws=5, warmup=0)
    with pytest.raises(ValueError, match="known_labels"):
        loaded.standard_errors(x)
    errors = [each.standard_errors(x, known_labels=labels) for each in (model, loaded)]
    assert errors[0].equals(errors[1])
    if labels is GROUP or labels is TABLE.tag:
        streams = [each.partial_fit(x, known_labels=labels) for each in (model, loaded)]
        assert streams[0].params_.equals(streams[1].params_)


@pytest.mark.parametrize("kept", [{"component_names": [*"abc"]}, {"fixed": ["weights"]}, {}])
def test_a_component_of_clipped_values_goes_only_if_nothing_refers_to_it(kept):
    rng, labels = np.random.default_rng(1), np.repeat([0, 1, 2], [500, 500, 100])
    x = np.where(labels < 2, rng.normal(8 * labels), 25 + 5 * abs(rng.standard_cauchy(1100)))
    model = dm.GaussianMixture(3, preparation=dm.Preparation((0, 0.93)), **kept)
    loaded = reloaded(model.fit(x, init_labels=labels))
    assert model.n_components_ == (3 if kept else 2) and loaded.summary() == model.summary()
    assert_allclose(loaded.set_params(warm_start=True).fit(x).means_, model.means_, atol=0.01)


def test_names_that_would_spoil_the_file_are_refused_before_it_is_written():
    model = dm.GaussianMixture(2).fit(TABLE, **NUMBERS)
    reloaded(model)
    with pytest.raises(ValueError, match="component_names"):
        model.set_params(component_names=["only"]).save("model.json")
    assert dm.load("model.json").component_names is None


@pytest.mark.parametrize("name", ["gated", "regression", "modelled predictor"])
def test_a_warm_start_takes_in_a_level_that_its_sample_lacks(name, monkeypatch):
    family, arguments, roles = CASES[name]
    table = TABLE.copy()
    table.loc[[17, 333], "shop"] = "centre"
    afresh = dm.Mixture(family, 2, **arguments).fit(table, **roles)
    model = dm.Mixture(family, 2, warm_start=True, **arguments).fit(TABLE, **roles)
    before = model.predict(TABLE)
    monkeypatch.setattr(data_summary, "sample_size", lambda *_: 100)
    assert model.fit(table, **roles).score(table) == pytest.approx(afresh.score(table), abs=0.01)
    assert (model.predict(TABLE) == before).mean() > 0.98


@pytest.mark.parametrize(
    ("arguments", "roles", "message"),
    [
        ({"gate": dm.Logistic()}, {}, "there are none"),
        ({"gate": dm.Logistic()}, {"covariates": []}, "there are none"),
        ({"means_init": [0, 1]}, {"init_labels": GROUP}, "the labels or the parameters"),
        ({"verbose": "yes"}, {}, "verbose must be"),
        ({"verbose_interval": 0}, {}, "verbose_interval must be"),
    ],
)
def test_arguments_with_no_effect_are_refused_before_data_are_read(arguments, roles, message):
    for method in ("fit", "partial_fit"):
        with pytest.raises(ValueError, match=message):
            getattr(dm.GaussianMixture(2, **arguments), method)("nowhere.zarr", **roles)


def test_a_warm_start_refuses_an_encoding_that_it_would_ignore():
    model = dm.GaussianMixture(2, warm_start=True).fit(TABLE, covariates="z", **NUMBERS)
    with pytest.raises(ValueError, match="splines"):
        model.fit(TABLE, covariates=[dm.Spline("z")])
    with pytest.raises(ValueError, match="preparation"):
        model.set_params(preparation=dm.Preparation(standardize=True)).fit(TABLE)


def test_a_new_level_does_not_cost_a_warm_start_a_component_that_its_sample_lacks(monkeypatch):
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [10, 15_000, 15_000])
    table = pd.DataFrame({"x": rng.normal(np.array([12, 0, 4])[labels])})
    table["shop"] = rng.choice(["east", "west"], len(table))
    model = dm.Mixture({"x": "gaussian", "shop": "categorical"}, 3, warm_start=True)
    before = model.fit(table, init_labels=labels).component_table()["x mean"]
    table.loc[100:200, "shop"] = "centre"
    monkeypatch.setattr(data_summary, "sample_size", lambda *_: 200)
    assert_allclose(model.fit(table).component_table()["x mean"], before, atol=0.05)


def test_a_fixed_feature_takes_no_new_level():
    model = dm.Mixture("categorical").fit(TABLE[["shop"]])
    with pytest.raises(dm.DataError, match="'north', a level that the model lacks"):
        model.set_params(warm_start=True, fixed="probabilities").fit(
            pd.DataFrame({"shop": ["north"]})
        )
