"""Gibbs sampling of a mixture's posterior, with one pass for each draw of all the chains.

A pass draws every row's component and returns the statistics, from which the parameters are drawn.
Where components overlap, that moves slowly in a few directions. So the same pass also tries a jump
along those, which a Metropolis-Hastings test accepts or rejects by the mixture's likelihood.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from daskmix.bayes.conjugate_mixture import ConjugateMixture, LinearResponse, linear_response
from daskmix.core.arrays import Flags, Floats, Integers
from daskmix.core.conjugacy import Conjugate
from daskmix.core.errors import DataError
from daskmix.core.protocols import Assignment
from daskmix.core.queries import Run
from daskmix.core.tile import Tile
from daskmix.em.accelerated import AcceleratedEM
from daskmix.em.loop import converge
from daskmix.em.state import EMState
from daskmix.engine.devices import on_host
from daskmix.kernels.eigen import eigh
from daskmix.kernels.random import draw_assignments
from daskmix.mixture.model import Expectation, Model
from daskmix.row_sampling import RowNumbers

MOST_JUMPING_PARAMETERS = 400
_MOST_DIRECTIONS = 24
# Ratios of variances to those given the labels: for making jumps, and for joining in them.
_SLOW, _FAIRLY_SLOW = 3.0, 1.5
_TAIL_DOF = 10
_LEAST_ACCEPTANCE = 0.03
_STREAM = 2**48  # more than any row's number
_TYPICAL_ROWS = 64


@dataclass(frozen=True)
class CheckedStep:
    """A query for the model's E-step, which refuses weights that cannot be drawn as rows."""

    model: Model
    conjugate: Conjugate

    @property
    def width(self) -> int:
        return self.model.width

    def __call__(self, tile: Tile) -> Expectation:
        tile = on_host(tile)
        if (weights := tile.weights) is not None:
            if (fractional := weights != np.floor(weights)).any():
                raise DataError(
                    "sample_posterior needs sample_weight to hold whole numbers of rows, "
                    f"not {weights[fractional][0]:g}; use BayesianGaussianMixture for other weights"
                )
            if self.conjugate.draws_missing and np.isnan(tile.x[:, weights > 1]).any():
                raise DataError(
                    "sample_posterior cannot draw the missing values of a Gaussian row whose "
                    "sample_weight is above 1; repeat such rows, or leave them out"
                )
        return self.model(tile)


@dataclass(frozen=True)
class _LabelDraw:
    """A query for the log-likelihood, and for the statistics of randomly assigned rows."""

    model: Model
    conjugate: Conjugate
    seed: int

    @property
    def width(self) -> int:
        return self.model.width

    def __call__(self, tile: Tile) -> Expectation:
        model, tile = self.model, on_host(tile)

        def chances(stream: int) -> Floats:
            return RowNumbers.of(tile).chances(self.seed + stream * _STREAM)

        posterior = model.posterior(tile)
        responsibilities = posterior.assignment.responsibilities
        assignment = Assignment(
            responsibilities, draw_assignments(responsibilities, tile.weights, chances)
        )
        posterior = posterior._replace(assignment=assignment)
        if not (tile.gaps and self.conjugate.draws_missing):
            return model.collect(tile, posterior)
        uniform = np.array([chances(len(responsibilities) + j) for j in range(len(tile.x))])
        x = self.conjugate.complete(model.components, tile.x, responsibilities, uniform)
        whole = Tile(x, inputs=tile.inputs)
        return model.collect(whole, posterior._replace(memos=[None, None]))


@dataclass(frozen=True)
class _Jumps:
    """Proposals that draw the slow directions afresh, from a t that resembles the posterior."""

    centre: Floats
    directions: Floats
    """(r, P) orthonormal, in whitened coordinates."""
    to_directions: Floats
    """(r, P) the map from an offset to its place along each direction, in posterior deviations."""
    from_directions: Floats
    """(r, P) the map back to an offset."""

    @classmethod
    def along(cls, found: LinearResponse) -> "_Jumps | None":
        variances, axes = eigh(found.widening @ found.widening.T)
        if variances[-1] < _SLOW:
            return None
        slow = np.flatnonzero(variances > _FAIRLY_SLOW)[-_MOST_DIRECTIONS:]
        directions, scales = axes.T[slow], np.sqrt(variances[slow])[:, None]
        to_directions = directions / scales @ np.linalg.inv(found.root)
        return cls(found.centre, directions, to_directions, directions * scales @ found.root.T)

    def propose(self, vector: Floats, rng: np.random.Generator) -> tuple[Floats, float]:
        """A proposal, and the log of the density of going back over that of going there."""
        old = self.to_directions @ (vector - self.centre)
        # Noise in all P coordinates makes the draw independent of the eigenvectors' signs.
        new = self.directions @ rng.standard_normal(len(vector))
        new /= math.sqrt(rng.chisquare(_TAIL_DOF) / _TAIL_DOF)
        ratio = (_TAIL_DOF + new @ new) / (_TAIL_DOF + old @ old)
        return vector + (new - old) @ self.from_directions, (_TAIL_DOF + len(new)) / 2 * math.log(
            ratio
        )


class _Relabeller:
    """Undoes label switching: a draw is numbered to agree most with the fit on typical rows."""

    def __init__(self, fit: Model, rng: np.random.Generator) -> None:
        rows = [fit.components.draw(k, _TYPICAL_ROWS, rng) for k in range(fit.n_components)]
        self._rows = Tile(np.ascontiguousarray(np.concatenate(rows).T, np.float64))
        self._responsibilities = fit.posterior(self._rows).assignment.responsibilities

    def __call__(self, model: Model) -> Integers:
        agreement = (
            self._responsibilities @ model.posterior(self._rows).assignment.responsibilities.T
        )
        return linear_sum_assignment(agreement, maximize=True)[1]


class _State(NamedTuple):
    vector: Floats
    model: Model
    expectation: Expectation
    jumped: bool = False


class Chains(NamedTuple):
    """Every array starts with axes for the chain and the draw."""

    parameters: dict[str, Floats]
    statistics: dict[str, Floats | Flags]


@dataclass(frozen=True)
class GibbsSampler:
    mixture: ConjugateMixture
    chains: int
    draws: int
    warmup: int
    rng: np.random.Generator
    observe: Callable[[int], None]
    """It is called with the number of draws made so far, including the warm-up."""

    def run(self, fit: Model, checked: Expectation) -> Run[Chains]:
        """Sample around the maximum that the fit leads to, given its ``CheckedStep``."""
        start = EMState(fit, checked)
        if start.guaranteed_gain > 0.01:  # it was fitted to other rows
            yield from converge(solver := AcceleratedEM(start), 0.1, 100)
            start = solver.state
        jumps = None
        if self.mixture.size <= MOST_JUMPING_PARAMETERS:
            jumps = _Jumps.along(
                (yield from linear_response(self.mixture, start.expectation, self.rng))
            )
        shape, relabel = (self.chains, self.draws), _Relabeller(start.model, self.rng)
        vectors = np.empty((*shape, self.mixture.size))
        orders = np.empty((*shape, fit.n_components), np.int64)
        log_likelihoods, jumped = np.empty(shape), np.empty(shape, bool)
        expectation, accepted = [start.expectation] * self.chains, 0
        for draw in range(-self.warmup, self.draws):
            if draw == 0 and accepted < _LEAST_ACCEPTANCE * self.chains * self.warmup:
                jumps = None
            states = yield from self._step(expectation, jumps)
            expectation = [state.expectation for state in states]
            accepted += sum(state.jumped for state in states)
            for chain, state in enumerate(states if draw >= 0 else ()):
                at = chain, draw
                vectors[at], orders[at] = state.vector, relabel(state.model)
                log_likelihoods[at], jumped[at] = state.expectation.log_likelihood, state.jumped
            self.observe(self.warmup + draw + 1)
        found = self.mixture.parameters(vectors.reshape(-1, self.mixture.size))
        places = np.arange(math.prod(shape)).reshape(*shape, 1), orders
        switched = (orders != np.arange(fit.n_components)).any(axis=-1)
        return Chains(
            {name: values[places] for name, values in found.items()},
            {"total_log_likelihood": log_likelihoods, "jumped": jumped, "relabelled": switched},
        )

    def _step(self, expectation: list[Expectation], jumps: _Jumps | None) -> Run[list[_State]]:
        """Draw each chain's parameters given its labels, try a jump, and draw new labels."""
        mixture, rng, count = self.mixture, self.rng, len(expectation)
        vectors = [mixture.draw(each, rng, 1)[0] for each in expectation]
        proposals = [jumps.propose(each, rng) for each in vectors] if jumps else []
        vectors += [vector for vector, _ in proposals]
        models = [mixture.model(each) for each in vectors]
        answers = yield [
            _LabelDraw(model, mixture.components, int(rng.integers(2**62))) for model in models
        ]
        states = list(map(_State, vectors, models, answers))
        for chain, (_, back) in enumerate(proposals):
            old, new = (
                each.expectation.log_likelihood + mixture.log_prior(each.model)
                for each in states[chain::count]
            )
            if new - old + back > -rng.standard_exponential():
                states[chain] = states[count + chain]._replace(jumped=True)
        return states[:count]
