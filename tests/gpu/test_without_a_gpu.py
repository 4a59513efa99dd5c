"""What the GPU path promises, and can show, on any machine."""

from dataclasses import fields, replace

import array_api_strict
import numpy as np
import pytest
from click.testing import CliRunner

import daskmix as dm
from daskmix.cli.main import main
from daskmix.data.reading.sources import open_source
from daskmix.data.source import Roles
from daskmix.engine import devices
from daskmix.engine.gpu import batched
from daskmix.kernels import reference
from daskmix.mixture.predictions import Prediction, Score
from tests.gpu.cases import assert_close, counts, few_steps

X, COVARIATES, WEIGHTS = counts(500)


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(devices, "why_no_gpu", lambda: "none was found")


@pytest.mark.parametrize("family", [dm.Gaussian(), dm.Gaussian("diag")], ids=str)
@pytest.mark.parametrize("covariates", [None, COVARIATES], ids=["constant", "gated"])
def test_the_e_step_needs_only_the_array_api(family, covariates):
    fitted = few_steps(family).fit(X, covariates=covariates, sample_weight=WEIGHTS).fitted_
    (partition,) = open_source(X, Roles(covariates=covariates, sample_weight=WEIGHTS)).partitions
    tile, model = fitted.encoding(partition.load(), 0), fitted.model
    arrays = {each.name: getattr(tile, each.name) for each in fields(tile)}
    moved = {n: array_api_strict.asarray(a) for n, a in arrays.items() if isinstance(a, np.ndarray)}
    strict = replace(tile, **moved)

    for found, expected in zip(model(strict).statistics, model(tile).statistics, strict=True):
        assert_close(found.values, expected.values)
    score = Score(model, classify=True)
    assert_close(score(strict), score(tile))
    prediction = Prediction(model, ("label", "probability", "log_density", "uncertainty"))
    for found, expected in zip(prediction(strict), prediction(tile), strict=True):
        assert_close(reference.to_host(found), expected)


@pytest.mark.parametrize("nbytes", [2**17, 2**24, 2**30])
@pytest.mark.parametrize("weights", [None, np.ones(700_001)], ids=["one partition", "many"])
def test_batches_cover_the_rows_in_order_and_keep_to_their_size(weights, nbytes):
    found = batched(open_source(np.zeros((700_001, 8)), Roles(sample_weight=weights)), nbytes)
    ends = np.cumsum([batch.rows for batch in found]).tolist()
    assert [batch.start for batch in found] == [0, *ends[:-1]]
    assert ends[-1] == 700_001
    assert all(64 * batch.rows < 1.5 * nbytes for batch in found)
    assert len(found) <= 2 * 64 * 700_001 / nbytes + 1


def test_asking_for_a_missing_gpu_fails_before_the_data_is_opened(no_gpu):
    with pytest.raises(ValueError, match="needs an NVIDIA GPU, but none was found, or use 'cpu'"):
        dm.GaussianMixture(device="cuda").fit("absent.zarr")


def test_an_unknown_device_is_refused():
    with pytest.raises(ValueError, match="device must be one of cpu, cuda; not 'gpu'"):
        dm.GaussianMixture(device="gpu").fit(X)


def test_a_model_from_a_gpu_predicts_without_one(no_gpu, tmp_path):
    x, model = np.tile(X, (200, 1)), few_steps().fit(X)
    labels, score = model.predict(x), model.score(x)
    model.set_params(device="cuda").save(tmp_path / "model.json")
    loaded = dm.load(tmp_path / "model.json")
    assert loaded.device == "cuda"
    np.testing.assert_array_equal(loaded.predict(x), labels)
    assert loaded.score(x) == score


def test_the_command_line_says_that_there_is_no_gpu(no_gpu, tmp_path):
    data, model = str(tmp_path / "x.npy"), str(tmp_path / "model.json")
    np.save(data, X)
    few_steps().fit(X).save(model)
    for command in (["fit", data, "-k", "2"], ["predict", model, data]):
        result = CliRunner().invoke(main, [*command, "-o", f"{tmp_path}/o.csv", "--device", "cuda"])
        assert result.exit_code == 1
        assert "needs an NVIDIA GPU" in result.output
