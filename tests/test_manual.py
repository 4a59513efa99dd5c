"""Every example in the README and the manual runs, in order, and every link leads somewhere."""

import ast
import contextlib
import json
import re
import runpy
import shlex
import subprocess
import sys
import urllib.request
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib import pyplot

import daskmix as dm
from daskmix.cli.main import main

ROOT = Path(__file__).parents[1]
DATA = Path("examples/data")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# These install daskmix, run the tests or benchmarks, or need a job scheduler.
EXTERNAL = {"python3", ".venv/bin/python", "python", "pip", "sbatch", "airflow"}
DRIFT_FOUND = 4


def page_name(page):
    return str(page.relative_to(ROOT))


def examples(page):
    return re.findall(
        r"^```(python|sh|bash)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    )


@pytest.fixture
def small_clone(tmp_path, monkeypatch):
    """A folder with what the examples name, but with one flight in fifty."""
    monkeypatch.chdir(tmp_path)
    DATA.mkdir(parents=True)
    for path in (ROOT / DATA).glob("*.parquet"):
        pd.read_parquet(path)[::50].to_parquet(DATA / path.name, index=False)
    Path("cluster_configs").symlink_to(ROOT / "cluster_configs")
    matplotlib.use("agg")
    yield
    pyplot.close("all")


class Shell(contextlib.ExitStack):
    """Runs a page's commands, and on exit stops any server that they started."""

    def run(self, line):
        match shlex.split(line, comments=True):
            case []:
                pass
            case ["daskmix", "serve", *arguments]:
                self.serve(arguments)
            case ["daskmix", *arguments]:
                result = CliRunner().invoke(main, arguments)
                assert result.exit_code in (0, DRIFT_FOUND), f"{line}\n{result.output}"
            case ["curl", url, "--json", body]:
                self.post(url.removeprefix("localhost:8000"), body)
            case [program, *arguments]:
                assert program in EXTERNAL, f"no way to run {line}"
                scripts = [each for each in arguments if each.endswith((".py", ".sbatch"))]
                assert all((ROOT / each).exists() for each in scripts), line

    def serve(self, arguments):
        command = [sys.executable, "-m", "daskmix", "serve", *arguments, "--port", "0"]
        server = self.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        self.callback(server.terminate)
        addresses = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in server.stderr)
        self.address = next(filter(None, addresses))[0]

    def post(self, route, body):
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.address + route, body.encode(), headers)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=60) as reply:
            assert sum(json.load(reply)["probabilities"].values()) == pytest.approx(1)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=page_name)
def test_the_examples_on_a_page_run(page, small_clone):
    names = {"__name__": "__main__"}
    with Shell() as shell:
        for language, code in examples(page):
            if language == "python":
                # tests/gpu covers the GPU, where there is one.
                code = code.replace('device="cuda"', 'device="cpu"')
                exec(compile(code, page_name(page), "exec"), names)
            else:
                for line in code.replace("\\\n", "").splitlines():
                    shell.run(line)


def test_heavy_flight_delays_grow_through_the_day(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(ROOT / "examples" / "flights.py")
    example["main"]()
    heavy = example["weights_by_hour"](dm.load("flights-output/model.json"))[2]
    assert 0.02 < heavy[6] < 0.05 and 0.19 < heavy[19] < 0.24
    assert "carrier=UA" in capsys.readouterr().out
    assert Path("flights-output/weights.png").read_bytes().startswith(b"\x89PNG")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted({*PAGES, *ROOT.glob("*.md")}), ids=page_name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_reference_has_every_public_name_and_command():
    reference = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    assert [name for name in dm.__all__ if f"::: daskmix.{name}\n" not in reference] == []
    assert [name for name in main.commands if f"| `{name} " not in reference] == []


def test_the_paths_that_contributors_are_given_exist():
    text = (ROOT / "docs/architecture.md").read_text() + (ROOT / "CONTRIBUTING.md").read_text()
    paths = re.findall(r"`(\w+/[\w/.]*)`", text)
    roots = ROOT, ROOT / "daskmix"
    assert paths and [each for each in paths if not any((r / each).exists() for r in roots)] == []


def test_the_reference_lists_the_members_that_a_family_must_write():
    page = (ROOT / "docs/reference/extending.md").read_text()
    for kind in (dm.Independent, dm.Family, dm.Components):
        (row,) = re.findall(rf"^\| \[`{kind.__name__}`.*?\|(.*)", page, re.MULTILINE)
        assert set(re.findall(r"`(\w+)`", row)) - {"names"} == kind.__abstractmethods__


def declared_types(node):
    """The annotation of each of a function's arguments, or of each of a class's fields."""
    if isinstance(node, ast.ClassDef):
        fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
        return {each.target.id: ast.unparse(each.annotation) for each in fields}
    arguments = [each for each in ast.walk(node.args) if isinstance(each, ast.arg)]
    return {each.arg: ast.unparse(each.annotation) for each in arguments if each.annotation}


def test_names_that_share_a_docstring_entry_share_a_type():
    """The reference shows the first name's type for all of them."""
    trees = [ast.parse(path.read_text()) for path in ROOT.glob("daskmix/**/*.py")]
    for node in (each for tree in trees for each in ast.walk(tree)):
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            text = ast.get_docstring(node) or ""
            for entry in re.findall(r"^(\w+(?:, [\w*]+)+)(?: :.*)?$", text, re.MULTILINE):
                types = {declared_types(node).get(name.strip("*")) for name in entry.split(", ")}
                assert len(types) == 1, f"{node.name}: {entry}"
