"""Text is cut only between rows, wherever its quotation marks stand."""

import csv
import io

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskmix as dm
from daskmix.data.formats.text import blocks as module
from daskmix.data.location import File, Location


def rows_of(text):
    return [row for row in csv.reader(io.StringIO(text, newline="")) if row]


@given(st.lists(st.sampled_from(['"', '"', ",", "\n", "\r\n", "a", "é"])), st.integers(1, 9))
def test_the_blocks_hold_the_rows_of_the_whole(pieces, size):
    text, system = "".join(pieces), fsspec.filesystem("memory")
    system.pipe("/blocks.csv", text.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "BLOCK_CHARACTERS", size)
        found = list(module.blocks(File(system, "/blocks.csv", Location("memory://")), 0, ","))
    assert "".join(found) == text
    assert [row for block in found for row in rows_of(block)] == rows_of(text)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("1,x,a", "'x' at row 700"),
        ("1,2", "near line 702"),
        ('1,2,"a', "a row of over 500 characters.*never closed"),
    ],
)
def test_a_fault_in_a_later_block_is_placed(fault, message, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "BLOCK_CHARACTERS", 100)
    monkeypatch.setattr(module, "LONGEST_ROW", 500)
    lines = ["a,b,c", *(f"{n},{n}.5,text" for n in range(900))]
    lines[701] = fault
    (path := tmp_path / "rows.csv").write_text("\n".join(lines))
    with pytest.raises(dm.DataError, match=message):
        dm.GaussianMixture().fit(path)
