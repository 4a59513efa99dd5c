"""Effects agree with statsmodels, and with their definition through ``predict_weights``."""

import json
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from statsmodels.discrete.discrete_model import MNLogit

import daskmix as dm
from benchmarks.studies import effects as study
from daskmix.cli.main import main
from daskmix.marginal_effects import effects as module
from daskmix.mixture.merge_tree import MergeTree

COVARIATES = ["age", "income", "plan", "member"]
FIGURES = ["effect", "standard_error"]


def customers(rows=1500, apart=3.0):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": rng.uniform(20, 70, rows),
            "income": rng.lognormal(10, 0.4, rows),
            "hour": rng.uniform(0, 24, rows),
            "plan": rng.choice(["basic", "plus", "pro"], rows),
            "member": rng.integers(2, size=rows),
        }
    )
    second = (table.age - 45) / 15 + (table.plan == "pro") + np.sin(table.hour / 24 * 2 * np.pi)
    third = table.income / 30_000 - table.member - 0.5
    labels = (np.c_[0 * third, second, third] + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    return table.assign(x=rng.normal(apart * labels)), labels


def fitted(table, covariates=COVARIATES, l2=0.01, **roles):
    model = dm.GaussianMixture(3, gate=dm.Logistic(l2), tol=1e-9)
    return model.fit(table, features="x", covariates=covariates, **roles)


@pytest.fixture(scope="module")
def case():
    table = customers()[0]
    model = fitted(table)
    return table, model, dm.effects(model, table)


def test_slopes_and_their_errors_are_those_of_statsmodels_when_labels_are_clear():
    table, labels = customers(apart=60)
    names = ["age", "income", "hour"]
    found = dm.effects(fitted(table, names, l2=0), table, steps=dict.fromkeys(names, 1)).table
    peer = MNLogit(labels, table[names].assign(one=1.0)).fit(disp=False).get_margeff()
    assert_allclose(found["effect"], 100 * peer.margeff.ravel(), rtol=1e-5)
    assert_allclose(found["standard_error"], 100 * peer.margeff_se.ravel(), rtol=1e-5)
    assert_allclose(found["p_value"], peer.pvalues.ravel(), rtol=1e-2)


def test_levels_and_flags_follow_from_the_covariance_of_statsmodels():
    table, labels = customers(apart=60)
    found = dm.effects(fitted(table, ["age", "plan", "member"], l2=0), table).table

    def design(rows):
        return np.c_[rows.age, rows.plan == "plus", rows.plan == "pro", rows.member, 1 + 0 * rows.x]

    peer = MNLogit(labels, design(table)).fit(disp=False)
    for change, new, old in [
        ("pro vs basic", {"plan": "pro"}, {"plan": "basic"}),
        ("1 vs 0", {"member": 1}, {"member": 0}),
    ]:

        def effect(params, new=new, old=old):
            params = params.reshape(2, -1).T
            shares = (peer.model.predict(params, design(table.assign(**v))) for v in (new, old))
            return 100 * np.subtract(*shares).mean(axis=0)

        params, own = peer.params.T.ravel(), found[found["change"] == change]
        slopes = (
            np.array([effect(params + h) - effect(params - h) for h in 1e-6 * np.eye(10)]) / 2e-6
        )
        assert_allclose(own["effect"], effect(params), rtol=1e-5)
        errors = np.sqrt(np.diag(slopes.T @ peer.cov_params() @ slopes))
        assert_allclose(own["standard_error"], errors, rtol=1e-4)


def test_curves_cycles_and_their_slopes_are_averages_of_predicted_weights():
    table = customers()[0]
    model = fitted(table, [dm.Spline("age"), "hour", dm.Periodic("hour", 24), "plan"])
    found = dm.effects(model, table, references={"plan": "pro"})

    def shares(name, values):
        return model.predict_weights(table.assign(**{name: values})).mean().to_numpy()

    for (name, _), own in found.table.groupby(["covariate", "change"]):
        first = own.iloc[0]
        if np.isnan(first.step):
            expected = shares(name, first.value) - shares(name, first.reference)
        else:
            expected = (shares(name, table[name] + 1e-6) - shares(name, table[name])) * 1e6
            expected *= first.step
        assert_allclose(own["effect"], 100 * expected, atol=1e-4)
    assert {"basic vs pro", "+10"} <= {*found.table["change"]}
    for _, (name, value, k, share, lower, upper) in found.curves[::23].iterrows():
        assert 0 < lower < share < upper < 1
        assert share == pytest.approx(shares(name, value)[k])


def test_a_cycle_of_a_time_is_reported_apart_from_its_trend():
    table = customers(3000)[0]
    days = (table.age * 10).round() + table.hour / 24
    table["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    model = fitted(table, ["time", dm.Periodic("time", "day")])
    found = dm.effects(model, table)
    trend = found.table.query("covariate == 'time'")
    later = table.assign(time=table.time + pd.Timedelta(days=1))
    daily = (model.predict_weights(later) - model.predict_weights(table)).mean()
    assert {*trend["change"]} == {"+1 month"}
    assert_allclose(trend["effect"], 100 * daily * 365.25 / 12, rtol=1e-2, atol=1e-3)
    cycle = found.curves.query("covariate != 'time' and component == 1")
    assert 3 < cycle["value"][cycle["share"].idxmax()] < 9
    json.dumps(found.to_dict())
    assert len(dm.plot.effects(found, "time")) == 2


def test_a_weight_of_two_is_a_repeated_row():
    table = customers()[0].assign(count=np.arange(1500) % 3)
    repeated = table.loc[table.index.repeat(table["count"])]
    steps = {"age": 5, "income": 1000}
    weighted = dm.effects(fitted(table, l2=0, sample_weight="count"), table, steps=steps)
    plain = dm.effects(fitted(repeated, l2=0), repeated, steps=steps)
    assert_allclose(weighted.table[FIGURES], plain.table[FIGURES], rtol=1e-3)
    assert weighted.rows == pytest.approx(1500)


def test_lazy_rows_beyond_the_sample_give_the_same_effects(case, monkeypatch):
    table, model, whole = case
    monkeypatch.setattr(module, "_MOST_ROWS", 700)
    found = dm.effects(model, dd.from_pandas(table, 4)).table
    assert_allclose(found["effect"], whole.table["effect"], rtol=1e-9)
    assert_allclose(found["standard_error"], whole.table["standard_error"], rtol=0.06)


def test_a_clusters_effect_is_the_sum_of_its_components(case):
    table, model, whole = case
    joined = replace(model.fitted_, tree=MergeTree(((1, 2), (0, 3)), (1.0, 2.0), 2))
    found = dm.effects(joined, table).table
    first = whole.table.query("component == 0")[FIGURES].to_numpy()
    assert_allclose(found.query("cluster == 0")[FIGURES], first)
    assert_allclose(found.query("cluster == 1")[FIGURES], first * [-1, 1])


@pytest.mark.parametrize("eliminated", [1, 200])
def test_a_model_too_large_for_its_whole_covariance_gets_the_gates_own(
    case, eliminated, monkeypatch
):
    table, model, whole = case
    monkeypatch.setattr("daskmix.uncertainty.layout.MOST_PARAMETERS", 5)
    monkeypatch.setattr("daskmix.gates.logistic._FEWEST_ELIMINATED", eliminated)
    found = dm.effects(model, table)
    assert "as known" in str(found)
    ratios = found.table["standard_error"] / whole.table["standard_error"]
    assert 0.9 < ratios.min() <= ratios.max() < 1 + 1e-6
    # It is exact for a fit that held its components.
    arguments = {"means_init": model.means_, "precisions_init": model.precisions_}
    fixed = dm.GaussianMixture(3, fixed=["means", "covariances"], tol=1e-9, **arguments)
    fixed.fit(table, features="x", covariates=COVARIATES)
    monkeypatch.undo()
    assert_allclose(found.table[FIGURES], dm.effects(fixed, table).table[FIGURES], rtol=1e-3)


def test_other_rows_bring_a_warning(case):
    table, model, _ = case
    with pytest.warns(UserWarning, match="only for the rows of the fit"):
        assert dm.effects(model, table[:500]).rows == pytest.approx(500)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"steps": {"plan": 1}}, "steps names 'plan', but takes 'age'"),
        ({"steps": {"age": 0}}, "the step of 'age'"),
        ({"references": {"plan": "gold"}}, "no level 'gold'"),
        ({"level": 95}, "level"),
    ],
)
def test_wrong_arguments_are_refused(case, arguments, message):
    with pytest.raises(ValueError, match=message):
        dm.effects(case[1], case[0], **arguments)


def test_a_model_without_covariates_is_refused(case):
    with pytest.raises(ValueError, match="without covariates"):
        dm.effects(dm.GaussianMixture(2).fit(case[0], features="x"), case[0])


def test_the_plot_draws_the_curves_and_their_bands(case):
    table, model, found = case
    ax, own = dm.plot.effects(model, table, "age"), found.curves.query("covariate == 'age'")
    for k, (line, band) in enumerate(zip(ax.lines, ax.collections, strict=True)):
        assert_allclose(line.get_ydata(), own["share"][k::3])
        assert band.get_paths()[0].vertices[:, 1].max() == own["upper"][k::3].max()
    assert [each.get_xlabel() for each in dm.plot.effects(found)] == COVARIATES


def test_the_command_prints_and_draws_the_same(case, tmp_path):
    table, model, found = case
    model.save(saved := tmp_path / "model.json")
    table.to_parquet(data := tmp_path / "rows.parquet")
    command = ["effects", str(saved), str(data)]
    printed = CliRunner().invoke(main, [*command, "--plot", str(tmp_path / "effects.png")])
    assert printed.stdout.strip() == str(found)
    assert (tmp_path / "effects.png").read_bytes().startswith(b"\x89PNG")
    printed = CliRunner().invoke(main, [*command, "--json", "--step", "age=20"])
    assert json.loads(printed.stdout)["table"][0]["effect"] == pytest.approx(
        2 * found.table["effect"][0]
    )


def test_the_step_of_a_skewed_covariate_keeps_its_effect_possible():
    table = customers()[0].eval("sales = exp((age - 45) / 3)")
    found = dm.effects(fitted(table, [dm.Spline("sales")]), table)
    assert found.table["effect"].abs().max() < 75
    assert dm.plot.effects(found).get_xscale() == "log"


def test_the_intervals_cover_the_truth():
    rng, hits = np.random.default_rng(0), []
    for _ in range(40):
        table, labels, truth = study.simulate(rng, 1000, apart=3, skewed=False)
        model = dm.GaussianMixture(3).fit(table, covariates=["z", "plan"], init_labels=labels)
        hits.append(study.holds(model, table, truth))
    assert 0.9 < np.mean(hits) < 0.99


def test_clusters_are_warned_of_only_if_converging_would_move_their_effects():
    rng = np.random.default_rng(0)
    z = rng.normal(size=4000)
    x = rng.choice([-1.5, 1.5], 4000) + rng.normal(20 * (rng.logistic(size=4000) < z))
    table = pd.DataFrame({"x": x, "z": z})
    best = dm.GaussianMixture(4, tol=1e-6).fit(table, covariates="z").fitted_
    best = replace(best, tree=MergeTree(((0, 1), (2, 3), (4, 5)), (0.0, 0.0, 1.0), 2))

    def stopped_short(name, term, change):
        terms, state = list(best.model.terms), best.model.terms[term].state()
        terms[term] = best.parts[term].restore(state | {name: state[name] + change})
        short = replace(best, model=replace(best.model, terms=tuple(terms)))
        report = replace(best.report, log_likelihood=4000 * short.score(table))
        assert report.log_likelihood < best.report.log_likelihood - 0.5
        return replace(short, report=report)

    within = stopped_short("means", 1, np.array([[0.05], [0], [0], [0]]))
    assert dm.effects(within, table).notes == []
    between = stopped_short("coefficients", 0, np.outer([0, 0, 1, 1], [0, 0.1]))
    with pytest.warns(UserWarning, match="below its maximum"):
        dm.effects(between, table)


def test_a_skewed_covariate_gets_a_logarithmic_axis():
    table = customers()[0].assign(wealth=np.random.default_rng(0).lognormal(0, 2, 1500))
    model = dm.GaussianMixture(3).fit(table, features=["x"], covariates=["age", "wealth"])
    age, wealth = dm.plot.effects(model, table)
    assert (age.get_xscale(), wealth.get_xscale()) == ("linear", "log")
    assert wealth.get_xlabel() == "wealth (log scale)"
