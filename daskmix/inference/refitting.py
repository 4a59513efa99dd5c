"""Quick fits to rows in memory, for the bootstrap."""

import numpy as np

from daskmix.fitting.accelerated import Accelerated
from daskmix.fitting.loop import converge
from daskmix.fitting.moves import Moves
from daskmix.fitting.points import Point, evaluate
from daskmix.fitting.starts import varied_starts
from daskmix.fitting.subset import Subset
from daskmix.fitting.tournament import tournament
from daskmix.mixture.model import Model

_TOL, _MOST_STEPS = 0.01, 200
_GROWTHS, _FRESH_STARTS = 3, 1


def refitted(model: Model, rows: Subset) -> Point:
    """The maximum that the model's parameters lead to on these rows."""
    model = Model(model.terms)
    model = model.lifted(model.posterior(rows.tile).assignment.counts)
    solver = Accelerated(rows.drive(evaluate(model)))
    rows.drive(converge(solver, _TOL, _MOST_STEPS))
    return solver.point


def likelihood_ratio(model: Model, rows: Subset, rng: np.random.Generator) -> float:
    """Twice the log-likelihood that one more component gains, less any that a spike gives it."""
    moves = Moves(rows, model, rng)
    own = model.n_components - rows.family.background
    starts = varied_starts(rows, own + 1, _FRESH_STARTS, rng)
    starts += map(moves.grown, moves.growths()[:_GROWTHS])
    # The models nest only if both have these rows' floors and prior, and the same noise.
    smaller, *starts = (
        _with_noise_of(model, each) for each in (rows.model_from(moves.responsibilities), *starts)
    )
    best = rows.drive(tournament(starts, rows, _MOST_STEPS))[0].point
    return max(2 * (_earned(best) - _earned(refitted(smaller, rows))), 0.0)


def _with_noise_of(model: Model, other: Model) -> Model:
    components = model.components.with_foreground(other.components.foreground())
    return other if components is other.components else Model((other.gate, components))


def _earned(point: Point) -> float:
    return point.expectation.log_likelihood - point.model.unearned(point.expectation.counts, 1.0)
