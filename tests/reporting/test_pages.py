"""The report and the notebook's view: what they say, and that names in them stay text."""

import json
import os
import re
import shutil
import subprocess
import threading
from base64 import b64decode
from functools import partial
from html import unescape
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import sklearn
from click.testing import CliRunner

import daskmix as dm
from daskmix.cli.main import main

TITLE = "</title><script>1</script>"
INSPECTOR = """<link rel="icon" href="data:,"><iframe src="report.html" onload="
  const page = this.contentDocument;
  document.querySelector('pre').textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    tags: [...page.querySelectorAll('*')].map(each => each.localName),
    widths: [...page.images].map(each => each.naturalWidth),
    groups: page.querySelector('.first small').getBoundingClientRect().bottom,
    facts: page.querySelector('section p:last-of-type').getBoundingClientRect().top,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  })" width="WIDTH"></iframe><pre></pre>"""


@pytest.fixture(scope="module")
def page(awkward):
    return dm.report(*awkward, title=TITLE, totals=awkward[1].columns[0], judge=True)


def cells(page):
    return [unescape(cell) for cell in re.findall(r"<t[dh][^>]*>([^<]*)</t[dh]>", page)]


def test_the_report_gives_the_model_s_figures(awkward, page):
    model, table = awkward
    distance = dm.goodness_of_fit(model, table, n_bootstrap=0).table.distance.max()
    expected = {
        f"{model.score(table):.4f}",
        f"{model.predict_proba(table).iloc[:, 1].mean():.2%}",
        f"{distance:.3g}",
        f"{model.standard_errors(table).means.values[0, 0]:.2g}",
    }
    assert expected <= set(cells(page))


def test_pictures_hold_names_as_text(page):
    drawings = re.findall(r"data:image/svg\+xml;base64,([^\"]+)", page)
    elements = [each for svg in drawings for each in ElementTree.fromstring(b64decode(svg)).iter()]
    assert {"$x_1$ <b>", "_<u>first", "<i>&"} <= {each.text for each in elements}
    assert not any(each.tag.endswith("script") for each in elements)


def in_a_browser(page, tmp_path, width):
    """The paths that Chromium requests for a page, and what the inspector sees of it."""
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    (tmp_path / "report.html").write_text(page, "utf-8")
    (tmp_path / "index.html").write_text(INSPECTOR.replace("WIDTH", str(width)))
    requested = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requested.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        off = ["gpu", "quic", "background-networking", "component-update", "sync"]
        command = [
            *("chromium", "--headless", "--no-first-run", *(f"--disable-{each}" for each in off)),
            *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            f"--user-data-dir={tmp_path / 'profile'}",
            *("--dump-dom", f"http://127.0.0.1:{server.server_port}/"),
        ]
        dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120).stdout
        server.shutdown()
    return requested, json.loads(unescape(re.search("<pre>(.*)</pre>", dom, re.DOTALL)[1]))


@pytest.mark.parametrize(
    ("count", "name"), [(6, "Price-conscious families {}"), (30, "Segment {}")]
)
def test_the_groups_fit_on_the_first_screen(count, name, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(900) % count
    amounts = rng.lognormal(rng.normal(5, 2, (count, 2))[labels], 0.2)
    table = pd.DataFrame(amounts, columns=["average_basket_value", "days_since_purchase"])
    names = [name.format(k) for k in range(count)]
    model = dm.GaussianMixture(count, component_names=names, max_iter=1, tol=0)
    page = dm.report(
        model.fit(table, init_labels=labels), table, totals=table.columns[0], features=[]
    )
    seen = in_a_browser(page, tmp_path, 1366)[1]
    assert seen["groups"] < 768 < seen["facts"] and seen["overflow"] == 0


def test_a_browser_shows_names_as_text_and_requests_nothing(awkward, page, tmp_path):
    requested, seen = in_a_browser(page, tmp_path, 420)
    model, table = awkward
    assert requested == ["/", "/report.html"] and seen["title"] == TITLE
    assert all(name in seen["text"] for name in [*table.columns, *model.component_names])
    assert not {"script", "b", "i", "u"} & set(seen["tags"])
    assert len(seen["widths"]) == page.count("data:image/svg") > 5 and min(seen["widths"]) > 0
    assert seen["overflow"] == 0
    assert all(url.startswith("data:") for url in re.findall(r'(?:src|href)="([^"]*)', page))


def test_the_command_reads_the_rows_once_and_overwrites_no_input(awkward, tmp_path, passes):
    saved, data, out = (str(tmp_path / name) for name in ("model.json", "rows.csv", "report.html"))
    model, table = awkward
    model.save(saved)
    table.assign(other=np.where(table.index % 2, table.index, np.nan)).to_csv(data, index=False)

    def run(output):
        choices = ["--features", table.columns[0], "--against", "other"]
        return CliRunner().invoke(main, ["report", saved, data, "-o", output, *choices])

    assert run(out).exit_code == 0 and len(passes) == 1
    written = (tmp_path / "report.html").read_text("utf-8")
    assert "shares against other" in written
    assert cells(written).count(f"{model.score(table):.4f}") == 2  # gaps in "other" drop no row
    for refused in map(run, (saved, data)):
        assert refused.exit_code == 1 and "overwrite" in refused.output


def test_other_rows_get_no_standard_errors(awkward):
    model, table = awkward
    page = dm.report(model, table[:50], features=[], against=[], judge=True)
    assert "standard error" not in cells(page) and "There are none" in page


def test_a_notebook_shows_the_components_as_text(awkward):
    model, table = awkward
    shown = model._repr_mimebundle_()["text/html"]
    assert shown == model._repr_html_() and "<script" not in shown and "mathjax_ignore" in shown
    assert {*model.component_names, f"{table.columns[0]} mean"} <= set(cells(shown))
    assert f"{model.means_[1, 0]:.4g}" in cells(shown)


def test_a_notebook_follows_scikit_learn_s_conventions(awkward):
    assert "GaussianMixture" in dm.GaussianMixture(3)._repr_html_()
    with sklearn.config_context(display="text"):
        assert list(awkward[0]._repr_mimebundle_()) == ["text/plain"]
