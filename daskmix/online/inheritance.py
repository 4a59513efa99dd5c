"""Beginning a stream from a model without rows: a fit, or a stream whose file came alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.design import Numeric
from daskmix.core.protocols import Assignment
from daskmix.core.row_inputs import RowInput
from daskmix.core.statistics import Statistics
from daskmix.data.block import Block, Coded
from daskmix.data.encoding.covariates import Categories, Knots, Periodic
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.source import Schema
from daskmix.em.change_detection import ChangeDetector, Window
from daskmix.em.stepwise import Totals
from daskmix.mixture.model import Expectation, Model, TilePosterior
from daskmix.model.fitted import FittedMixture
from daskmix.model.stream import Marks, Reservoir, Stream, StreamOrigin, WeightedRows, size_for

_CORRECTION_ROUNDS = 12
_ANY_TIME = 1e9  # a range that holds many turns of any cycle
_TRUSTED_ROWS = 1024  # how many real rows the random ones count as, when the next are judged


def inherit_stream(fitted: FittedMixture, seed: int) -> Stream:
    """The parameters imply the statistics, and random rows of the model stand in for the sample."""
    model, encoding, report = fitted.model, fitted.encoding, fitted.report
    columns = len(encoding.schema.features) + len(encoding.schema.covariates)
    size = size_for(model.n_parameters, columns, model.n_components)
    counts, rows = np.array(report.counts), max(round(report.n_samples), 1)
    block, own = _stand_ins(fitted, size, seed)
    weights = own.sum(axis=0)
    tile = replace(encoding(block, 0), weights=weights)
    _, _, densities, memos = model.posterior(tile, by_row=True)
    drawn = model.collect(tile, TilePosterior(Assignment(own, counts), 0.0, None, memos))
    statistics = _implied_statistics(model, counts, drawn.statistics)
    totals = Totals(
        report.n_samples, Expectation(report.log_likelihood, counts, statistics), statistics
    )
    trusted = min(rows, _TRUSTED_ROWS) / report.n_samples
    usual = Window(min(rows, _TRUSTED_ROWS), report.log_likelihood * trusted, counts * trusted)
    dfs = [len(each.knots) - 1 for each in encoding.covariates if isinstance(each, Knots)]
    return Stream(
        StreamOrigin(seed, dfs, inherited=True),
        None,
        totals,
        _reservoir_of(block, weights, rows),
        ChangeDetector(spread_of(densities, weights), usual),
        Marks(rows, rows, rows, 0),
        constant_columns(block),
    )


def restock_stream(fitted: FittedMixture, stream: Stream) -> Stream:
    """Put random rows of the model in place of the sample. The statistics stay the true ones."""
    block, own = _stand_ins(fitted, stream.reservoir.size, stream.origin.seed)
    return replace(
        stream,
        origin=stream.origin._replace(inherited=True),
        # Only real rows could tell how the past would be assigned now.
        totals=replace(stream.totals, basis=stream.totals.expectation.statistics),
        reservoir=_reservoir_of(block, own.sum(axis=0), stream.reservoir.rows),
        constant_columns=constant_columns(block),
    )


def _stand_ins(fitted: FittedMixture, size: int, seed: int) -> tuple[Block, Floats]:
    """Random rows, and (K, size) the weight of each in its own component."""
    model, counts = fitted.model, np.array(fitted.report.counts)
    # The components have equally many rows, so that a small one is as well known as the others.
    labels = np.arange(size) % model.n_components
    block = _random_rows(fitted, labels, np.random.default_rng(seed))
    priors = replace(model, terms=model.terms[:1]).posterior(fitted.encoding(block, 0))
    own = priors.assignment.responsibilities * (np.arange(model.n_components)[:, None] == labels)
    return block, own * (counts / np.maximum(own.sum(axis=1), 1e-300))[:, None]


def _reservoir_of(block: Block, weights: Floats, rows: float) -> Reservoir:
    """A sample that stands for so many rows, of the same weight in all."""
    each = weights.sum() / rows
    piece = WeightedRows(replace(block, weights=np.full(len(block), each)), weights / each)
    return Reservoir(len(block), (piece,), len(block), rows, whole=False)


def spread_of(log_densities: Floats, weights: Floats) -> float:
    """The standard deviation of the log densities, but never less than a narrow family's."""
    offsets = log_densities - np.average(log_densities, weights=weights)
    return max(float(np.average(offsets**2, weights=weights)) ** 0.5, 0.5)


def constant_columns(block: Block) -> int:
    """How many features have no two different values."""
    return int((~(np.fmax.reduce(block.features) > np.fmin.reduce(block.features))).sum())


def _random_rows(fitted: FittedMixture, labels: Integers, rng: np.random.Generator) -> Block:
    """A row of each label's component, in the input's own units."""
    encoding, components = fitted.encoding, fitted.model.components
    x = np.empty((len(labels), len(encoding.features)))
    for k, rows in enumerate(np.bincount(labels)):
        x[labels == k] = components.draw(k, rows, rng)
    constant = fitted.components.constant_features()
    x[:, constant] = fitted.components.marginals()[0][0, constant]
    x = x if encoding.prepared is None else encoding.prepared.restore(x)
    names, rows = encoding.schema.features, len(labels)
    return Block(
        x[:, [names.index(name) for name in encoding.schema.numeric]],
        tuple(_random_covariate(encoding, name, rows, rng) for name in encoding.schema.covariates),
        inputs={
            each.name: _default_input(encoding.schema, each, rows)
            for each in encoding.schema.inputs
            if each.name in encoding.schema.remembered
        },
        coded=tuple(Coded(x[:, names.index(c.name)].astype(int), c.levels) for c in encoding.coded),
    )


def _default_input(schema: Schema, declared: RowInput, rows: int) -> Floats | Coded:
    if declared.labels:
        return Coded(np.full(rows, -1), ())
    width = schema.width_of(declared)
    return np.full(rows if width == 1 else (rows, width), float(declared.default))


def _random_covariate(
    encoding: Encoding, name: str, rows: int, rng: np.random.Generator
) -> Floats | Coded:
    """Values that are spread as the encoding remembers them."""
    uses = [each for each in encoding.covariates if each.name == name]
    match min(uses, key=lambda each: isinstance(each, Periodic)):
        case Numeric(centre=centre, scale=scale, quantiles=()):
            return rng.normal(centre, scale, rows)
        case Categories(levels=levels):
            return Coded(rng.permutation(rows) % len(levels), levels)
        case Knots(knots=knots) | Numeric(quantiles=knots):
            return np.interp(rng.random(rows), np.linspace(0, 1, len(knots)), knots)
        case Periodic(period=period):
            return rng.random(rows) * (_ANY_TIME if isinstance(period, str) else period)


def _implied_statistics(
    model: Model, counts: Floats, drawn: Sequence[Statistics]
) -> list[Statistics]:
    """Statistics of components with (K,) ``counts`` rows, whose M-step gives the model back.

    ``drawn`` are the statistics of rows simulated from the model, used where no formula is known.
    """
    found = []
    for term, like in zip(model.terms, drawn, strict=True):
        statistics = target = term.expected_statistics(counts, like)
        for _ in range(
            _CORRECTION_ROUNDS
        ):  # takes out the ridges and priors that an M-step adds again
            reached = term.update(statistics).expected_statistics(counts, like)
            statistics = statistics + (target + reached * -1)
        found.append(statistics)
    return found
