import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import daskmix as dm
from daskmix.model.file import _digest
from tests.samples import three_blobs

FRAME = pd.DataFrame(three_blobs(200)[0], columns=["a", "b", "ü"]).assign(
    kind=["x", "y", "z", "x"] * 50, when=pd.date_range("2020-01-01", periods=200, tz="Europe/Oslo")
)


@pytest.fixture(scope="module")
def model():
    settings = {"means_init": FRAME.iloc[:2, :3].to_numpy(), "gate": dm.Logistic(l2=0.5)}
    return dm.GaussianMixture(2, **settings).fit(FRAME, covariates=["kind", "when"])


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("models") / "model.json")
    return path


def test_a_loaded_model_is_the_same_model(model, saved):
    loaded = dm.load(saved)
    assert type(loaded) is dm.GaussianMixture and loaded.gate == dm.Logistic(l2=0.5)
    assert loaded.summary() == model.summary() and loaded.params_.identical(model.params_)
    assert_array_equal(loaded.predict_proba(FRAME), model.predict_proba(FRAME))
    loaded.set_params(warm_start=True).fit(FRAME)
    assert loaded.log_likelihood_ == pytest.approx(model.log_likelihood_, abs=0.01)


def test_an_interrupted_save_leaves_the_old_model_whole(model, saved, tmp_path, monkeypatch):
    (path := tmp_path / "model.json").write_bytes(saved.read_bytes())

    def half(self, text, **_):
        self.write_bytes(text[:100].encode())
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_text", half)
    with pytest.raises(KeyboardInterrupt):
        model.save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == saved.read_bytes()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:500], "damaged"),
        (lambda text: text.replace('"l2": 0.5', '"l2": 0.6'), "checksum"),
        (lambda text: text.replace('"version": 1', '"version": 7'), "version 7"),
        (lambda text: "", "not a daskmix model"),
        (lambda text: '{"a": 1}', "not a daskmix model"),
        (lambda text: '{"a":' * 100_000, "damaged"),
    ],
)
def test_a_damaged_file_is_named(saved, tmp_path, damage, message):
    (path := tmp_path / "bad.json").write_text(damage(saved.read_text()))
    with pytest.raises(dm.DataError, match=rf"bad\.json.*{message}"):
        dm.load(path)


@settings(max_examples=200)
@given(st.data(), st.sampled_from([None, [], {}, "x", -1, 1e300, [[1.0]]]))
def test_an_edited_file_with_a_fresh_checksum_is_refused_or_usable(saved, data, junk):
    document = json.loads(saved.read_text())
    holder, key = document["model"], data.draw(st.sampled_from(["terms", "parts"]))
    while isinstance(child := holder[key], dict | list) and child and data.draw(st.integers(0, 4)):
        holder, key = (
            child,
            data.draw(st.sampled_from([*child] if isinstance(child, dict) else range(len(child)))),
        )
    holder[key] = junk
    (path := saved.with_name("edited.json")).write_text(
        json.dumps(document | {"sha256": _digest(document["model"])})
    )
    try:
        with np.errstate(all="ignore"):
            labels = dm.load(path).predict(FRAME)
    except dm.DataError:
        return
    assert len(labels) == len(FRAME)


def test_a_file_of_format_1_still_gives_its_own_likelihood():
    flights = pd.read_parquet(Path(__file__).parents[2] / "examples/data/flights.parquet")[::100]
    loaded = dm.load(Path(__file__).with_name("format1.json"))
    assert loaded.score(flights) * loaded.n_samples_ == pytest.approx(loaded.log_likelihood_)
