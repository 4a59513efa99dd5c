"""No stored file names a Python module, so code can move without orphaning one."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

import daskmix as dm
from daskmix.cli.main import main
from daskmix.online.updates import Updater
from tests.checkpoints.test_resuming import cut_after
from tests.released.interrupted import FITS, MODELS, TABLE, run

MODULE = re.compile(rb"\b(daskmix|tests|numpy|pandas|sklearn)\.[a-z_]|__main__|__module__|<class ")


@pytest.fixture(autouse=True)
def in_a_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def assert_no_module_is_named(*patterns):
    """Each pattern must match some file, so that the check is not empty."""
    assert all(any(Path().glob(pattern)) for pattern in patterns)
    for file in filter(Path.is_file, Path().rglob("*")):
        assert not MODULE.search(str(file).encode() + b" " + file.read_bytes()), file


@pytest.mark.parametrize("name", FITS)
def test_model_files_and_the_checkpoints_of_fits(name):
    with cut_after(2):
        run(name, checkpoint="saved")
    run(name, max_iter=1, tol=0).save("model.json")
    assert_no_module_is_named("saved/fit-*/*.jsonl")


def test_streams_and_their_checkpoints(monkeypatch):
    advance = Updater._advance

    def interrupted(self, fitted, batch):
        if batch.source.partitions[0].start:
            raise KeyboardInterrupt
        return advance(self, fitted, batch)

    model = dm.load(MODELS / "gated.json").partial_fit(TABLE)
    model.save("stream.json")
    monkeypatch.setattr(Updater, "_advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint="saved").partial_fit(TABLE, batch_rows=100)
    assert_no_module_is_named("*.private-rows", "saved/update-*.json", "saved/*.private-rows")


@pytest.mark.filterwarnings("ignore")  # so few draws do not converge
def test_stores_and_the_checkpoints_of_a_posterior():
    dm.convert(TABLE, "table.zarr")
    arguments = ["predict", str(MODELS / "gated.json"), TABLE, "-o", "labels.zarr"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    model = run("gaussian")
    with cut_after(3):
        dm.sample_posterior(model, TABLE, checkpoint="saved")
    dm.sample_posterior(model, TABLE, draws=10, warmup=10).save("posterior.zarr")
    assert_no_module_is_named("*.zarr/zarr.json", "saved/fit-*/*.jsonl")
