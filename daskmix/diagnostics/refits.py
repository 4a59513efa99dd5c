"""Quick fits to rows in memory, for the bootstrap."""

import numpy as np

from daskmix.em.accelerated import AcceleratedEM
from daskmix.em.loop import converge
from daskmix.em.state import EMState, evaluate
from daskmix.em.subsample import Subsample
from daskmix.mixture.model import Model
from daskmix.search.halving import successive_halving
from daskmix.search.moves import Moves
from daskmix.search.starts import varied_starts

_TOL, _MOST_STEPS = 0.01, 200
_GROWTHS, _FRESH_STARTS = 3, 1


def refitted(model: Model, rows: Subsample) -> EMState:
    """The maximum that the model's parameters lead to on these rows."""
    model = Model(model.terms)
    model = model.smoothed(model.posterior(rows.tile).assignment.counts)
    solver = AcceleratedEM(rows.drive(evaluate(model)))
    rows.drive(converge(solver, _TOL, _MOST_STEPS))
    return solver.state


def likelihood_ratio(model: Model, rows: Subsample, rng: np.random.Generator) -> float:
    """Twice the log-likelihood that one more component gains, less any that a spike gives it."""
    moves = Moves(rows, model, rng)
    own = model.n_components - rows.family.background
    starts = varied_starts(rows, own + 1, _FRESH_STARTS, rng)
    starts += map(moves.with_component, moves.proposals()[:_GROWTHS])
    # The models nest only if both have these rows' floors and prior, and the same noise.
    smaller, *starts = (
        _with_noise_of(model, each) for each in (rows.model_from(moves.responsibilities), *starts)
    )
    best = rows.drive(successive_halving(starts, rows, _MOST_STEPS))[0].state
    return max(2 * (_earned(best) - _earned(refitted(smaller, rows))), 0.0)


def _with_noise_of(model: Model, other: Model) -> Model:
    components = model.components.with_foreground(other.components.foreground())
    return other if components is other.components else Model((other.gate, components))


def _earned(state: EMState) -> float:
    return state.expectation.log_likelihood - state.model.unearned(state.expectation.counts, 1.0)
