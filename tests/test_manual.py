"""The README's job and the manual's code run as they are written."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import daskmix as dm
from daskmix.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = ("estimators", "preparation", "tutorial", "migrating")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


def test_heavy_flight_delays_grow_through_the_day(capsys):
    example = runpy.run_path(ROOT / "examples" / "flights.py")
    example["main"]()
    heavy = example["weights_by_hour"](dm.load("flights-output/model.json"))[2]
    assert 0.02 < heavy[6] < 0.05 and 0.19 < heavy[19] < 0.24
    assert "carrier=UA" in capsys.readouterr().out
    assert Path("flights-output/weights.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
def test_python_in_the_manual_runs(page):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert names["model"].converged_ or not names["model"].tol


def test_commands_in_the_manual_run():
    for line in blocks("docs/command-line.md", "sh")[0].splitlines():
        result = CliRunner().invoke(main, shlex.split(line)[1:])
        assert result.exit_code == 0, result.output


def test_links_in_the_manual_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
