"""Text is cut only between rows, wherever its quotation marks stand."""

import csv
import io

import fsspec
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import daskmix as dm
from daskmix.data.files.location import File, Location
from daskmix.data.formats.text import blocks as module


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


ROWS = "".join(f"{n}.5;{n % 7}.25\n" for n in range(2000))


def converted(text, folder, **options):
    (path := folder / "rows.csv").write_text(text)
    return xr.load_dataset(
        dm.convert(dm.open(path, **options), folder / "rows.zarr"), engine="zarr"
    )


@pytest.mark.parametrize("lines", [300, 600])
def test_a_long_preamble_is_not_taken_for_the_table(lines, tmp_path, monkeypatch):
    text = "# note\n" * lines + "a;b\n" + ROWS
    with pytest.raises(dm.DataError, match=r"no table .* skip_rows"):
        converted(text, tmp_path)
    assert converted("\n" * lines + "a;b\n" + ROWS, tmp_path).b.size == 2000
    monkeypatch.setattr("daskmix.data.formats.text.layout.SAMPLE_CHARACTERS", 1000)
    assert converted(text, tmp_path, skip_rows=lines).b.size == 2000


def test_a_ragged_row_is_placed_by_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "BLOCK_CHARACTERS", 1000)
    with pytest.raises(dm.DataError, match="near line 4,002"):
        converted("a;b\n" + ROWS.replace("\n", "\r\n\r\n") + "1\r\n", tmp_path)


def test_long_cells_near_the_top_are_read_unless_they_swallow_rows(tmp_path):
    assert converted(f'a,b\n1,"{"x" * 200_000}"\n2,y\n', tmp_path).a.values.tolist() == [1, 2]
    with pytest.raises(dm.DataError, match=r"row 1.* close its quotation mark"):
        converted('a,b\n1,x\n2,"y\n' + "3,z\n" * 40_000, tmp_path)


@pytest.mark.parametrize("gap", ["-999", "n.d."])
def test_a_named_missing_value_is_converted_to_one(gap, tmp_path):
    found = converted(f"a b c\n1.5 2 k\n{gap} {gap} l\n2.5 4 k\n", tmp_path, na_values=[gap])
    np.testing.assert_array_equal([found.a, found.b], [[1.5, np.nan, 2.5], [2, np.nan, 4]])
