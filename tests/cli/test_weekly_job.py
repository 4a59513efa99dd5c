"""Refitting, renaming, flagging and scoring, with nothing but commands."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import daskmix as dm
from daskmix.cli.main import main
from daskmix.serving.scoring import Scorer

MODEL = "-k 3 --family gaussian:spend --family categorical:plan --covariates shop"


def week(seed, new=False):
    rng = np.random.default_rng(seed)
    group = rng.choice(3, 900)
    plan = np.where(rng.random(900) < 0.2 + 0.3 * group, "paid", "free")
    table = pd.DataFrame({"spend": rng.normal(6 * group), "plan": plan, "group": group})
    table["shop"] = np.where(rng.random(900) < 0.3 + 0.2 * group, "east", "west")
    if new:  # both sort first, and so move the other levels
        table.loc[::10, "plan"], table.loc[1::10, "shop"] = "basic", "centre"
    return table


def run(line, status=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(autouse=True)
def first_week(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    week(0).assign(group=lambda own: 2 - own.group).to_csv("first.csv", index=False)
    week(1).to_csv("held_out.csv", index=False)
    week(2, new=True).to_csv("next.csv", index=False)
    run(f"fit first.csv {MODEL} --init-labels group -o model.json")  # numbered from the top down


@pytest.mark.parametrize("repeated", ["", MODEL])
def test_a_warm_start_keeps_numbers_and_names_and_takes_in_new_levels(repeated):
    run("rename model.json --names high,middle,low -o model.json")
    run("threshold model.json held_out.csv -o model.json")
    assert (
        "not kept" in run(f"fit next.csv {repeated} --warm-start model.json -o model.json").stderr
    )
    run(f"fit next.csv {MODEL} -o afresh.json")
    model, afresh = dm.load("model.json"), dm.load("afresh.json")
    assert model.component_names == ["high", "middle", "low"]
    assert model.log_likelihood_ == pytest.approx(afresh.log_likelihood_, abs=0.05)
    assert_allclose(model.params_.probabilities, afresh.params_.probabilities[::-1], atol=0.002)
    assert "plan=basic" in model.summary() and not hasattr(model, "anomaly_threshold_")


def test_clusters_are_cut_named_and_kept():
    run("cut model.json --n-clusters 2 -o cut.json", 1)
    run("combine model.json first.csv --n-clusters 3 -o model.json")
    run("cut model.json --n-clusters 2 -o model.json")
    clusters = dm.load("model.json").clusters_
    run("rename model.json --name 0 high --name 1 'low, or not high' -o model.json")
    shown = json.loads(run("fit next.csv --warm-start model.json -o model.json --json").stdout)
    assert shown["clusters"] == ["high", "low, or not high"]
    assert shown["component_clusters"] == clusters.tolist() and shown["n_clusters"] == 2
    run("predict model.json next.csv -o labels.parquet --keep group")
    labels = pd.read_parquet("labels.parquet")
    assert ((labels.label_name == "high") == (clusters[2 - labels.group] == 0)).mean() > 0.99
    assert "warm start" in run("update model.json next.csv -o model.json", 1).stderr


@pytest.mark.parametrize(
    ("words", "estimator"),
    [
        ("-k auto", dm.GaussianMixture("auto")),
        ("--n-clusters auto", dm.MixtureClustering()),
        (
            "--n-clusters 2 -k 4 --family student_t",
            dm.MixtureClustering("student_t", 2, n_components=4),
        ),
    ],
)
def test_the_numbers_are_chosen_as_in_python(words, estimator):
    run(f"fit first.csv --features spend {words} -o model.json")
    estimator.fit("first.csv", features=["spend"])
    loaded = dm.load("model.json")
    assert type(loaded) is type(estimator) and loaded.summary() == estimator.summary()
    run(f"fit next.csv --features spend {words} --warm-start model.json -o model.json")
    assert dm.load("model.json").n_components_ == estimator.n_components_


def test_names_given_with_the_number_of_clusters_are_theirs():
    run("fit first.csv --features spend --n-clusters 3 -k 5 --names a,b,c -o model.json")
    assert dm.load("model.json").component_table().index.tolist() == ["a", "b", "c"]
    run("fit next.csv --warm-start model.json --names d,e,f -o model.json")
    assert dm.load("model.json").component_table().index.tolist() == ["d", "e", "f"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit next.csv --warm-start model.json --family poisson", 2, "keeps the model's family"),
        ("fit next.csv --warm-start model.json -k 4", 2, "3 components; leave out -k"),
        ("fit next.csv", 2, "-k"),
        ("fit next.csv -k many", 2, "or auto"),
        ("fit next.csv --n-clusters auto --names a,b", 2, "daskmix rename"),
        ("fit next.csv --n-clusters 2 --bayesian", 2, "does not apply"),
        ("fit next.csv --warm-start model.json --n-clusters 2", 2, "daskmix combine"),
        ("rename model.json --names a,b", 1, "3 different"),
        ("rename model.json", 2, "--names"),
        ("threshold model.json next.csv", 1, "did not see"),
        ("predict model.json held_out.csv --results anomaly", 1, "daskmix threshold"),
        ("predict model.json held_out.csv --top 4", 1, "only 3 components"),
    ],
)
def test_what_cannot_be_done_is_explained(line, status, message):
    assert message in run(f"{line} -o out.csv", status).stderr


@pytest.mark.parametrize("name", ["out.parquet", "out.zarr", "out.nc"])
def test_names_the_top_k_and_flags_are_written_as_python_gives_them(name):
    names = np.array(["high", "middle", "low", ""])
    run("rename model.json --names high,middle,low -o model.json")
    run("threshold model.json held_out.csv --rate 0.05 --unseen missing -o model.json")
    rows = week(2, new=True)
    rows.loc[0, "spend"] = np.nan  # its plan is unseen, so nothing is left
    rows.to_csv("next.csv", index=False)
    run(f"predict model.json next.csv -o {name} --top 2 --unseen missing")
    model = dm.load("model.json")
    labels, probabilities = map(np.asarray, model.predict_top(rows, 2, unseen="missing"))
    if name.endswith("parquet"):
        found = pd.read_parquet(name).fillna(
            dict.fromkeys(["label_name", "top_name_1", "top_name_2"], "")
        )
        top = [found.filter(like=f"top_{own}") for own in ("label", "name", "probability")]
    else:
        found = xr.load_dataset(name)
        top = [found.top_label, found.top_name, found.top_probability]
        assert found.top_name.dims == ("row", "rank")
    assert labels[0, 0] == -1 and not any(str(own).startswith("probability") for own in found)
    assert_array_equal(top[0], labels)
    assert_array_equal(top[1], names[labels])
    assert_allclose(top[2], probabilities)
    assert_array_equal(found.label_name, names[labels[:, 0]])
    assert_array_equal(found.anomaly, flags := model.predict_anomaly(rows, unseen="missing"))
    assert 0.02 < flags.mean() < 0.08


def test_names_do_not_become_formulas_in_a_csv():
    run("rename model.json --names '=1+1,@A1,-2+A1' -o model.json")
    run("predict model.json held_out.csv -o out.csv --top 2")
    table = pd.read_csv("out.csv")
    assert {*table.label_name, *table.top_name_2} == {"'=1+1", "'@A1", "'-2+A1"}


def test_a_level_that_skips_a_week_is_scored_as_missing_until_it_is_learnt_again():
    week(2, new=True).to_csv("returned.csv", index=False)
    run("fit next.csv --warm-start model.json -o model.json")
    run("fit held_out.csv --warm-start model.json -o model.json")  # no row is "basic"
    run("threshold model.json returned.csv --rate 0.05 -o model.json")
    run("predict model.json returned.csv -o scored.csv")
    scored, model, rows = pd.read_csv("scored.csv"), dm.load("model.json"), week(2, new=True)
    blanked = rows.assign(plan=rows.plan.where(rows.plan != "basic"))
    assert_allclose(scored.log_density, model.score_samples(blanked))
    assert 0.04 < scored.anomaly[rows.plan != "basic"].mean() < 0.06
    scorer = Scorer(model.fitted_.with_unseen("error"))
    row = rows.iloc[0].to_dict()
    answer = json.loads(scorer.answer_one(row) or scorer([row]))
    assert row["plan"] == "basic" and answer["log_density"] == pytest.approx(scored.log_density[0])

    run("fit returned.csv --warm-start model.json -o model.json")
    learnt = dm.load("model.json").params_.probabilities[:, 0]
    assert_allclose(learnt, 0.1, atol=0.04)


@pytest.mark.parametrize("new", [False, True])
@pytest.mark.parametrize("noun", ["component", "cluster"])
def test_a_refit_warns_of_a_group_that_the_rows_lack(noun, new):
    if noun == "cluster":
        run("combine model.json first.csv --n-clusters 3 -o model.json")
    run("rename model.json --names high,middle,low -o model.json")
    assert "Warning" not in run("fit next.csv --warm-start model.json -o all.json").stderr
    week(3, new).query("group < 2").to_csv("lacking.csv", index=False)
    said = run("fit lacking.csv --warm-start model.json -o model.json").stderr
    assert f"{noun} 'high' holds few or none" in said


def test_a_warm_start_changes_only_the_options_of_the_gate_that_are_given():
    run("fit next.csv --warm-start model.json --missing-covariates level -o model.json")
    run("fit next.csv --warm-start model.json --l2 2 -o model.json")
    assert dm.load("model.json").gate == dm.Logistic(l2=2, missing="level")


def test_effects_are_not_measured_against_a_level_that_the_refit_lacked():
    run("fit next.csv --warm-start model.json -o model.json")
    run("fit held_out.csv --warm-start model.json -o model.json")  # no row is "centre"
    table = dm.effects("model.json", "held_out.csv").table
    assert {*table.reference} == {"east"}
    assert table.query("value == 'west'").standard_error.max() < 5
