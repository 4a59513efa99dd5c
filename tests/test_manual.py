"""The README's job and the manual's code run as they are written."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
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


def test_the_page_on_data_reads_the_files_that_it_names():
    rng = np.random.default_rng(0)
    values = rng.normal([280, 300], size=(3, 8, 10, 2)).reshape(3, 8, 20)
    sst = xr.DataArray(values, dims=["time", "latitude", "longitude"], name="sst")
    sst.assign_coords(latitude=np.linspace(-70, 70, 8)).to_netcdf("sst.nc")
    table = pd.DataFrame({"income": values.ravel(), "region": rng.integers(1, 4, values.size)})
    table.to_csv("cells.csv.gz", index=False)
    table.loc[0, "income"] = -999
    table.to_csv("survey.csv", sep=";", decimal=",", float_format="%.5g", index=False)

    names = {}
    exec("\n".join(blocks("docs/data.md", "python")), names)
    np.testing.assert_allclose(names["model"].means_.ravel(), [280, 300], atol=0.3)
    assert names["model"].n_skipped_ == 1
    assert names["model"].fit("sst.zarr").means_.shape == (2, 3)


def run_commands(page):
    for line in blocks(f"docs/{page}.md", "sh")[0].splitlines():
        result = CliRunner().invoke(main, shlex.split(line)[1:])
        assert result.exit_code == 0, result.output


def test_commands_in_the_manual_run():
    run_commands("command-line")


def test_the_commands_for_a_stream_add_three_months():
    flights = pd.read_parquet("examples/data/flights.parquet").dropna()
    flights[:1000].to_parquet("january.parquet")
    flights[1000:2000].to_parquet("february.parquet")
    flights[2000:3000].to_csv("march.csv", index=False)
    run_commands("streaming")
    assert 2900 < dm.load("model.json").n_samples_ < 3000  # a little is forgotten


def test_links_in_the_manual_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
