"""A family from outside the package gets what the built-in ones get."""

import importlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import daskmix as dm
from daskmix.cli.main import main
from daskmix.families import BUILT_IN
from daskmix.families.gaussian.family import GaussianTerm
from daskmix.model.file import _digest

RNG = np.random.default_rng(0)
LABELS = np.arange(900) % 2
BELLS = RNG.normal([[0, 5], [3, 9]], [[1, 2], [0.7, 1]], (450, 2, 2)).reshape(-1, 2)
TIMES = RNG.exponential([[0.3, 2], [20, 50]], (450, 2, 2)).reshape(-1, 2)
ROWS = {"bell": BELLS, "waiting": TIMES}
either = pytest.mark.parametrize("name", ROWS)


@pytest.fixture(autouse=True)
def outside(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent / "plugin")
    return importlib.import_module("outside_families")


def fit(family, x, **options):
    given = options.pop("given", {})
    return dm.Mixture(family, 2, tol=1e-9, **options).fit(x, init_labels=LABELS, **given)


def holed(x):
    x = x.copy()
    x[::7, 0], x[1::7, 1] = np.nan, np.nan
    return x


def test_both_keep_the_contract(outside):
    dm.testing.check_family(
        "waiting", log_density=lambda p, x: stats.expon(0, np.exp(-p["log_rates"])).logpdf(x).sum(1)
    )
    dm.testing.check_family(
        "bell", log_density=lambda p, x: stats.norm(p["centres"], p["widths"]).logpdf(x).sum(1)
    )
    dm.testing.check_family({("a", "b"): outside.Bell(stride=2.5), "c": "waiting"})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"estimate": lambda _, m, least: [-np.log(np.maximum(2 * m, 1e-3))]}, "update"),
        ({"estimate": lambda _, m, least: [-np.log(m)]}, "impossible statistics|saved model"),
        ({"draw": lambda _, r, rng, size: rng.exponential(2 * np.exp(-r), size)}, "random rows"),
    ],
)
def test_the_contract_names_what_a_family_gets_wrong(outside, mistake, message):
    with pytest.raises(AssertionError, match=message):
        dm.testing.check_family(type("Wrong", (outside.Waiting,), mistake)())


@pytest.mark.parametrize("kind", ["observed", "sandwich"])
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("unit", [1, 1e-4, 1e7])
def test_differenced_errors_are_the_analytic_ones(outside, kind, shared, unit):
    x, given = holed(BELLS) * unit, {"covariates": RNG.normal(LABELS, 2)}
    models = [
        fit(family, x, given=given)
        for family in (outside.Bell(shared=shared), dm.Gaussian("EEI" if shared else "diag"))
    ]
    own, known = (model.standard_errors(x, kind=kind, **given) for model in models)
    widths = known.covariances.to_numpy().diagonal(0, 1, 2) / 2 / models[0].widths_
    np.testing.assert_allclose(own.centres, known.means, rtol=1e-3)
    np.testing.assert_allclose(own.widths, widths, rtol=1e-3)
    np.testing.assert_allclose(own.gate_coefficients, known.gate_coefficients, rtol=1e-3)


def test_differences_work_in_a_dict_and_with_noise():
    x = np.column_stack([BELLS, TIMES[:, 0]])
    own, known = (
        fit({(0, 1): first, 2: second}, x).standard_errors(x)
        for first, second in (("bell", "waiting"), (dm.Gaussian("diag"), "exponential"))
    )
    np.testing.assert_allclose(own.centres, known.means, rtol=1e-3)
    x = np.vstack([BELLS, RNG.uniform(-15, 25, (60, 2))])
    labels = np.append(LABELS, [2] * 60)
    own, known = (
        dm.Mixture(each, 2, noise=1600.0, tol=1e-9).fit(x, init_labels=labels).standard_errors(x)
        for each in ("bell", dm.Gaussian("diag"))
    )
    np.testing.assert_allclose(own.centres, known.means, rtol=1e-3)


def test_a_symmetric_matrix_is_differenced_once_and_a_cached_copy_is_refused(monkeypatch):
    model = fit(dm.Gaussian(prior="default", reg_covar=0.01), BELLS)
    plain = fit("gaussian", BELLS)
    known = plain.standard_errors(BELLS)
    monkeypatch.setattr(GaussianTerm, "derivatives", dm.Components.derivatives)
    with pytest.raises(ValueError, match="each free parameter once"):
        model.standard_errors(BELLS)

    restore = dm.Gaussian.restore

    def afresh(family, state):
        whiteners = np.linalg.inv(np.linalg.cholesky(state["covariances"]))
        return restore(family, state | {"whiteners": whiteners})

    monkeypatch.setattr(dm.Gaussian, "restore", afresh)
    np.testing.assert_allclose(plain.standard_errors(BELLS).covariances, known.covariances, 1e-3)


def test_errors_follow_a_change_of_parameters():
    own, known = fit("waiting", TIMES), fit("exponential", TIMES)
    expected = known.standard_errors(TIMES).rates / known.rates_
    np.testing.assert_allclose(own.standard_errors(TIMES).log_rates, expected, rtol=1e-4)


@either
def test_it_is_loaded_imputed_plotted_judged_and_updated(name, tmp_path):
    from matplotlib.figure import Figure

    x = ROWS[name]
    fit(name, x).save(tmp_path / "model.json")
    model = dm.load(tmp_path / "model.json")
    twin = fit({"bell": dm.Gaussian("diag"), "waiting": "exponential"}[name], x)
    np.testing.assert_allclose(model.impute(holed(x)), twin.impute(holed(x)), rtol=1e-4)
    assert dm.plot.histogram(model, x, ax=Figure().subplots()).lines
    assert dm.plot.contours(model, x, ax=Figure().subplots()).collections
    assert not dm.drift(model, x).drifted
    assert dm.drift(model, x * 1.5).drifted
    assert model.partial_fit(x).score(x) == pytest.approx(twin.score(x), abs=1e-2)
    with pytest.raises(ValueError, match="conjugate prior"):
        dm.sample_posterior(model, x)


@either
def test_the_command_line_fits_and_reads_it(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(ROWS[name], columns=["a", "b"]).to_csv("rows.csv", index=False)
    for line in (f"fit rows.csv -k 2 --family {name} -o m.json", "errors m.json rows.csv"):
        result = CliRunner().invoke(main, line.split())
        assert result.exit_code == 0, result.output
    assert dm.load("m.json").family.names[0] in result.output


def test_names_that_lead_nowhere_are_explained():
    with pytest.raises(ValueError, match=r"gaussian.*bell"):
        dm.Mixture("belle").fit(BELLS)
    with pytest.raises(ValueError, match="outside_families:Absent cannot be imported"):
        dm.Mixture("absent").fit(BELLS)


def test_a_value_outside_a_declared_range_is_damage(tmp_path):
    fit("bell", BELLS).save(path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    document["model"]["terms"][1]["widths"][0][0] *= -1
    path.write_text(json.dumps(document | {"sha256": _digest(document["model"])}))
    with pytest.raises(dm.DataError, match=r"damaged \(widths"):
        dm.load(path)


def test_a_given_class_wins_over_a_built_in_one_of_its_name(outside, tmp_path):
    own = type("Gamma", (outside.Waiting,), {})
    fit(own(), TIMES).save(tmp_path / "model.json")
    assert "gamma" in BUILT_IN
    assert type(dm.load(tmp_path / "model.json", families=[own]).family) is own


@pytest.mark.parametrize("name", ["Constant", "Dirichlet", "Preparation"])
def test_a_family_may_share_a_name_with_any_other_kind_of_option(outside, name, tmp_path):
    own, steps = type(name, (outside.Waiting,), {}), dm.Preparation(winsorize=(0.001, 0.999))
    gate = dm.Dirichlet(2) if name == "Dirichlet" else None
    fit(own(), TIMES, gate=gate, preparation=steps).save(tmp_path / "model.json")
    loaded = dm.load(tmp_path / "model.json", families=[own])
    assert (loaded.family, loaded.gate, loaded.preparation) == (own(), gate, steps)


def test_a_subclass_with_another_density_inherits_no_closed_form():
    @dataclass(frozen=True)
    class Shifted(dm.Exponential):
        def sufficient(self, x, xp):
            return [x - 1]

    model = fit(Shifted(), TIMES + 1)
    assert model.fitted_.components.marginal_distribution(0) is None
    with pytest.raises(ValueError, match="conjugate prior"):
        dm.sample_posterior(model, TIMES + 1)


@pytest.mark.parametrize("algorithm", ["em", "auto"])
@pytest.mark.parametrize("setting", ["dict", "noise", "fixed"])
def test_an_inexact_family_never_descends_within_a_wrapper(outside, setting, algorithm):
    @dataclass(frozen=True)
    class Centred(outside.Bell):
        holds_alone = ("widths",)

    def fitted(stride):
        family, labels = Centred(stride), LABELS.copy()
        options = {"noise": {"noise": True}, "fixed": {"fixed": ["widths"]}}.get(setting, {})
        labels[:9] = 2 if setting == "noise" else 1
        labels[100:300] = 0
        family = {0: family, 1: "gaussian"} if setting == "dict" else family
        model = dm.Mixture(family, 2, algorithm=algorithm, tol=1e-6, **options)
        return model.fit(BELLS, init_labels=labels)

    def update_holding(term, statistics, name):
        return replace(term.update(statistics), widths=term.widths)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outside.BellTerm, "update_holding", update_holding, raising=False)
        wild, exact = fitted(2.4), fitted(1.0)
    assert not wild.fitted_.model.exact
    assert np.diff(wild.history_).min() > -1e-6
    assert wild.log_likelihood_ == pytest.approx(exact.log_likelihood_, abs=0.01)
