"""Whatever is done to a checkpoint, the fit ends where an undisturbed one does."""

import hashlib
import json
import os
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskmix.checkpoints import entries, journal
from daskmix.mixture.model import Model
from tests.checkpoints.test_resuming import X, cut_after, outcome, textbook

FUZZ = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", "40")))
ODD = [None, -1, 1e308, 10**30, "", "O", "os:system", [], {}, {"class": "os:system", "fields": 1}]
PLACES = st.integers(0, 2**20)


@pytest.fixture(scope="module")
def resume(tmp_path_factory):
    """Damages the second of three files, and gives the pass that the fit resumes from."""
    folder = tmp_path_factory.mktemp("fuzzed")
    model, expected = (
        textbook(checkpoint=folder / "saved"),
        outcome(textbook(checkpoint=None).fit(X)),
    )
    with pytest.MonkeyPatch.context() as patch, cut_after(3):
        patch.setattr(entries, "SECONDS_BETWEEN_WRITES", 0)
        model.fit(X)
    (folder / "saved").rename(folder / "whole")

    def resumed(damage):
        shutil.copytree(folder / "whole", folder / "saved", dirs_exist_ok=True)
        file = sorted(folder.glob("saved/*/*"))[1]
        file.write_bytes(damage(file.read_bytes()))
        assert outcome(model.fit(X)) == expected
        return model.fitted_.report.resumed_from_pass

    assert resumed(bytes) == 4
    return resumed


def slots(value):
    """Every container within a JSON value, with each of its keys."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from slots(value[key])


@FUZZ
@given(PLACES)
def test_a_cut_file_is_not_used(resume, place):
    assert resume(lambda content: content[: place % len(content)]) == 2


@FUZZ
@given(PLACES | st.integers(0, 1500))
def test_a_flipped_bit_is_not_used(resume, place):
    def flipped(content):
        content = bytearray(content)
        content[place // 8 % len(content)] ^= 1 << place % 8
        return content

    assert resume(flipped) == 2


@FUZZ
@given(PLACES, st.sampled_from(ODD))
def test_an_edit_is_not_used_even_with_a_new_checksum(resume, place, odd):
    def edited(content):
        head, record = map(json.loads, content.splitlines())
        choices = [(within, key) for within, key in slots([head, record]) if within[key] != odd]
        within, key = choices[place % len(choices)]
        within[key] = odd
        body = json.dumps(record).encode()
        return json.dumps(head | {"hmac": hashlib.sha256(body).hexdigest()}).encode() + b"\n" + body

    assert resume(edited) == 2


@pytest.mark.parametrize("head", [b"[" * 10**5, b"[]", b"null", b"\xff", b"9" * 5000], ids=range(5))
def test_a_file_of_another_kind_is_not_used(resume, head):
    assert resume(lambda _: head) == 2


def test_answers_of_other_code_with_the_same_version_are_not_replayed(tmp_path, caplog):
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "model.py").write_text("edited")
    other, expect = journal._program(tmp_path / "other"), Model.__call__
    model = textbook(checkpoint=tmp_path / "saved")
    with pytest.MonkeyPatch.context() as patch, cut_after(3):
        patch.setattr(journal, "_program", lambda: other)
        patch.setattr(Model, "__call__", lambda self, tile: expect(self, tile.with_total_weight(1)))
        model.fit(X)
    assert outcome(model.fit(X)) == outcome(textbook(checkpoint=None).fit(X))
    assert "another version" in caplog.text


def test_any_change_to_the_source_makes_another_program(tmp_path):
    for name in ("old", "new"):
        (tmp_path / name / "fitting").mkdir(parents=True)
        (tmp_path / name / "fitting" / "plan.py").write_text(name)
    assert journal._program(tmp_path / "old") != journal._program(tmp_path / "new")
