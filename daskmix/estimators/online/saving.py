"""A stream's state as JSON values, to the last bit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from itertools import islice
from typing import Any

import numpy as np

from daskmix.core.statistics import Statistics
from daskmix.data.block import Block, Coded
from daskmix.data.covariates import Categorical
from daskmix.estimators.checkpoint_values import plain, revived
from daskmix.estimators.fitted import Fitted
from daskmix.estimators.online.reservoir import Piece, Reservoir, merged
from daskmix.estimators.online.state import Marks, Origin, Stream
from daskmix.families.mixed import Joint
from daskmix.fitting.stepwise import Totals
from daskmix.fitting.watching import Watch, Window
from daskmix.mixture.model import Expectation


def stream_state(fitted: Fitted, stream: Stream) -> dict[str, Any]:
    """What the rest of the model file does not hold. The report has the weight and the counts."""
    reservoir, known = stream.reservoir, fitted.encoding.known
    pieces = [merged([piece]) for piece in reservoir.pieces]
    return {
        "origin": stream.origin._asdict(),
        "half_life": stream.half_life,
        "marks": stream.marks._asdict(),
        "constant_columns": stream.constant_columns,
        "known_labels": known and known.levels,
        "watch": vars(stream.watch),
        "statistics": plain(list(_arrays(stream.totals.expectation.statistics))),
        "basis": plain(list(_arrays(stream.totals.basis))),
        "reservoir": vars(reservoir) | {"pieces": [[_packed(b), plain(n)] for b, n in pieces]},
    }


def with_stream(fitted: Fitted, state: Mapping[str, Any]) -> Fitted:
    known = state["known_labels"] and Categorical("known_labels", tuple(state["known_labels"]))
    encoding, report = replace(fitted.encoding, known=known), fitted.report
    saved = state["reservoir"]["pieces"]
    pieces = tuple(Piece(_unpacked(block), revived(each)) for block, each in saved)
    likes = fitted.model(encoding(merged(pieces).block[:1], 0)).statistics
    statistics, basis = (
        [_shaped(like, arrays) for like in likes]
        for arrays in (iter(revived(state[name])) for name in ("statistics", "basis"))
    )
    expectation = Expectation(report.log_likelihood, np.array(report.counts), statistics)
    windows = {
        name: Window(sums[0], sums[1], np.array(sums[2]))
        for name in ("usual", "latest")
        if (sums := state["watch"][name])
    }
    stream = Stream(
        Origin(**state["origin"]),
        state["half_life"],
        Totals(report.n_samples, expectation, basis),
        Reservoir(**state["reservoir"] | {"pieces": pieces}),
        Watch(**state["watch"] | windows),
        Marks(**state["marks"]),
        state["constant_columns"],
    )
    return replace(fitted, encoding=encoding, stream=stream)


def _arrays(statistics: Sequence[Statistics]) -> Iterator[Any]:
    for each in statistics:
        yield from _arrays(each.parts) if isinstance(each, Joint) else (each.values, each.anchor)


def _shaped(like: Statistics, arrays: Iterator[Any]) -> Statistics:
    if isinstance(like, Joint):
        return Joint([_shaped(part, arrays) for part in like.parts])
    found: list[Any] = list(islice(arrays, 2))
    wanted: list[Any] = [like.values, like.anchor]
    if list(map(np.shape, found)) != list(map(np.shape, wanted)):
        raise ValueError("the stream's statistics do not agree with the model")
    return type(like)(*found)


def _packed(block: Block) -> dict[str, Any]:
    def column(values: Any) -> Any:
        if isinstance(values, tuple):
            return [column(each) for each in values]
        if isinstance(values, Coded):
            return {"codes": plain(values.codes), "levels": values.levels}
        return plain(values)

    return {field.name: column(getattr(block, field.name)) for field in fields(block)}


def _unpacked(saved: Mapping[str, Any]) -> Block:
    def column(values: Any) -> Any:
        if isinstance(values, list):
            return tuple(map(column, values))
        if values and "codes" in values:
            return Coded(revived(values["codes"]), tuple(values["levels"]))
        return revived(values)

    return Block(**{name: column(values) for name, values in saved.items()})
