"""The examples run, and find what their simulations put there."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import daskmix as dm

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, folder, picture):
    example = runpy.run_path(EXAMPLES / f"{name}.py")
    example["main"](folder)
    assert (folder / picture).read_bytes().startswith(b"\x89PNG")
    return example, dm.load(folder / "model.json")


def test_the_chance_of_high_value_is_that_of_bayes_rule(tmp_path, capsys):
    example, model = run("customer_tiers", tmp_path, "tiers.png")
    spend = np.array([300, 600, 900])
    high = 0.2 * stats.gamma.pdf(spend, 16, scale=56.25)
    regular = 0.8 * stats.gamma.pdf(spend, 5, scale=50)
    found = example["chance_of_high_value"](model, spend)
    np.testing.assert_allclose(found, high / (high + regular), atol=0.02)
    assert f"600 is high-value with probability {found[1]:.3f}" in capsys.readouterr().out


def test_weights_follow_the_year_and_the_day(tmp_path):
    example, model = run("weights_in_time", tmp_path, "weights.png")
    times = pd.date_range("2024-01-10", "2024-12-20", freq="31h")
    found = model.predict_weights(pd.DataFrame({"time": times}))["slow"]
    np.testing.assert_allclose(found, example["true_share"](times), atol=0.02)


def test_most_faults_are_flagged_and_few_sound_readings(tmp_path):
    example, _ = run("anomalies", tmp_path, "anomalies.png")
    today, flagged = example["simulate"](20_000, seed=1), pd.read_csv(tmp_path / "flagged.csv")
    assert flagged.fault.sum() > 0.8 * today.fault.sum()
    assert (~flagged.fault).sum() < 0.002 * len(today)


def test_the_weekly_job_publishes_until_the_rows_drift(tmp_path):
    steps, rng = runpy.run_path(EXAMPLES / "airflow" / "weekly_steps.py"), np.random.default_rng(0)
    (tmp_path / "data").mkdir()

    def weekly(week, share, **options):
        high = rng.random(30_000) < share
        spend = rng.gamma(np.where(high, 16, 5), 50)
        pd.DataFrame({"spend": spend}).to_parquet(tmp_path / "data" / f"{week}.parquet")
        steps["refit"](tmp_path, week)
        steps["publish"](tmp_path, week, steps["check_drift"](tmp_path, week), **options)

    def current():
        return dm.load(tmp_path / "current.json")

    weekly("2024-01-01", 0.2)
    weekly("2024-01-08", 0.2)
    assert current().warm_start
    with pytest.raises(steps["Withheld"], match="drifted"):
        weekly("2024-01-15", 0.3)
    assert json.loads((tmp_path / "drift" / "2024-01-15.json").read_text())["drifted"]
    assert current().weights_[1] == pytest.approx(0.2, abs=0.015)
    weekly("2024-01-15", 0.3, accept_drift=True)
    weekly("2024-01-08", 0.2)
    assert current().weights_[1] == pytest.approx(0.3, abs=0.015)
