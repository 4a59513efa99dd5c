"""Credible intervals from a variational posterior."""

from collections.abc import Callable
from typing import cast

import numpy as np
from scipy import special

from daskmix.bayes.conjugate_mixture import ConjugateMixture, linear_response
from daskmix.core.arrays import Floats
from daskmix.core.derivatives import Range
from daskmix.core.queries import Engine, drive
from daskmix.core.tile import Tile
from daskmix.families.gaussian.variational import VariationalTerm
from daskmix.gates.constant import ConstantTerm
from daskmix.gates.variational import WeightsTerm
from daskmix.mixture.model import Model

MOST_PARAMETERS = 1000


def credible_intervals(
    model: Model, level: float, engine_for: Callable[[Tile], Engine] | None
) -> dict[str, Floats]:
    """Each parameter's bounds, on a last axis. With an engine, they are widened for overlap."""
    gate, term = cast(WeightsTerm, model.gate), cast(VariationalTerm, model.components)
    rng, tails = np.random.default_rng(0), np.array([1 - level, 1, 1 + level]) / 2
    factors = {} if engine_for is None else _widening(gate, term, engine_for, rng)
    quantiles = {"weights": gate.quantiles(tails, rng), **term.after.quantiles(tails, rng)}
    ranges = {"weights": np.array(Range.PROBABILITY), **term.entry_ranges()}
    found = {}
    for name, values in quantiles.items():
        ends, middle = values[..., ::2], values[..., 1:2]
        factor, own = factors[name][..., None] if factors else 1.0, ranges[name][..., None]
        with np.errstate(all="ignore"):  # weights and variances must stay within their ranges
            odds = special.logit(middle)
            bounded = special.expit(odds + factor * (special.logit(ends) - odds))
            found[name] = np.select(
                [own == Range.PROBABILITY, own == Range.POSITIVE],
                [np.where(ends < 1, bounded, ends), middle * (ends / middle) ** factor],
                middle + factor * (ends - middle),
            )
    return found


def _widening(
    gate: WeightsTerm,
    term: VariationalTerm,
    engine_for: Callable[[Tile], Engine],
    rng: np.random.Generator,
) -> dict[str, Floats]:
    """By how much overlap multiplies each parameter's standard deviation."""
    if term.n_components == 1:
        return {}
    normals = term.under(term.before)
    mixture, plain = ConjugateMixture(1.0, normals), normals.like
    if mixture.size > MOST_PARAMETERS:
        raise ValueError(
            f"widening the intervals is limited to {MOST_PARAMETERS:,} parameters, and the "
            f"components in use have {mixture.size:,}; pass widen=False"
        )
    engine = engine_for(normals.typical_rows(gate.counts, rng))
    (expectation,) = engine.answer([Model((ConstantTerm.proportional_to(gate.counts), plain))])
    found = drive(linear_response(mixture, expectation, rng), engine)
    # Short steps keep the parameters linear in the coordinates.
    steps = 1e-3 * found.root
    narrow, wide = (_lengths(mixture, found.centre, s) for s in (steps, steps @ found.widening))
    return {name: np.maximum(wide[name] / np.maximum(narrow[name], 1e-300), 1) for name in wide}


def _lengths(mixture: ConjugateMixture, centre: Floats, steps: Floats) -> dict[str, Floats]:
    """The root sum of squares of the changes that the columns of ``steps`` make."""
    moved = mixture.parameters(np.vstack([centre, centre + steps.T]))
    return {name: np.linalg.norm(each[1:] - each[0], axis=0) for name, each in moved.items()}
