"""Reweighting a sample so that it has the sufficient statistics of all the rows.

A flat likelihood has a curved ridge, so a small error in a sample's slope across the ridge causes a
large error in its curvature along the ridge. Weights that make the slope exact remove most of both
errors. They are the regression weights of survey calibration, w (1 + q), where q is each row's
score in one direction. Conjugate gradients find that direction, with the M-step as the
preconditioner.
"""

import math
from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.tile import Tile
from daskmix.em.coordinates import Coordinates
from daskmix.em.lbfgs import LBFGSMemory
from daskmix.em.state import EMState
from daskmix.em.subsample import Subsample, pieces_of
from daskmix.mixture.model import Expectation, Model

_MOST_DIRECTIONS = 30
_MOST_VALUES = 2**22
_ENOUGH = 1e-3  # stop at this fraction of the sample's first squared error
# The finite-difference step, in standard deviations: linear, yet far above rounding.
_DIFFERENCE_STEP = 1e-5


def calibrate(
    sample: Subsample, state: EMState, coordinates: Coordinates, memory: LBFGSMemory
) -> Subsample:
    """Reweight the sample so that its E-step nearly gives the statistics of ``state``."""
    model, total = state.model, float(state.expectation.counts.sum())
    tile, centre = sample.tile.with_total_weight(total), state.next_model
    pieces, natural = list(pieces_of(tile)), coordinates.natural(centre)
    log_densities = sample.map(
        lambda piece: centre.posterior(piece, by_row=True).log_densities, pieces
    )
    base = coordinates.flatten(reduce(add, sample.map(model, pieces)).statistics)
    target = coordinates.flatten(state.expectation.statistics)
    residual = offset = target - base
    natural_steps, tilts, effects, coefficients, first = [], [], [], np.zeros(0), 0.0
    step_size = max(_DIFFERENCE_STEP, 1000 * model.error)
    affordable = 2 * sample.data_summary.rows // len(tile)  # for the price of about three passes

    def model_at(step: Floats) -> Model:
        return model.update(coordinates.unflatten(target + step))

    for _ in range(min(_MOST_DIRECTIONS, affordable, _MOST_VALUES // coordinates.size)):
        gradient = natural - coordinates.natural(model_at(-residual))
        direction = memory.direction(gradient, residual, lambda rest: rest)
        error = float(gradient @ direction)
        if not error > max(_ENOUGH * (first := first or error), 1e-20 * total):
            break
        direction = direction * (1e-2 * step_size * math.sqrt(total / error))
        if (
            not (length := float((coordinates.natural(model_at(direction)) - natural) @ direction))
            > 0
        ):
            break
        other = model_at(direction * (step_size * math.sqrt(total / length)))
        found = sample.map(
            partial(_tilted_e_step, model, other), list(zip(pieces, log_densities, strict=True))
        )
        natural_steps.append(coordinates.natural(other) - natural)
        tilts.append(np.concatenate([tilt for tilt, _ in found], dtype=np.float32))
        effects.append(
            coordinates.flatten(reduce(add, [each for _, each in found]).statistics) - base
        )
        coefficients = np.linalg.lstsq(
            np.inner(natural_steps, effects), np.inner(natural_steps, offset), 1e-9
        )[0]
        residual = offset - coefficients @ effects
    factors = (
        sum(coefficient * tilt for coefficient, tilt in zip(coefficients, tilts, strict=True)) + 1
    )
    return replace(
        sample, tile=replace(tile, weights=tile.frequencies * np.clip(factors, 0.05, 20))
    )


def _tilted_e_step(
    model: Model, other: Model, piece: tuple[Tile, Floats]
) -> tuple[Floats, Expectation]:
    """The rows' scores towards ``other``, and the E-step with those added to their weights."""
    tile, log_densities = piece
    tilt = np.clip(
        np.nan_to_num(other.posterior(tile, by_row=True).log_densities - log_densities), -0.5, 0.5
    )
    return tilt, model(replace(tile, weights=tile.frequencies * (1 + tilt)))
