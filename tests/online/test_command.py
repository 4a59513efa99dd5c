"""``daskmix update``."""

import json
import shlex

import pandas as pd
import pytest
from click.testing import CliRunner

import daskmix as dm
from daskmix.cli.main import main
from daskmix.online.updates import Updater
from tests.samples import three_blobs

FRAME = pd.DataFrame(three_blobs(3000)[0], columns=list("abc"))
BEGIN = "update -k 3 --n-init 2 one.csv two.parquet --batch-rows 500 --json -o"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME[:1000].to_csv("one.csv", index=False)
    FRAME[1000:].to_parquet("two.parquet")


def run(line):
    return CliRunner().invoke(main, shlex.split(line))


def test_updates_in_turn_are_one_stream():
    assert json.loads(run(f"{BEGIN} whole.json").stdout)["n_samples"] == 3000
    assert run("update -k 3 --n-init 2 one.csv --batch-rows 500 -o m.json").exit_code == 0
    assert run("update m.json two.parquet --batch-rows 500 -o m.json").exit_code == 0
    assert dm.load("m.json").params_.identical(dm.load("whole.json").params_)


def test_one_file_of_rows_goes_with_the_model_unless_none_is_wanted(tmp_path):
    for line, files in [("-k 1", 1), ("m.json", 1), ("m.json --no-rows", 0), ("m.json", 1)]:
        assert run(f"update {line} one.csv -o m.json").exit_code == 0
        assert len(list(tmp_path.glob("*.private-rows"))) == files
    assert dm.load("m.json").n_samples_ == pytest.approx(4000)


def test_an_interrupted_update_resumes_to_the_same_bits(monkeypatch, tmp_path):
    advanced, calls = Updater._advance, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return advanced(*arguments)

    run(f"{BEGIN} whole.json")
    monkeypatch.setattr(Updater, "_advance", interrupted)
    assert run(f"{BEGIN} m.json --checkpoint saved").exit_code == 130
    assert not (tmp_path / "m.json").exists()
    (rows,) = (tmp_path / "saved").glob("*.private-rows")
    assert rows.stat().st_mode & 0o777 == 0o600
    result = run(f"{BEGIN} m.json --checkpoint saved")
    assert "resumed after batch 2 of input 2" in result.stderr and len(calls) == 6
    assert json.loads(result.stdout)["resumed_from_pass"] == 1
    assert dm.load("m.json").params_.identical(dm.load("whole.json").params_)
    assert not list((tmp_path / "saved").iterdir())


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("one.csv -o m.json", 2, "begin with -k"),
        ("one.csv two.parquet -o m.json", 1, "not a daskmix model"),
        ("m.json one.csv --covariance diag -o m.json", 2, "--covariance describes a new model"),
        ("-k 2 one.csv two.parquet -o two.parquet", 1, "overwrite the data"),
        ("-k 2 one.csv --forgetting 0.5 -o m.json", 2, "half-life"),
        ("-k 2 one.csv absent.csv -o m.json", 1, "absent.csv"),
    ],
)
def test_bad_use_gives_a_message_and_writes_nothing(line, status, message, tmp_path):
    result = run(f"update {line}")
    assert (result.exit_code, message in result.stderr) == (status, True), result.output
    assert not (tmp_path / "m.json").exists()
