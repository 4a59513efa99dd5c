"""Checkpoints that earlier code left still resume, wherever the classes now live.

``checkpoints/format1`` and ``checkpoints/format2`` hold what each of ``FITS`` left when it was
interrupted. They are never made again: a change that orphans one needs a migration.
"""

import dataclasses
import json
import shutil
import sys
from functools import cache
from pathlib import Path

import pytest

import daskmix as dm
from daskmix.checkpoints import journal, tags
from daskmix.checkpoints.keys import Call, fingerprint, format1_fingerprint
from daskmix.core.protocols import Part, Term
from tests.checkpoints.test_resuming import cut_after
from tests.released.interrupted import FITS, run, update

STORED = Path(__file__).parent / "checkpoints"


@pytest.fixture(autouse=True)
def in_a_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(journal, "_program", lambda: "a later release")


@pytest.fixture
def moved():
    """Every dataclass of the package, in another module and under another name.

    A family or gate that is renamed must say so in its ``stored_name``, so those only move.
    """
    modules = [each for name, each in sys.modules.items() if name.startswith("daskmix.")]
    names = {
        kind: (kind.__module__, kind.__name__, kind.__qualname__)
        for module in modules
        for kind in vars(module).values()
        if isinstance(kind, type) and dataclasses.is_dataclass(kind)
        if kind.__module__.startswith("daskmix.")
    }
    for kind, (_, name, _) in names.items():
        kind.__module__ = "daskmix.elsewhere"
        if not issubclass(kind, Part | Term):
            kind.__name__ = kind.__qualname__ = f"New{name}"
    yield
    for kind, own in names.items():
        kind.__module__, kind.__name__, kind.__qualname__ = own


@cache
def undisturbed(name):
    return run(name).log_likelihood_


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", FITS)
def test_a_stored_checkpoint_is_found_after_classes_move(name, version, moved, caplog):
    shutil.copytree(STORED / f"format{version}" / name, "saved")
    model = run(name, checkpoint="saved")
    assert not list(Path("saved").iterdir()) and "other data" not in caplog.text
    if name not in ("bayesian", "selection"):  # these make their passes again
        assert model.resumed_from_pass_ > 3
    assert model.log_likelihood_ == pytest.approx(undisturbed(name), abs=0.05)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_update_resumes_after_classes_move(version, moved):
    shutil.copytree(STORED / f"format{version}" / "update", "saved")
    model = update("saved")
    assert model.resumed_from_pass_ and model.n_samples_ == 700
    assert not list(Path("saved").iterdir())


def test_a_migrated_checkpoint_survives_a_second_interruption():
    shutil.copytree(STORED / "format1" / "gaussian", "saved")
    with cut_after(0):
        run("gaussian", checkpoint="saved")
    (file,) = Path("saved").glob("*/*")
    assert json.loads(file.read_text().splitlines()[0])["version"] == 2
    assert run("gaussian", checkpoint="saved").resumed_from_pass_ > 3


def test_what_is_only_shown_does_not_change_the_key():
    shutil.copytree(STORED / "format1" / "gaussian", "saved")
    assert run("gaussian", checkpoint="saved", verbose=1, verbose_interval=99).resumed_from_pass_


def test_a_checkpoint_of_other_settings_is_left_alone():
    shutil.copytree(STORED / "format1" / "gaussian", "saved")
    assert run("gaussian", checkpoint="saved", tol=0.002).resumed_from_pass_ == 0
    assert len(list(Path("saved").iterdir())) == 1


@pytest.mark.parametrize("key", [fingerprint, format1_fingerprint])
def test_fields_may_be_renamed_and_added(key, monkeypatch):
    @dataclasses.dataclass
    class LinearModel:
        inputs: tuple
        pooled: bool = False
        robust: bool = False

    monkeypatch.setitem(tags.TAGS, LinearModel, "Regression")
    renamed = {"inputs": "predictors", "pooled": "shared_variance"}
    monkeypatch.setitem(tags.RENAMED_FIELDS, "Regression", renamed)
    for pooled in (False, True):
        assert key(LinearModel(("a",), pooled)) == key(dm.Regression(["a"], pooled))
    assert key(LinearModel(("a",), robust=True)) != key(dm.Regression(["a"]))


@pytest.mark.parametrize("key", [fingerprint, format1_fingerprint])
def test_a_new_argument_counts_only_when_it_is_used(key):
    def with_arguments(**values):
        return key(Call("Mixture", {"tol": 0.1, **values}, {"tol": 1e-3, "new": None}))

    assert with_arguments() == with_arguments(new=None) != with_arguments(new=1)
