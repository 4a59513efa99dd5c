"""A save or a checkpoint destroys neither the input nor another program's update."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import daskmix as dm
from tests.samples import three_blobs

X = three_blobs(600)[0]
FRAME = pd.DataFrame(X, columns=list("abc"))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    FRAME.to_csv("data/one.csv", index=False)


def new_model(**arguments):
    return dm.GaussianMixture(1, **arguments)


@pytest.mark.parametrize("begin", ["fit", "partial_fit"])
@pytest.mark.parametrize("rows", [True, False])
def test_the_later_of_two_updates_of_one_file_is_refused(begin, rows):
    getattr(new_model(), begin)(X).save("model.json")
    Path("link.json").symlink_to("model.json")
    first, second = dm.load("model.json"), dm.load("link.json")
    first.partial_fit(X[:100]).save("model.json", rows=rows)
    second = pickle.loads(pickle.dumps(second.partial_fit(X[:50])))
    with pytest.raises(dm.DataError, match=r"model\.json has changed .* load it again"):
        second.save("model.json", rows=rows)
    second.save("other.json")
    dm.load("model.json").partial_fit(X[:50]).save("model.json")
    assert dm.load("model.json").n_samples_ == pytest.approx(750)


def test_a_stream_saves_repeatedly_but_not_over_a_copy_of_itself():
    model = new_model()
    for _ in range(3):
        model.partial_fit(X).save("model.json")
    copy.copy(model).partial_fit(X[:10]).save("model.json")
    with pytest.raises(dm.DataError, match="has changed"):
        model.partial_fit(X).save("model.json")
    Path("model.json").unlink()
    model.save("model.json")


def test_another_model_replaces_a_file_on_purpose():
    new_model().fit(X).save("model.json")
    backup, refitted = dm.load("model.json"), dm.load("model.json").partial_fit(X)
    for model in (new_model().partial_fit(X[:99]), backup, refitted.fit(X[:70]).partial_fit(X)):
        model.save("model.json")
        assert dm.load("model.json").n_samples_ == model.n_samples_


@pytest.mark.parametrize(
    "make",
    [
        lambda: new_model().fit("data/one.csv"),
        lambda: new_model().fit(dm.open("data/*.csv")),
        lambda: new_model().fit(Path("data")),
        lambda: new_model().partial_fit("data/one.csv").partial_fit(FRAME),
        lambda: new_model().fit("data/one.csv").partial_fit(FRAME),
        lambda: dm.select(new_model(), "data/one.csv", n_components=[1, 2]).best,
    ],
)
def test_a_model_is_not_saved_over_its_input(make, monkeypatch):
    model, before = make(), Path("data/one.csv").read_bytes()
    model.save("model.json")
    monkeypatch.chdir("data")
    with pytest.raises(dm.DataError, match="would overwrite the data"):
        model.save("one.csv")
    assert Path("one.csv").read_bytes() == before


def test_a_model_is_not_saved_over_a_mapped_array():
    np.save("rows.npy", X)
    with pytest.raises(dm.DataError, match="would overwrite the data"):
        new_model().fit(np.load("rows.npy", mmap_mode="r")).save("rows.npy")


@pytest.mark.parametrize(
    "work",
    [
        lambda folder: new_model(checkpoint=folder).fit("data"),
        lambda folder: new_model(checkpoint=folder).partial_fit("data", batch_rows=300),
        lambda folder: dm.select(new_model(checkpoint=folder), "data", n_components=[1, 2]),
        lambda folder: dm.sample_posterior(new_model().fit("data"), "data", checkpoint=folder),
    ],
)
def test_a_checkpoint_may_not_lie_within_the_input(work):
    with pytest.raises(dm.DataError, match="become part of it"):
        work("data/saved")
    assert [each.name for each in Path("data").iterdir()] == ["one.csv"]


def test_a_checkpoint_folder_may_hold_the_input():
    new_model(checkpoint="data").fit("data/one.csv")
