"""A fit that is cut short and run again ends where an undisturbed one does, to the last bit."""

import errno
import json
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import daskmix as dm
from daskmix.checkpoints import entries
from daskmix.checkpoints import journal as checkpoint
from daskmix.data.block import Block, Coded
from daskmix.engine.checksum import checksum
from daskmix.fitting import data_summary
from daskmix.search import plan
from tests.families.zoo import FAMILIES, rows_for
from tests.samples import blobs, three_blobs

X, LABELS = three_blobs(apart=2.5)


@pytest.fixture(autouse=True)
def in_a_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def unthrottled(monkeypatch):
    monkeypatch.setattr(entries, "SECONDS_BETWEEN_WRITES", 0)


@contextmanager
def cut_after(answers):
    """Ctrl-C, once so many passes after the first look have been made or recalled."""
    answer = checkpoint.Journal.answer

    def counted(journal, queries):
        if journal._count == answers:
            raise KeyboardInterrupt
        return answer(journal, queries)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint.Journal, "answer", counted)
        yield


def outcome(model):
    report = asdict(model.fitted_.report) | {"resumed_from_pass": None}
    return report, [each.to_numpy().tobytes() for each in model.params_.values()]


def textbook(**settings):
    usual = {"algorithm": "em", "tol": 0, "max_iter": 6, "means_init": X[:3], "checkpoint": "saved"}
    return dm.GaussianMixture(3, **usual | settings)


def files():
    return sorted(Path("saved").glob("*/*"))


def check_resumes(model, data, cuts, **roles):
    expected = outcome(clone(model).set_params(checkpoint=None).fit(data, **roles))
    model.set_params(checkpoint="saved")
    for cut in cuts:
        with cut_after(cut):
            model.fit(data, **roles)
    assert outcome(model.fit(data, **roles)) == expected
    assert cuts[-1] < model.fitted_.report.resumed_from_pass < model.n_passes_
    assert not list(Path("saved").iterdir())
    return model


@pytest.mark.parametrize("name", [name for name in FAMILIES if not name.isupper()])
def test_every_family_resumes(name):
    x, labels = rows_for(FAMILIES[name], 300)
    model = dm.Mixture(FAMILIES[name], 3, tol=0, max_iter=6)
    check_resumes(model, x, [2, 4], init_labels=labels)


def test_mixed_columns_with_known_labels_resume_only_on_the_same_levels():
    table = pd.DataFrame({"a": X[:, 0], "kind": np.array([*"xyz"])[LABELS], "n": LABELS + 1})
    families = {"a": dm.Gaussian(), "kind": dm.Categorical(), "n": dm.Poisson()}
    model, known = dm.Mixture(families, 3, tol=0, max_iter=6), np.where(X[:, 1] > 2, LABELS, -1)
    check_resumes(model, table, [2, 4], known_labels=known)
    with cut_after(3):
        model.fit(table, known_labels=known)
    model.fit(table.assign(kind=np.roll(table.kind, 1)), known_labels=known)
    assert model.fitted_.report.resumed_from_pass == 0


@pytest.mark.parametrize(
    "model",
    [
        dm.Mixture(dm.Regression(predictors=["b"]), 3),
        dm.GaussianMixture(3, fixed=["means"]),
        dm.GaussianMixture(2, noise=True),
    ],
)
def test_wrapped_and_conditional_families_resume(model):
    table = pd.DataFrame(X[:, :2], columns=["a", "b"])
    check_resumes(clone(model).set_params(tol=0, max_iter=6), table, [2, 4], init_labels=LABELS)


def test_a_gate_with_weights_gaps_and_preparation_resumes(monkeypatch):
    monkeypatch.setattr(data_summary, "sample_size", lambda *_: 300)
    table = pd.DataFrame(X, columns=["a", "b", "c"]).assign(w=1 + LABELS, g=[*"xyz"] * 300)
    table.loc[::7, "a"] = np.nan
    model = dm.GaussianMixture(2, preparation=dm.Preparation(standardize=True), tol=0, max_iter=5)
    check_resumes(model, table, [1, 3], covariates=[dm.Spline("c", 3), "g"], sample_weight="w")


def test_a_race_resumes(monkeypatch):
    races = []
    monkeypatch.setattr(data_summary, "sample_size", lambda *_: 2000)
    monkeypatch.setattr(
        plan,
        "ConcurrentSolvers",
        lambda *a, race=plan.ConcurrentSolvers: races.append(1) or race(*a),
    )
    x, _ = blobs([60_000, 60_000, 12], [[0, 0], [3, 0], [0, 40]])
    check_resumes(dm.GaussianMixture(3), x, [1, 2])
    assert races


def test_pruning_resumes():
    model = textbook(min_weight=0.3, max_iter=3)
    assert check_resumes(model, X, [2, 6]).n_components_ < 3


def test_a_warm_start_resumes_only_from_the_same_model():
    def warm(steps):
        return textbook(max_iter=steps).fit(X).set_params(warm_start=True, max_iter=6)

    expected = outcome(warm(1).fit(X))
    model = warm(1)
    with cut_after(3):
        model.fit(X)
    assert warm(2).fit(X).fitted_.report.resumed_from_pass == 0
    assert outcome(model.fit(X)) == expected and model.fitted_.report.resumed_from_pass == 4


def test_other_data_or_settings_leave_the_entry_alone(caplog):
    with cut_after(3):
        textbook().fit(X)
    kept, nudged = files(), X.copy()
    nudged[500, 1] = np.nextafter(nudged[500, 1], 0)
    for model, data, roles in [
        (textbook(), nudged, {}),
        (textbook(), X[::-1], {}),
        (textbook(), X, {"sample_weight": 1 + LABELS}),
        (textbook(random_state=1), X, {}),
        (textbook(means_init=X[1:4]), X, {}),
        (textbook(covariance_type="diag"), X, {}),
    ]:
        caplog.clear()
        assert model.fit(data, **roles).fitted_.report.resumed_from_pass == 0
        assert "other data or other settings" in caplog.text and files() == kept
    assert textbook(cache_bytes=0, progress=False).fit(X).fitted_.report.resumed_from_pass == 4


def test_the_checksum_sees_every_column_and_not_the_tiles():
    def block(levels="abc", weight=2.0):
        return Block(X, (Coded(LABELS, tuple(levels)),), np.append(np.ones(899), weight))

    whole = checksum(block(), 0)
    assert (checksum(block()[:77], 0) + checksum(block()[77:], 77)) % 2**64 == whole
    assert whole not in (checksum(block("acb"), 0), checksum(block(weight=3.0), 0))


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "",
        lambda text: text.replace('"version": 2', '"version": 3'),
        lambda text: text.replace('"log_likelihood": -', '"log_likelihood": -1'),
        lambda text: files()[0].read_text(),
    ],
)
def test_a_damaged_file_and_all_after_it_are_not_used(damage, unthrottled, caplog):
    with cut_after(5):
        textbook().fit(X)
    files()[2].write_text(damage(files()[2].read_text()))
    model = textbook().fit(X)
    assert model.fitted_.report.resumed_from_pass == 3 and "is damaged" in caplog.text
    assert outcome(model) == outcome(textbook(checkpoint=None).fit(X))


def test_answers_to_other_queries_are_not_used(monkeypatch, caplog):
    with cut_after(3):
        textbook().fit(X)
    recall = checkpoint.Journal._recall
    monkeypatch.setattr(checkpoint.Journal, "_recall", lambda self, asked: recall(self, asked[1:]))
    assert textbook().fit(X).fitted_.report.resumed_from_pass == 0
    assert "another type of CPU" in caplog.text


def test_a_full_disk_spoils_neither_the_checkpoint_nor_the_fit(unthrottled, monkeypatch, caplog):
    def full(path, content, write=Path.write_bytes):
        write(path, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    with cut_after(2):
        textbook().fit(X)
    before = [each.read_bytes() for each in files()]
    monkeypatch.setattr(Path, "write_bytes", full)
    with cut_after(5):
        textbook().fit(X)
    assert [each.read_bytes() for each in files()] == before
    assert caplog.text.count("No space left") == 1
    assert outcome(textbook().fit(X)) == outcome(textbook(checkpoint=None).fit(X))


def test_quick_passes_share_a_private_file_of_json(monkeypatch):
    monkeypatch.setattr(entries, "SECONDS_BETWEEN_WRITES", 1e9)
    with cut_after(4):
        textbook().fit(X)
    (file,) = files()
    assert len([json.loads(line) for line in file.read_text().splitlines()]) == 5
    assert not (file.stat().st_mode | file.parent.stat().st_mode) & 0o77


def test_the_log_has_a_line_for_each_pass_that_is_made(monkeypatch, capsys):
    monkeypatch.setattr(data_summary, "sample_size", lambda *_: 300)
    with cut_after(4):
        textbook().fit(X)
    textbook(progress="log").fit(X)
    lines = [line.split(": ")[1] for line in capsys.readouterr().err.splitlines()]
    assert sorted(lines) == ["pass 1", "pass 6", "pass 7", "pass 8", "resumed from pass 5"]


@pytest.mark.parametrize("path", ["file", "file/below", "s3://key:secret@bucket/x", True])
def test_an_unusable_path_fails_before_the_first_pass(path):
    Path("file").touch()
    with pytest.raises((OSError, ValueError), match="checkpoint") as caught:
        textbook(checkpoint=path).fit(np.full_like(X, np.inf))
    assert "secret" not in str(caught.value)


def test_another_version_goes_on_from_the_saved_parameters(monkeypatch, caplog):
    model = dm.GaussianMixture(
        3, algorithm="em", init_params="random_from_data", checkpoint="saved"
    )
    whole = clone(model).fit(X)
    with cut_after(whole.n_iter_ - 5):
        clone(model).fit(X)
    monkeypatch.setattr(checkpoint, "_program", lambda: "a later release")
    resumed = model.fit(X)
    assert "from its last parameters" in caplog.text
    assert resumed.converged_ and resumed.n_iter_ < 12 < resumed.resumed_from_pass_
    np.testing.assert_allclose(resumed.means_, whole.means_, atol=1e-3)
