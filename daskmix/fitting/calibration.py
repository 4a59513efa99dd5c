"""Reweighting a sample so that it has the statistics of all the rows.

A flat likelihood has a curved ridge, so a small error in a sample's slope across the ridge is a
large one in its curvature along it. Weights that make the slope exact remove most of both. They are
a survey's regression weights, w (1 + q), where q is each row's score in one direction. Conjugate
gradients find that direction, with the M-step as the preconditioner.
"""

import math
from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.tile import Tile
from daskmix.fitting.chart import Chart
from daskmix.fitting.points import Point
from daskmix.fitting.secants import Secants
from daskmix.fitting.subset import Subset, pieces_of
from daskmix.mixture.model import Expectation, Model

_MOST_DIRECTIONS = 30
_MOST_VALUES = 2**22
_ENOUGH = 1e-3  # of the sample's squared error
_NUDGE = 1e-5  # of a standard deviation: small enough to be linear, and far above rounding


def calibrated(sample: Subset, point: Point, chart: Chart, secants: Secants) -> Subset:
    """The same rows, weighted to give nearly the point's statistics under the point's model."""
    model, total = point.model, float(point.expectation.counts.sum())
    tile, centre = sample.tile.weighing(total), point.successor
    pieces, natural = list(pieces_of(tile)), chart.natural(centre)
    levels = sample.map(lambda piece: centre.posterior(piece, by_row=True).log_densities, pieces)
    base = chart.flatten(reduce(add, sample.map(model, pieces)).statistics)
    target = chart.flatten(point.expectation.statistics)
    residual = offset = target - base
    turns, tilts, effects, shares, first = [], [], [], np.zeros(0), 0.0
    nudge = max(_NUDGE, 1000 * model.error)
    affordable = 2 * sample.profile.rows // len(tile)  # for the price of about three passes

    def moved(step: Floats) -> Model:
        return model.update(chart.unflatten(target + step))

    for _ in range(min(_MOST_DIRECTIONS, affordable, _MOST_VALUES // chart.size)):
        gradient = natural - chart.natural(moved(-residual))
        direction = secants.direction(gradient, residual, lambda rest: rest)
        error = float(gradient @ direction)
        if not error > max(_ENOUGH * (first := first or error), 1e-20 * total):
            break
        direction = direction * (1e-2 * nudge * math.sqrt(total / error))
        if not (length := float((chart.natural(moved(direction)) - natural) @ direction)) > 0:
            break
        other = moved(direction * (nudge * math.sqrt(total / length)))
        found = sample.map(partial(_tilted, model, other), list(zip(pieces, levels, strict=True)))
        turns.append(chart.natural(other) - natural)
        tilts.append(np.concatenate([tilt for tilt, _ in found], dtype=np.float32))
        effects.append(chart.flatten(reduce(add, [each for _, each in found]).statistics) - base)
        shares = np.linalg.lstsq(np.inner(turns, effects), np.inner(turns, offset), 1e-9)[0]
        residual = offset - shares @ effects
    factors = sum(share * tilt for share, tilt in zip(shares, tilts, strict=True)) + 1
    return replace(
        sample, tile=replace(tile, weights=tile.frequencies * np.clip(factors, 0.05, 20))
    )


def _tilted(model: Model, other: Model, piece: tuple[Tile, Floats]) -> tuple[Floats, Expectation]:
    """The rows' scores towards ``other``, and the E-step with those added to their weights."""
    tile, level = piece
    tilt = np.clip(
        np.nan_to_num(other.posterior(tile, by_row=True).log_densities - level), -0.5, 0.5
    )
    return tilt, model(replace(tile, weights=tile.frequencies * (1 + tilt)))
