"""A stream's model file holds no rows. They lie beside it, and the pair survives any failure."""

import base64
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import daskmix as dm
from daskmix.core.atomic import exclusive
from tests.samples import three_blobs

X = three_blobs(9000)[0]


@pytest.fixture
def model():
    return dm.GaussianMixture(3, n_init=1).partial_fit(X[:3000])


def values_in(path):
    """How many values of the data a file holds, as text or in binary."""
    text = path.read_text()
    arrays = [np.frombuffer(base64.b64decode(s)) for s in re.findall('"array": "(.*?)"', text)]
    return np.isin(
        X, np.concatenate([[*map(float, re.findall(r"-?\d+\.\d+", text))], *arrays])
    ).sum()


def held(path):
    return dm.load(path).fitted_.stream.reservoir.n_kept


def test_rows_go_in_a_private_file_and_not_in_the_model_file(model, tmp_path):
    model.save(path := tmp_path / "m[1].json")
    (rows,) = set(tmp_path.iterdir()) - {path}
    assert (values_in(path), values_in(rows)) == (0, X[:3000].size)
    assert re.fullmatch(r"m\[1]\.json\.\w{12}\.private-rows", rows.name)
    assert rows.stat().st_mode & 0o777 == 0o600 and path.stat().st_size < 8000
    assert held(path.rename(tmp_path / "renamed.json")) == 3000


def test_no_stale_rows_are_left_and_those_of_other_models_stay(model, tmp_path):
    model.save(tmp_path / "old.m.json")
    others = set(tmp_path.iterdir())
    model.save(path := tmp_path / "m.json")
    (tmp_path / ".0123abcd.m.json.0123456789ab.private-rows").touch()  # of a killed process
    model.partial_fit(X[3000:]).save(path)
    assert len(set(tmp_path.iterdir()) - others) == 2 and held(path) == 9000
    model.save(path, rows=False)
    assert set(tmp_path.iterdir()) == {path, *others}
    model.save(path)
    model.fit(X).save(path)
    assert set(tmp_path.iterdir()) == {path, *others}


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_save_that_dies_leaves_a_whole_pair(model, renames, tmp_path, monkeypatch):
    (folder := tmp_path / "models").mkdir()
    model.save(path := folder / "m.json")
    done, rename = [], Path.replace

    def dying(draft, target):
        if len(done) < renames:
            done.append(rename(draft, target))
        if len(done) == renames:
            shutil.copytree(folder, tmp_path / "killed")  # as it is if nothing tidies up
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", dying)
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(X[3000:]).save(path)
    assert held(path) == held(tmp_path / "killed" / "m.json") == (9000 if renames == 2 else 3000)
    assert len(list(folder.iterdir())) == 2


@pytest.mark.parametrize("first", [1, 40, 3000])
@pytest.mark.parametrize("weight", [1, 0.01])
def test_a_model_file_alone_predicts_and_goes_on_learning(first, weight, tmp_path):
    x, weights = np.random.default_rng(0).permutation(X), np.full(len(X), weight)
    model = dm.GaussianMixture(3, n_init=1).partial_fit(x[:first], sample_weight=weights[:first])
    model.save(path := tmp_path / "m.json")
    next(tmp_path.glob("*.private-rows")).unlink()
    alone = dm.load(path)
    assert (alone.predict_proba(x) == model.predict_proba(x)).all()
    alone.save(path)
    assert list(tmp_path.iterdir()) == [path]
    for each in (model, alone):
        each.partial_fit(x[first:], sample_weight=weights[first:], batch_rows=1000)
    assert alone.n_samples_ == pytest.approx(weight * len(x))
    assert alone.score(x) > model.score(x) - 1e-3


def test_damaged_rows_are_named_and_not_used(model, tmp_path):
    model.save(path := tmp_path / "m.json")
    next(tmp_path.glob("*.private-rows")).write_text("[]")
    with pytest.warns(UserWarning, match="private-rows is damaged"):
        assert held(path) == 0


def test_a_period_refitted_by_drift_takes_no_rows_from_the_stream(model, tmp_path):
    found = dm.drift(model, X + 1, reference=X)
    found.models["all"].save(path := tmp_path / "m.json")
    assert list(tmp_path.iterdir()) == [path] and dm.load(path).fitted_.stream is None


@pytest.mark.parametrize("keep", [Path.rename, shutil.copy])
def test_a_backup_keeps_its_rows_for_as_long_as_it_lasts(model, keep, tmp_path):
    model.save(path := tmp_path / "m.json")
    for rows in (3000, 4000, 5000):
        keep(path, backup := tmp_path / "backup")
        model.partial_fit(X[rows : rows + 1000]).save(path)
        assert (held(backup), held(path)) == (rows, rows + 1000)
        assert len(list(tmp_path.iterdir())) == 4


def test_a_renamed_stream_leaves_no_rows_under_its_old_name(model, tmp_path):
    model.save(tmp_path / "m.json")
    path = (tmp_path / "m.json").rename(tmp_path / "renamed.json")
    shutil.copy(path, twin := tmp_path / "twin.json")
    dm.load(path).partial_fit(X[3000:]).save(path)
    assert held(twin) == 3000
    dm.load(twin).partial_fit(X[3000:]).save(twin)
    assert not list(tmp_path.glob("m.json*")) and held(path) == held(twin) == 9000


def test_overlapping_updates_each_add_their_rows(model, tmp_path):
    model.save(path := tmp_path / "m.json")
    np.save(data := tmp_path / "more.npy", X[3000:4000])
    command = [sys.executable, "-m", "daskmix", "update", path, data, "-o", path]
    with exclusive(path):
        job = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert "Waiting" in job.stderr.readline()
        model.partial_fit(X[4000:]).save(path)
    job.communicate()
    assert job.returncode == 0 and dm.load(path).n_samples_ == held(path) == 9000
