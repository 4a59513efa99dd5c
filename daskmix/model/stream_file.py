"""A stream's state as exact JSON. Its sums go in the model file, and its rows beside that."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, repeat
from typing import Any, cast

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.json_values import JsonEncoder, decode_exact, encode_exact
from daskmix.core.options import check_number
from daskmix.core.row_inputs import COMPONENT_LABELS, KNOWN_LABELS
from daskmix.core.statistics import Statistics
from daskmix.data.block import Block, Coded
from daskmix.data.encoding.covariates import Categories
from daskmix.em.change_detection import ChangeDetector, Window
from daskmix.em.stepwise import Totals
from daskmix.mixture.model import Expectation
from daskmix.model.file_checks import check_levels, check_stream
from daskmix.model.fit_result import FitResult
from daskmix.model.private_rows import digest_of
from daskmix.model.stream import Marks, Reservoir, Stream, StreamOrigin, WeightedRows, merge_pieces


def pack_rows(stream: Stream | None) -> bytes | None:
    """The rows that a stream keeps, if it has any."""
    if stream is None or not stream.reservoir.pieces:
        return None
    pieces = (merge_pieces([piece]) for piece in stream.reservoir.pieces)
    saved = [[_pack_block(block), encode_exact(stands_for)] for block, stands_for in pieces]
    return json.dumps(saved).encode()


def stream_state(fitted: FitResult, stream: Stream, rows: bytes | None) -> dict[str, object]:
    """The stream's part of the model file. The report has the weight and the counts."""
    reservoir, known = stream.reservoir, fitted.encoding.known
    return {
        "origin": stream.origin._asdict(),
        "half_life": stream.half_life,
        "marks": stream.marks._asdict(),
        "constant_columns": stream.constant_columns,
        "known_labels": known and known.levels,
        "watch": vars(stream.watch),
        "statistics": encode_exact(list(_arrays(stream.totals.expectation.statistics))),
        "basis": encode_exact(list(_arrays(stream.totals.basis))),
        "reservoir": {"size": reservoir.size, "rows": reservoir.rows, "whole": reservoir.whole},
        "rows_sha256": rows and digest_of(rows),
    }


def with_stream(fitted: FitResult, state: Mapping[str, Any], rows: bytes | None) -> FitResult:
    """The fit, with the stream that ``stream_state`` and ``pack_rows`` describe."""
    known = None
    if state["known_labels"] is not None:
        check_levels(known := Categories(KNOWN_LABELS.name, tuple(state["known_labels"])))
    encoding, report = fitted.encoding.with_labels(KNOWN_LABELS, known), fitted.report
    likes = fitted.model(encoding.placeholder()).statistics
    statistics, basis = (
        [like.with_leaves(map(_read_statistics, like.leaves(), repeat(arrays))) for like in likes]
        for arrays in (map(_read_array, state[name]) for name in ("statistics", "basis"))
    )
    expectation = Expectation(report.log_likelihood, np.array(report.counts, float), statistics)
    windows = {
        name: Window(sums[0], sums[1], np.array(sums[2], float))
        for name in ("usual", "latest")
        if (sums := state["watch"][name]) is not None
    }
    pieces = tuple(
        WeightedRows(_unpack_block(block), _read_array(n)) for block, n in json.loads(rows or "[]")
    )
    n_kept = sum(len(block) for block, _ in pieces)
    # The kernels trust the shapes that they are given.
    widths = {block.features.shape[1:] for block, _ in pieces} - {(len(encoding.schema.numeric),)}
    if widths or (pieces and len(encoding(merge_pieces(pieces).as_block(), 0)) != n_kept):
        raise ValueError("the stream's rows do not agree with the model")
    check_number("constant_columns", state["constant_columns"], whole=True)
    stream = Stream(
        StreamOrigin(**state["origin"]),
        state["half_life"],
        Totals(report.n_samples, expectation, basis),
        Reservoir(pieces=pieces, n_kept=n_kept, **state["reservoir"]),
        ChangeDetector(**state["watch"] | windows),
        Marks(**state["marks"]),
        state["constant_columns"],
    )
    check_stream(stream, fitted)
    return replace(fitted, encoding=encoding, stream=stream)


def _arrays(statistics: Sequence[Statistics]) -> Iterator[Floats | None]:
    for each in statistics:
        for leaf in each.leaves():
            yield from (leaf.values, leaf.anchor)


def _read_array(saved: Any, dtype: type = np.float64) -> Any:
    """An array or None, and none of the other things that ``decode_exact`` can make."""
    if saved is None:
        return None
    array = decode_exact({name: saved[name] for name in ("array", "dtype", "shape", "order")})
    if array.dtype != dtype or not array.ndim:
        raise ValueError(f"an array of the stream holds {array.dtype}")
    return array


def _read_statistics(like: Statistics, arrays: Iterator[Floats | None]) -> Statistics:
    found: list[Any] = list(islice(arrays, 2))
    own = like.restored(*found)
    shapes = [(np.shape(each.values), np.shape(cast(Any, each.anchor))) for each in (own, like)]
    if shapes[0] != shapes[1] or not all(each is None or np.isfinite(each).all() for each in found):
        raise ValueError("the stream's statistics do not agree with the model")
    return own


def _pack_block(block: Block) -> dict[str, object]:
    def column(values: object) -> object:
        if isinstance(values, tuple):
            return [column(each) for each in values]
        if isinstance(values, Coded):
            codes = values.codes.astype(np.int64)
            return {"codes": encode_exact(codes), "levels": JsonEncoder()(values.levels)}
        return encode_exact(None if values is None else np.asarray(values, np.float64))

    # Stored checkpoints are found by a digest of this, so the order stays.
    first = {"features": block.features, "covariates": block.covariates, "weights": block.weights}
    columns = {**first, **dict.fromkeys(COMPONENT_LABELS), **block.inputs, "coded": block.coded}
    return {name: column(values) for name, values in columns.items()}


def _unpack_block(saved: Mapping[str, Any]) -> Block:
    def column(values: Any, wide: bool = False) -> Any:
        if isinstance(values, list):
            return tuple(map(column, values))
        if values and "codes" in values:
            found = Coded(_read_array(values["codes"], np.int64), tuple(values["levels"]))
            shape = found.codes.shape
        else:
            found = _read_array(values)
            shape = rows if found is None else found.shape[: 1 if wide else None]
        if shape != rows:
            raise ValueError("the stream's columns differ in length")
        return found

    rows = (features := _read_array(saved["features"])).shape[:1]
    own = {name: saved[name] for name in ("features", "covariates", "weights", "coded")}
    inputs = {name: column(each, True) for name, each in saved.items() if each and name not in own}
    return Block(
        features, column(own["covariates"]), column(own["weights"]), inputs, column(own["coded"])
    )
