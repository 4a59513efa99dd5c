"""A stream's state as JSON, to the last bit: its sums for the model file, and its rows apart."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from daskmix.checkpoints.values import plain, revived
from daskmix.core.options import check_number
from daskmix.core.row_inputs import COMPONENT_LABELS, KNOWN_LABELS
from daskmix.core.statistics import Statistics
from daskmix.data.block import Block, Coded
from daskmix.data.encoding.covariates import Categories
from daskmix.em.change_detection import ChangeDetector, Window
from daskmix.em.stepwise import Totals
from daskmix.mixture.model import Expectation
from daskmix.model.file_checks import check_levels, check_stream
from daskmix.model.private_rows import digest_of
from daskmix.model.stream import Marks, Reservoir, Stream, StreamOrigin, WeightedRows, merge_pieces

if TYPE_CHECKING:
    from daskmix.model.fitted import FittedMixture


def packed_rows(stream: Stream | None) -> bytes | None:
    """The rows that a stream keeps, if it has any."""
    if stream is None or not stream.reservoir.pieces:
        return None
    pieces = (merge_pieces([piece]) for piece in stream.reservoir.pieces)
    saved = [[_packed(block), plain(stands_for)] for block, stands_for in pieces]
    return json.dumps(saved, default=np.generic.item).encode()


def stream_state(fitted: "FittedMixture", stream: Stream, rows: bytes | None) -> dict[str, Any]:
    """What the rest of the model file does not hold. The report has the weight and the counts."""
    reservoir, known = stream.reservoir, fitted.encoding.known
    return {
        "origin": stream.origin._asdict(),
        "half_life": stream.half_life,
        "marks": stream.marks._asdict(),
        "constant_columns": stream.constant_columns,
        "known_labels": known and known.levels,
        "watch": vars(stream.watch),
        "statistics": plain(list(_arrays(stream.totals.expectation.statistics))),
        "basis": plain(list(_arrays(stream.totals.basis))),
        "reservoir": {"size": reservoir.size, "rows": reservoir.rows, "whole": reservoir.whole},
        "rows_sha256": rows and digest_of(rows),
    }


def with_stream(
    fitted: "FittedMixture", state: Mapping[str, Any], rows: bytes | None
) -> "FittedMixture":
    known = None
    if state["known_labels"] is not None:
        check_levels(known := Categories(KNOWN_LABELS.name, tuple(state["known_labels"])))
    encoding, report = fitted.encoding.with_labels(KNOWN_LABELS, known), fitted.report
    likes = fitted.model(encoding.placeholder()).statistics
    statistics, basis = (
        [like.with_leaves(map(_shaped, like.leaves(), repeat(arrays))) for like in likes]
        for arrays in (map(_array, state[name]) for name in ("statistics", "basis"))
    )
    expectation = Expectation(report.log_likelihood, np.array(report.counts, float), statistics)
    windows = {
        name: Window(sums[0], sums[1], np.array(sums[2], float))
        for name in ("usual", "latest")
        if (sums := state["watch"][name]) is not None
    }
    pieces = tuple(
        WeightedRows(_unpacked(block), _array(n)) for block, n in json.loads(rows or "[]")
    )
    held = sum(len(block) for block, _ in pieces)
    # The kernels trust the shapes that they are given.
    widths = {block.features.shape[1:] for block, _ in pieces} - {(len(encoding.schema.numeric),)}
    if widths or (pieces and len(encoding(merge_pieces(pieces).weighted(), 0)) != held):
        raise ValueError("the stream's rows do not agree with the model")
    check_number("constant_columns", state["constant_columns"], whole=True)
    stream = Stream(
        StreamOrigin(**state["origin"]),
        state["half_life"],
        Totals(report.n_samples, expectation, basis),
        Reservoir(pieces=pieces, held=held, **state["reservoir"]),
        ChangeDetector(**state["watch"] | windows),
        Marks(**state["marks"]),
        state["constant_columns"],
    )
    check_stream(stream, fitted)
    return replace(fitted, encoding=encoding, stream=stream)


def _arrays(statistics: Sequence[Statistics]) -> Iterator[Any]:
    for each in statistics:
        for leaf in each.leaves():
            yield from (leaf.values, leaf.anchor)


def _array(saved: Any, dtype: type = np.float64) -> Any:
    """An array or None, and none of the other things that ``revived`` can make."""
    if saved is None:
        return None
    array = revived({name: saved[name] for name in ("array", "dtype", "shape", "order")})
    if array.dtype != dtype or not array.ndim:
        raise ValueError(f"an array of the stream holds {array.dtype}")
    return array


def _shaped(like: Statistics, arrays: Iterator[Any]) -> Statistics:
    found: list[Any] = list(islice(arrays, 2))
    wanted: list[Any] = [like.values, like.anchor]
    if list(map(np.shape, found)) != list(map(np.shape, wanted)) or not all(
        each is None or np.isfinite(each).all() for each in found
    ):
        raise ValueError("the stream's statistics do not agree with the model")
    return type(like)(*found)


def _packed(block: Block) -> dict[str, Any]:
    def column(values: Any) -> Any:
        if isinstance(values, tuple):
            return [column(each) for each in values]
        if isinstance(values, Coded):
            return {"codes": plain(values.codes.astype(np.int64)), "levels": values.levels}
        return plain(None if values is None else np.asarray(values, np.float64))

    # Stored checkpoints are found by a digest of this, so the order stays.
    first = {"features": block.features, "covariates": block.covariates, "weights": block.weights}
    columns = {**first, **dict.fromkeys(COMPONENT_LABELS), **block.inputs, "coded": block.coded}
    return {name: column(values) for name, values in columns.items()}


def _unpacked(saved: Mapping[str, Any]) -> Block:
    def column(values: Any, wide: bool = False) -> Any:
        if isinstance(values, list):
            return tuple(map(column, values))
        if values and "codes" in values:
            found = Coded(_array(values["codes"], np.int64), tuple(values["levels"]))
            shape = found.codes.shape
        else:
            found = _array(values)
            shape = rows if found is None else found.shape[: 1 if wide else None]
        if shape != rows:
            raise ValueError("the stream's columns differ in length")
        return found

    rows = (features := _array(saved["features"])).shape[:1]
    own = {name: saved[name] for name in ("features", "covariates", "weights", "coded")}
    inputs = {name: column(each, True) for name, each in saved.items() if each and name not in own}
    return Block(
        features, column(own["covariates"]), column(own["weights"]), inputs, column(own["coded"])
    )
