"""Credible intervals from a variational posterior."""

from collections.abc import Callable
from typing import cast

import numpy as np
from scipy import special, stats

from daskmix.core.arrays import Floats
from daskmix.core.queries import Engine, drive
from daskmix.core.tile import Tile
from daskmix.families.conjugate import NormalWishart
from daskmix.families.covariances import diagonals, matrices
from daskmix.families.gaussian import GaussianTerm
from daskmix.families.variational import VariationalTerm
from daskmix.gates.constant import ConstantTerm
from daskmix.gates.variational import WeightsTerm
from daskmix.inference.conjugacy import ConjugateMixture, Normals
from daskmix.inference.response import response
from daskmix.mixture.model import Model

MOST_PARAMETERS = 1000
_DRAWS, _VALUES_AT_ONCE = 8000, 2**24
_ROWS_EACH = 2**13


def credible_intervals(
    model: Model, level: float, engine_for: Callable[[Tile], Engine] | None
) -> dict[str, Floats]:
    """Each parameter's bounds, on a last axis. With an engine, they are widened for overlap."""
    gate, term = cast(WeightsTerm, model.gate), cast(VariationalTerm, model.components)
    rng, tails = np.random.default_rng(0), np.array([1 - level, 1, 1 + level]) / 2
    factors = {} if engine_for is None else _widening(gate, term, engine_for, rng)
    quantiles = {"weights": _weights(gate, tails, rng), **_gaussians(term.after, tails, rng)}
    found = {}
    for name, values in quantiles.items():
        ends, middle = values[..., ::2], values[..., 1:2]
        factor = factors[name][..., None] if factors else 1.0
        found[name] = middle + factor * (ends - middle)
        with np.errstate(all="ignore"):  # weights and variances must stay within their ranges
            if name == "weights":
                odds = special.logit(middle)
                widened = special.expit(odds + factor * (special.logit(ends) - odds))
                found[name] = np.where(ends < 1, widened, ends)
            elif name == "covariances":
                variances = np.eye(values.shape[1], dtype=bool)[:, :, None]
                found[name] = np.where(variances, middle * (ends / middle) ** factor, found[name])
    return found


def _weights(gate: WeightsTerm, tails: Floats, rng: np.random.Generator) -> Floats:
    if not gate.prior.process:
        found = stats.beta.ppf(tails, gate.own[:, None], gate.rest[:, None])
        return np.where(gate.rest[:, None] > 0, found, 1.0)
    order = gate.turns.argsort(kind="stable")
    sticks = rng.beta(gate.own[order], gate.rest[order], (5 * _DRAWS, len(order)))
    sticks[:, 1:] *= np.cumprod(1 - sticks[:, :-1], axis=1)
    return np.quantile(sticks, tails, axis=0).T[order.argsort()]


def _gaussians(after: NormalWishart, tails: Floats, rng: np.random.Generator) -> dict[str, Floats]:
    """Means are Student's t, and variances inverse gamma. Covariances have no closed form."""
    structure, (count, d) = after.structure, after.means.shape
    pooled = d if structure.spherical else 1
    dofs = (pooled * after.dofs - (0 if structure.diagonal else d - 1))[:, None, None]
    scatters = pooled * diagonals(after.scatters)[:, :, None]
    scales = np.sqrt(scatters / dofs / after.strengths[:, None, None])
    covariances = np.zeros((count, d, d, len(tails)))
    if not structure.diagonal:
        size = min(_DRAWS, max(_VALUES_AT_ONCE // (count * d * d), 500))
        factors = np.linalg.inv(after.draw(rng, size)[1])
        covariances[:] = np.moveaxis(np.quantile(factors @ factors.mT, tails, axis=0), 0, -1)
    covariances[:, range(d), range(d)] = scatters / stats.chi2.isf(tails, dofs)
    return {
        "means": after.means[:, :, None] + scales * stats.t.ppf(tails, dofs),
        "covariances": covariances,
    }


def _widening(
    gate: WeightsTerm,
    term: VariationalTerm,
    engine_for: Callable[[Tile], Engine],
    rng: np.random.Generator,
) -> dict[str, Floats]:
    """By how much overlap multiplies each parameter's standard deviation."""
    if term.n_components == 1:
        return {}
    normals = Normals.around(term, term.before)
    mixture, plain = ConjugateMixture(1.0, normals), normals.like
    if mixture.size > MOST_PARAMETERS:
        raise ValueError(
            f"widening the intervals is limited to {MOST_PARAMETERS:,} parameters, and the "
            f"components in use have {mixture.size:,}; pass widen=False"
        )
    engine = engine_for(_typical_rows(plain, gate.counts, rng))
    (seen,) = engine.answer([Model((ConstantTerm.proportional_to(gate.counts), plain))])
    found = drive(response(mixture, seen, rng), engine)
    # Short steps keep the parameters linear in the coordinates.
    steps = 1e-3 * found.root
    narrow, wide = (_lengths(mixture, found.centre, s) for s in (steps, steps @ found.widening))
    return {name: np.maximum(wide[name] / np.maximum(narrow[name], 1e-300), 1) for name in wide}


def _lengths(mixture: ConjugateMixture, centre: Floats, steps: Floats) -> dict[str, Floats]:
    """The root sum of squares of the changes that the columns of ``steps`` make."""
    moved = mixture.parameters(np.vstack([centre, centre + steps.T]))
    return {name: np.linalg.norm(each[1:] - each[0], axis=0) for name, each in moved.items()}


def _typical_rows(term: GaussianTerm, counts: Floats, rng: np.random.Generator) -> Tile:
    """Evenly spread rows of each component, weighted to stand for the data."""
    sobol = stats.qmc.Sobol(term.means.shape[1], seed=rng)
    noise = special.ndtri(np.maximum(sobol.random(_ROWS_EACH), 1e-10)).T
    noise = np.hstack([noise, -noise])
    noise = np.linalg.solve(np.linalg.cholesky(noise @ noise.T / noise.shape[1]), noise)
    rows = term.means[:, :, None] + np.linalg.inv(matrices(term.whiteners)) @ noise
    return Tile(np.hstack(list(rows)), np.repeat(counts / noise.shape[1], noise.shape[1]))
