"""Telling codes that look like fractions, such as 042.0 or 1.10 beside 1.9, from measurements.

A program prints measurements with fractions of one length, or else without zeros at the end.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskmix.data.formats.text.cells import PROBE, all_match

_CODE = r"^\d{1,8}(\.\d{1,6})?$"
_SHORT_CODE = r"^\d{1,8}(\.\d\d?)?$"
_ZERO, _POINT = b"0."


def may_be_codes(sample: pa.Array) -> bool:
    """Whether a column's later cells are worth reading as text, which takes longer."""
    return all_match(sample[:PROBE], _SHORT_CODE) or loses_zeros(sample, sample)


def loses_zeros(text: pa.Array, sample: pa.Array, *, any_zero: bool = False) -> bool:
    """Whether cells are codes whose zeros matter. ``sample`` holds their column's first cells.

    With ``any_zero``, so do the zeros that fill fractions to one length.
    """
    first = sample[0].as_py() if len(sample) and not any_zero else ""
    if not _has_spare_zeros(text, len(first.partition(".")[2])):
        return False
    if not all_match(sample[:PROBE], _CODE):
        return False
    cells = pa.concat_arrays([sample, text])
    if not all_match(cells, _CODE):
        return False
    if pc.match_substring_regex(cells, r"^0\d+\.").true_count:
        return True
    if not pc.match_substring_regex(cells, r"\.\d+0$").true_count:
        return False
    dotted = cells.filter(pc.match_substring(cells, "."))
    lengths = pc.subtract(pc.binary_length(dotted), pc.find_substring(dotted, "."))
    return any_zero or len(lengths.unique()) > 1


def _has_spare_zeros(text: pa.Array, usual: int) -> bool:
    """A quick look at the bytes, which spares most columns the slow regular expressions.

    Zeros at the end do not count if all fractions have the ``usual`` number of digits.
    """
    if text.null_count == len(text):
        return False
    _, offsets, characters = (text := text.drop_null()).buffers()
    edges = np.frombuffer(offsets, np.int32)[text.offset :][: len(text) + 1].astype(np.intp)
    starts, ends, data = edges[:-1], edges[1:], np.frombuffer(characters, np.uint8)

    def holds(byte: int, places: np.ndarray) -> np.ndarray:
        return data.take(places, mode="clip") == byte

    long = ends - starts > 3
    if (long & holds(_ZERO, starts) & ~holds(_POINT, starts + 1)).any():
        return True
    trailing = (long & holds(_ZERO, ends - 1) & ~holds(_POINT, ends - 2)).any()
    return bool(trailing and not holds(_POINT, ends - 1 - usual).all())
