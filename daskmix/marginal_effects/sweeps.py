"""Choosing, from a sample, the values that each covariate is set to and the step of its slope."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from daskmix.core.arrays import Floats, Integers
from daskmix.core.design import SECONDS_A_DAY, Numeric, NumericTerm
from daskmix.core.options import check_number
from daskmix.core.tile import Tile
from daskmix.data.block import Block, Coded, Level
from daskmix.data.encoding.covariates import Categories, Periodic
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.schema.names import quote

_POINTS = 25  # of a curve, both evenly spaced and at quantiles
_COMPARED = (0.5, 0.1, 0.25, 0.75, 0.9)  # quantiles of a curved covariate; the reference is first
_LONGEST_STEP = 3.0  # in log odds, on average, which keeps a slope's effect under 75 points
_DAYS = {"second": 1 / SECONDS_A_DAY, "minute": 1 / 1440, "hour": 1 / 24, "day": 1.0}
_DAYS |= {"week": 7.0, "month": 365.25 / 12, "year": 365.25}
_CYCLES = {  # the label, the unit, and the seconds from 1970 to the start
    "day": ("hour of the day, UTC", 3600.0, 0.0),
    "week": ("days since Monday", SECONDS_A_DAY, 4 * SECONDS_A_DAY),
    "year": ("days since 1 January", SECONDS_A_DAY, 0.0),
}


def _values_key(name: str) -> str:
    return f"values of {name}"


@dataclass(frozen=True)
class EncodingWithValues:
    """Encodes a block, and keeps the numeric covariates' own values among the tile's inputs."""

    encoding: Encoding

    def __call__(self, block: Block, start: int) -> Tile:
        tile = self.encoding(block, start)
        kept = ... if tile.kept is None else tile.kept
        values = {
            _values_key(name): np.asarray(column, np.float64)[kept]
            for name, column in zip(self.encoding.schema.covariates, block.covariates, strict=True)
            if not isinstance(column, Coded)
        }
        return replace(tile, inputs={**tile.inputs, **values})


@dataclass(frozen=True)
class Slope:
    """The derivative along a numeric covariate, times a step."""

    terms: tuple[NumericTerm, ...]
    step: float
    """In the covariate's units, which are days for a time."""
    unit: float
    label: str

    def change(self, tile: Tile) -> Floats:
        """(columns, rows) how far a step along the tangent moves its columns of the design."""
        values = tile.inputs[_values_key(self.terms[0].name)]
        return np.concatenate([t.derivative(values) for t in self.terms]) * (self.step * self.unit)


@dataclass(frozen=True)
class Sweep:
    """The m values that one covariate is given in turn, in all the rows."""

    label: str
    values: Sequence[Any]
    """As users see them."""
    columns: Integers
    """The columns of the design that are set."""
    design: Floats | None
    """(columns, m) what they are set to. None stands for the indicators of m levels."""
    compared: Sequence[int] = ()
    """The places of the values whose effects are reported. The first is the reference."""
    slope: Slope | None = None

    def logits(self, coefficients: Floats) -> Floats:
        """(K, m) the part of the logits that each value gives."""
        own = coefficients[:, self.columns]
        return np.pad(own, [(0, 0), (1, 0)]) if self.design is None else own @ self.design

    def design_at(self, place: int) -> Floats:
        if self.design is None:
            return 1.0 * (np.arange(len(self.columns)) == place - 1)
        return self.design[:, place]


def check_choices(
    encoding: Encoding, steps: Mapping[str, float], references: Mapping[str, Level]
) -> None:
    """Refuse a step or a reference level that suits no covariate."""
    covariates = encoding.covariates
    numbers = dict.fromkeys(c.name for c in covariates if not isinstance(c, Categories | Periodic))
    levels = {c.name: c.levels for c in covariates if isinstance(c, Categories)}
    for argument, given, known in ("steps", steps, numbers), ("references", references, levels):
        if not isinstance(given, Mapping):
            raise ValueError(f"{argument} must be a dict by covariate, not {given!r}")
        if stray := [name for name in given if name not in known]:
            raise ValueError(f"{argument} names {quote(stray)}, but takes {quote(known) or 'none'}")
    for name, step in steps.items():
        check_number(f"the step of {name!r}", step, least=1e-100)
    for name, level in references.items():
        if str(level) not in map(str, levels[name]):
            raise ValueError(f"{name!r} has no level {level!r}; it has {quote(levels[name], 20)}")


def sweeps_of(
    encoding: Encoding,
    coefficients: Floats,
    sample: Tile,
    steps: Mapping[str, float],
    references: Mapping[str, Level],
) -> Iterator[Sweep]:
    """A sweep for each covariate, and another for each cycle that its values go round."""
    design, schema = encoding.design, encoding.schema
    coded = [each.name for each in encoding.covariates if isinstance(each, Categories)]
    for name, columns in design.columns_by_name.items():
        terms: list[Any] = [(term, place) for term, place in design.places if term.name == name]
        if isinstance(first := terms[0][0], Categories):
            texts = [*map(str, first.levels)]
            assert sample.codes is not None
            present = texts[sample.codes[coded.index(name)].min()]  # a warm start keeps absent ones
            reference = texts.index(str(references.get(name, present)))
            order = sorted(range(len(texts)), key=lambda place: place != reference)
            yield Sweep(name, first.levels, columns, None, order)
            continue
        values, weights = sample.inputs[_values_key(name)], sample.frequencies
        dated = schema.kinds[schema.covariates.index(name)] == "datetime"
        folded = [e for e in terms if isinstance(e[0], Periodic) and np.ptp(values) > e[0].length]
        if rest := [each for each in terms if each not in folded]:
            yield _numeric_sweep(name, rest, coefficients, values, weights, dated, steps.get(name))
        for term, place in folded:
            words, unit, start = _CYCLES.get(term.period, (f"modulo {term.length:g}", 1.0, 0.0))
            grid, compared = _grid(np.mod(values - start, term.length) / unit, weights)
            cycle = np.arange(place.start, place.stop), term.encode(grid * unit + start)
            yield Sweep(f"{name} ({words})", grid.tolist(), *cycle, compared)


def _numeric_sweep(
    name: str,
    placed: Sequence[tuple[NumericTerm, slice]],
    coefficients: Floats,
    values: Floats,
    weights: Floats,
    dated: bool,
    step: float | None,
) -> Sweep:
    terms, slope = tuple(term for term, _ in placed), None
    columns = np.concatenate([np.arange(place.start, place.stop) for _, place in placed])
    grid, compared = _grid(values, weights)
    if len(grid) == 2 and step is None:  # a flag
        compared = [0, 1]
    elif not all(isinstance(term, Periodic) for term in terms):
        moves = coefficients[:, columns] @ np.concatenate([t.derivative(values) for t in terms])
        steepness = float(np.average(np.ptp(moves, axis=0), weights=weights)) or 1e-100
        most = min(1.5 * _spread(values, weights), _LONGEST_STEP / steepness)
        slope = _slope(terms, most, dated, step)
        compared = [] if all(isinstance(term, Numeric) for term in terms) else compared
    shown = [*pd.DatetimeIndex((1e3 * grid).astype("M8[ms]"))] if dated else grid.tolist()
    design = np.concatenate([term.encode(grid) for term in terms])
    return Sweep(name, shown, columns, design, compared, slope)


def _slope(terms: tuple[NumericTerm, ...], most: float, dated: bool, step: float | None) -> Slope:
    """By default, the step is the largest round one up to ``most``."""
    if not dated:
        step = step or 10.0 ** np.floor(np.log10(most))
        return Slope(terms, step, 1.0, f"+{step:,.10g}")
    most /= SECONDS_A_DAY
    step = step or max((days for days in _DAYS.values() if days <= most), default=_DAYS["second"])
    label = {days: f"+1 {word}" for word, days in _DAYS.items()}.get(step, f"+{step:,.10g} days")
    return Slope(terms, step, SECONDS_A_DAY, label)


def _quantiles(values: Floats, weights: Floats, levels: Sequence[float] | Floats) -> Floats:
    return np.quantile(values, levels, method="inverted_cdf", weights=weights)


def _spread(values: Floats, weights: Floats) -> float:
    """The standard deviation of a normal with the same quartiles, which no tail inflates."""
    return float(np.ptp(_quantiles(values, weights, [0.25, 0.75])) / 1.349 or values.std() or 1)


def _grid(values: Floats, weights: Floats) -> tuple[Floats, list[int]]:
    """Ascending values that cover all but the tails, and the places of those ``_COMPARED``."""
    grid, compared = np.unique(values), _quantiles(values, weights, _COMPARED)
    if len(grid) > 2 * _POINTS:
        compared = np.array([_rounded(value, compared) for value in compared]) + 0.0
        grid = _quantiles(values, weights, np.linspace(0.01, 0.99, _POINTS))
        grid = np.unique([*grid, *np.linspace(grid[0], grid[-1], _POINTS), *compared])
    return grid, list(dict.fromkeys(grid.searchsorted(compared).tolist()))


def _rounded(value: float, others: Floats) -> float:
    """A value, to two digits of its distance from the nearest of the others."""
    gaps = abs(others[others != value] - value)
    return float(np.round(value, 1 - int(np.floor(np.log10(gaps.min()))))) if len(gaps) else value
