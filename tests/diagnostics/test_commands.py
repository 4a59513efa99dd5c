import json
import shlex

import pytest
from click.testing import CliRunner

import daskmix as dm
from daskmix.cli.main import main
from tests.diagnostics.cases import fitted


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    return CliRunner().invoke(main, shlex.split(line))


@pytest.mark.parametrize(
    ("command", "judge", "arguments"),
    [
        (
            "goodness-of-fit --bootstrap 2 --seed 3",
            dm.goodness_of_fit,
            {"n_bootstrap": 2, "random_state": 3},
        ),
        ("stability --resamples 2 --no-search", dm.stability, {"n_resamples": 2, "search": False}),
        (
            "profile --columns s,y --weights count",
            dm.profile,
            {"columns": ["s", "y"], "sample_weight": "count"},
        ),
    ],
)
def test_commands_print_what_python_finds(command, judge, arguments):
    model, table = fitted("gaussian")
    model.save("m.json")
    table.to_parquet("t.parquet")
    expected = judge(dm.load("m.json"), "t.parquet", **arguments)
    assert run(f"{command} m.json t.parquet").stdout == f"{expected}\n"
    assert json.loads(run(f"{command} m.json t.parquet --json").stdout) == expected.to_dict()
    failed = run(f"{command} m.json absent.csv")
    assert failed.exit_code == 1 and "absent.csv" in failed.stderr
