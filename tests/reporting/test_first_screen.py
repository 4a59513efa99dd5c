"""The first screen's figures and sentences, against pandas on the predicted labels."""

import re
from base64 import b64decode
from html import unescape

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import daskmix as dm
from daskmix.cli.main import main
from daskmix.reporting import sections
from daskmix.reporting.wording import format_number, format_share, format_total
from tests.samples import clustered_moons


@pytest.fixture(autouse=True)
def without_slow_sections(monkeypatch):
    for name in ("about_features", "about_separation"):
        monkeypatch.setattr(sections, name, lambda *_: sections.Section(""))


def groups(page):
    """Each group's name, and then the text of its shares and of its sentence."""
    rows = re.search('class="groups".*?<tbody>(.*?)</tbody>', page, re.DOTALL)[1].split("<tr>")[1:]
    cells = (re.findall("<t[hd].*?</t[hd]>", row.replace('"amount">', '""> ')) for row in rows)
    texts = (
        [unescape(re.sub("<[^>]*>", "", cell)).replace("\N{MINUS SIGN}", "-") for cell in row]
        for row in cells
    )
    return {name: rest for name, *rest in texts}


def numbers(text):
    return [float(each.replace(",", "")) for each in re.findall(r"(?<!\w)-?\d[\d,]*\.?\d*", text)]


def first_picture(page):
    return b64decode(re.search(r"base64,([^\"]+)", page)[1]).decode()


def sentences(table, labels, family="gaussian", **options):
    model = dm.Mixture(family, labels.max() + 1, **options).fit(table, init_labels=labels)
    found, predicted = groups(dm.report(model, table)), np.asarray(model.predict(table))
    return [
        found[f"Group {np.bincount(predicted[labels == k]).argmax()}"][-1]
        for k in range(labels.max() + 1)
    ]


@pytest.fixture(scope="module")
def shop():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 3000, p=[0.7, 0.28, 0.02])
    table = pd.DataFrame(
        {
            "basket": rng.lognormal(np.array([2.5, 3, 7])[labels], 0.5),
            "visits": rng.poisson(np.array([1, 12, 1])[labels]),
            "channel": np.where(
                rng.random(3000) < np.array([0.1, 0.9, 0.5])[labels], "web", "shop"
            ),
        }
    )
    families = {"basket": "gamma", "visits": "poisson", "channel": "categorical"}
    model = dm.Mixture(families, 3, component_names=["casual", "regular", "trade"])
    model.fit(table, init_labels=labels)
    revenue = (table.basket * table.visits).mask(rng.random(3000) < 0.1)
    return (
        model,
        table.assign(revenue=revenue),
        np.array(model.component_names)[model.predict(table)],
    )


def test_shares_and_totals_are_those_of_the_predicted_labels(shop):
    model, table, names = shop
    weights = 1.0 + np.arange(len(table)) % 3
    page = dm.report(model, table, totals=["revenue", "visits"], sample_weight=weights)
    sums = table[["revenue", "visits"]].assign(rows=1).mul(weights, axis=0).groupby(names).sum()
    assert list(groups(page)) == ["casual", "regular", "trade"]
    for name, (*shares, _) in groups(page).items():
        for text, column in zip(shares, ["rows", "revenue", "visits"], strict=True):
            expected = [100 * sums[column][name] / sums[column].sum(), sums[column][name]]
            np.testing.assert_allclose(numbers(text), expected, atol=0.5)
    assert page.index("What sets it apart") < page.index("ikelihood")
    assert "basket (log scale)" in first_picture(page)


def test_sentences_give_the_medians_and_shares_of_the_rows(shop):
    model, table, names = shop
    found = {name: cells[-1] for name, cells in groups(dm.report(model, table)).items()}
    own, rest = table[names == "regular"], table[names != "regular"]
    assert re.match("The highest visits .* and channel mostly “web”", found["regular"])
    shares = [100 * (each.channel == "web").mean() for each in (own, rest)]
    expected = [own.visits.median(), rest.visits.median(), *shares]
    np.testing.assert_allclose(numbers(found["regular"]), expected, atol=0.5)
    assert found["trade"].startswith("The highest basket (typically")
    expected = table.basket.groupby(names == "trade").median()[::-1]
    np.testing.assert_allclose(numbers(found["trade"])[:2], expected, rtol=0.04)


def test_chunking_changes_no_word(shop):
    model, table, _ = shop
    lazy = dd.from_pandas(table, npartitions=7)
    assert groups(dm.report(model, lazy, totals="revenue")) == groups(
        dm.report(model, table, totals="revenue")
    )


def test_a_rare_group_is_described_from_all_its_rows():
    rare = np.arange(200_000) % 5000 == 0
    x = np.random.default_rng(0).normal(np.where(rare, 500, 0), np.where(rare, 50, 1))
    share, sentence = groups(dm.report(dm.GaussianMixture(2).fit(x, init_labels=rare * 1), x))[
        "Group 1"
    ]
    assert share == "<0.1% 40" and abs(numbers(sentence)[0] - np.median(x[rare])) < 5


def test_prepared_features_are_described_in_their_own_units():
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    table = pd.DataFrame(rng.normal(size=(600, 40))).add_prefix("gene")
    table[["gene7", "gene8"]] = 2000 + 10 * (table[["gene7", "gene8"]] + np.outer(labels, [9, 4]))
    steps = dm.Preparation(standardize=True, principal_components=3)
    sentence = sentences(table, labels, preparation=steps)[1]
    assert re.match("Higher gene7 .* and higher gene8", sentence)
    np.testing.assert_allclose(numbers(sentence), [2090, 2000, 2040, 2000], atol=3)


def test_groups_with_one_centre_are_told_apart_by_spread_and_direction():
    z = np.random.default_rng(0).normal(size=(3, 500, 2))
    x = np.vstack([z[0] @ [[1, 1], [0.1, -0.1]], z[1] @ [[1, -1], [0.1, 0.1]], 6 * z[2]])
    rising, falling, wide = sentences(x, np.arange(1500) // 500)
    assert "x1 rising as x0 rises" in rising and "x1 falling as x0 rises" in falling
    assert wide.startswith("More varied")


def test_a_middle_group_gets_its_range_and_a_column_of_noise_no_mention():
    labels = np.arange(900) % 3
    x = np.random.default_rng(0).normal(np.c_[10 * labels, 0 * labels])
    low, middle, high = sentences(x, labels)
    assert low.startswith("The lowest x0") and high.startswith("The highest x0")
    assert middle.startswith("Mid-range x0") and "x1" not in low + middle + high
    np.testing.assert_allclose(numbers(middle), np.quantile(x[1::3, 0], [0.1, 0.9]), atol=0.06)


@pytest.mark.parametrize(
    ("slopes", "intercepts", "expected"),
    [
        ([3, -2], [0, 0], ["y rises by 3 for each unit of x", "y falls by 2 for each unit of x"]),
        ([3, 3], [0, 8], ["y is 4 lower than average", "y is 4 higher than average"]),
    ],
)
def test_regressions_are_described_by_how_they_differ(slopes, intercepts, expected):
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    x = rng.uniform(0, 50, 400)
    y = rng.normal(np.take(intercepts, labels) + np.take(slopes, labels) * x, 0.2)
    found = sentences(pd.DataFrame({"x": x, "y": y}), labels, dm.Regression(["x"]))
    assert all(map(str.startswith, found, expected))


def test_noise_comes_last_and_skipped_rows_are_accounted_for():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal([0, 10], 1, (300, 2)).ravel(), rng.uniform(-200, 200, 40)]
    table = pd.DataFrame({"x": np.append(x, [np.nan] * 5), "spend": 2.0})
    model = dm.GaussianMixture(2, noise=True).fit(table, features=["x"])
    page = dm.report(model, table, totals="spend")
    assert list(groups(page))[-1] == "Noise" and "fit no group" in groups(page)["Noise"][-1]
    assert "5 rows, 10 of spend" in page


def test_empty_groups_and_totals_that_cancel_get_no_false_figures(shop):
    model, table, names = shop
    casual = table[names == "casual"]
    found = groups(dm.report(model, casual.assign(profit=0.0), totals="profit"))
    assert found["trade"][:2] == ["0% 0", "0"] and "None of these rows" in found["trade"][2]
    assert found["casual"][2].startswith("It has all the rows")
    profit = np.where(names == "casual", -1, len(casual) / (len(table) - len(casual)))
    assert "Total profit" in dm.report(model, table.assign(profit=profit), totals="profit")


def test_clusters_are_the_groups_of_a_model_that_has_them():
    model, table, _ = clustered_moons()
    page = dm.report(model, table)
    counts = {name: numbers(cells[0])[1] for name, cells in groups(page).items()}
    assert counts == {f"Group {k}": n for k, n in enumerate(np.bincount(model.predict(table)))}
    assert "components join into clusters" in page


def test_the_command_takes_totals_and_refuses_those_it_cannot_add(shop, tmp_path):
    model, table, _ = shop
    saved, data, out = (str(tmp_path / name) for name in ("model.json", "rows.parquet", "out.html"))
    model.save(saved)
    table.assign(wild=np.where(table.index == 7, np.inf, 1)).to_parquet(data)

    def run(totals):
        return CliRunner().invoke(main, ["report", saved, data, "-o", out, "--totals", totals])

    assert run("revenue").exit_code == 0
    assert groups((tmp_path / "out.html").read_text("utf-8")) == groups(
        dm.report(model, table, totals="revenue")
    )
    for totals, cause in {"channel": "numbers", "revnue": "revenue", "wild": "row 7"}.items():
        assert (refused := run(totals)).exit_code == 1 and cause in refused.output


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (format_number(1234.5), "1,230"),
        (format_number(2013.4, 0.5), "2,013.4"),
        (format_number(-0.004, 0.1), "0"),
        (format_number(3.2e-9), "3.2e\N{MINUS SIGN}09"),
        (format_total(2_345_678), "2.35 million"),
        (format_share(0.99999), ">99.9%"),
        (format_share(0.034), "3.4%"),
    ],
)
def test_numbers_are_short_but_never_rounded_to_a_falsehood(text, expected):
    assert text == expected
