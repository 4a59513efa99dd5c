"""Periods, inputs, refusals, the command and the manual."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import daskmix as dm
from daskmix.cli.main import main


def sales(seed, rows=40_000, march=0.3):
    rng = np.random.default_rng(seed)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(121, size=rows), unit="D")
    high = rng.random(rows) < np.where(day.month == 3, march, 0.3)
    return pd.DataFrame({"spend": rng.normal(10 + 6 * high), "day": day, "month": day.month_name()})


@pytest.fixture(scope="module")
def model():
    return dm.GaussianMixture(2, component_names=["low", "high"]).fit(sales(0))


def test_only_the_changed_period_drifts_and_is_fitted_again(model):
    new = sales(1, march=0.4)
    found = dm.drift(model, new, by="day", freq="month")
    assert list(found.table.index) == ["2024-01", "2024-02", "2024-03", "2024-04"]
    assert list(found.table["drifted"]) == [False, False, True, False]
    np.testing.assert_allclose(found.table["rows"], new.groupby(new.day.dt.month).size())
    assert list(found.models) == ["2024-03"]
    assert found.models["2024-03"].params_.weights.sel(component="high") > 0.38
    assert model.weights_[1] < 0.31


def test_periods_share_their_passes(model):
    found = dm.drift(model, sales(1), by="day", freq="week", refit="all")
    assert len(found.models) == 18
    assert found.n_passes == max(each.n_passes_ for each in found.models.values())


@pytest.mark.parametrize("form", ["csv", "parquet", "dask", "text dates", "zoned", "array"])
def test_every_form_of_input_gives_the_same_periods(model, form, tmp_path):
    import dask.dataframe as dd

    new = sales(1, 5000, march=0.5)
    new.loc[:9, "day"], new.loc[5:30, "spend"] = pd.NaT, np.nan
    expected, by = dm.drift(model, new, by="day", freq="2M", refit="none"), "day"
    if form in ("csv", "parquet"):
        getattr(new, f"to_{form}")(data := tmp_path / f"new.{form}", index=False)
    elif form == "array":
        data, by = new.spend.to_numpy(), new.day.to_numpy()
    elif form == "dask":
        data = dd.from_pandas(new, npartitions=3)
    else:
        zoned = new.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
        data = new.assign(day=zoned if form == "zoned" else new.day.dt.strftime("%Y-%m-%d"))
    found = dm.drift(model, data, by=by, freq="2M", refit="none")
    assert list(found.table.index) == ["2024-01", "2024-03", "(none)"]
    pd.testing.assert_frame_equal(found.details, expected.details, rtol=1e-4)


def test_labels_and_plain_dates_are_periods(model):
    new = sales(1, march=0.4)
    table = dm.drift(model, new, by="month", refit="none").table
    assert list(table.index[table["drifted"]]) == ["March"]
    assert dm.drift(model, new[:300], by="day").table.index[0] == f"{new.day[:300].min():%Y-%m-%d}"


def test_one_row_and_one_component_work(model):
    assert not dm.drift(model, sales(1, 1))
    single = dm.GaussianMixture(1).fit(sales(0))
    assert not dm.drift(single, sales(1))
    assert dm.drift(single, sales(1, march=0.9))


def test_periods_that_are_shuffled_together_give_what_each_gives_alone(model):
    new = sales(2, 250_000).assign(label=np.arange(250_000) % 40)
    found = dm.drift(model, new, by="label", refit="none").fit
    scores = pd.Series(model.score_samples(new)).groupby(new["label"]).mean()
    np.testing.assert_allclose(found["new"], scores, rtol=1e-12)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"by": "dya"}, "did you mean 'day'"),
        ({"freq": "week"}, "name it with by"),
        ({"by": "day", "freq": "fortnight"}, "freq must be"),
        ({"by": "day", "freq": "0D"}, "freq must be"),
        ({"by": "spend", "freq": "week"}, "holds numbers"),
        ({"by": "month", "freq": "week"}, "a date is needed"),
        ({"by": "spend"}, "more than 2,000 periods"),
        ({"by": [1, 2]}, "'by' has 2 rows"),
        ({"thresholds": {"share": 0.1}}, "must be one of shares"),
        ({"thresholds": {"fit": -1}}, "threshold for fit"),
        ({"alpha": 0}, "alpha"),
        ({"refit": True}, "refit"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(model, options, cause):
    with pytest.raises(ValueError, match=cause):
        dm.drift(model, sales(1, 3000), **options)


def test_the_exit_status_follows_the_thresholds(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.json")
    sales(1, march=0.4).to_parquet("new.parquet")

    def run(options):
        return CliRunner().invoke(main, f"drift model.json new.parquet {options}")

    result = run("--by day --freq month --json")
    assert result.exit_code == 4
    periods = json.loads(result.stdout, parse_constant=pytest.fail)["periods"]
    assert [each["drifted"] for each in periods] == [False, False, True, False]
    assert run("--threshold shares=0.2,predictions=inf --json").exit_code == 0
    assert "No drift" in run("--reference new.parquet").stdout
    assert run("--threshold 0.2").exit_code == 2
    assert run("--by nothing").exit_code == 1


def test_values_that_read_the_same_are_one_period(model):
    sites = np.array(["a", b"a", "b", None] * 1000, object)
    found = dm.drift(model, sales(1, rows=4000), by=sites)
    assert found.table["rows"].to_dict() == pytest.approx({"a": 2000, "b": 1000, "(none)": 1000})


def test_the_summary_quotes_what_a_terminal_would_obey(model):
    new = sales(1, rows=4000).assign(spend=lambda rows: rows.spend + 2, site="\x1b[2J")
    found = dm.drift(model, new, by="site", refit="none")
    assert found.drifted and "\x1b" not in found.summary()
