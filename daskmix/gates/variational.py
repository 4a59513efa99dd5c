"""Weights with a variational posterior: a Dirichlet, or the sticks of a Dirichlet process."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from scipy.special import betaln, digamma, gammaln

from daskmix.core.arrays import Flags, Floats, Integers, State
from daskmix.core.data_summary import DataSummary
from daskmix.core.options import check_number
from daskmix.core.protocols import Assignment, Gate
from daskmix.core.statistics import Statistics
from daskmix.core.tile import Tile
from daskmix.gates.constant import Constant, ConstantTerm

_DRAWS = 40_000


@dataclass(frozen=True)
class VariationalWeights(Gate):
    """The prior on the weights of ``n_components`` components.

    A term may hold fewer. The others then have no rows, and its bound is still that of them all.
    """

    process: bool
    concentration: float
    n_components: int
    by_size: bool = False
    """Whether a start breaks the stick largest first, which gives the best bound, or by number."""

    takes_covariates = False

    def __post_init__(self) -> None:
        check_number("the concentration", self.concentration)
        if np.asarray(self.concentration).dtype.kind not in "if":
            raise ValueError(f"the concentration must fit in a float, not {self.concentration!r}")

    def without_posterior(self) -> Constant:
        return Constant()

    def start(self, tile: Tile, assignment: Assignment, data_summary: DataSummary) -> "WeightsTerm":
        counts = assignment.counts
        numbers = np.arange(len(counts), dtype=np.float64)
        return self.posterior(counts, -counts if self.by_size else numbers)

    def restore(self, state: State) -> "WeightsTerm":
        return self.posterior(state["counts"], state["turns"])

    def posterior(self, counts: Floats, turns: Floats) -> "WeightsTerm":
        """The stick is broken in ascending order of the (K,) ``turns``."""
        counts, order = np.maximum(counts, 0), turns.argsort(kind="stable")
        if not self.process:
            own = self.concentration + counts
            rest = (self.n_components - 1) * self.concentration + counts.sum() - counts
            return WeightsTerm(own / own.sum(), self, counts, turns, own, rest)
        own, rest, means = 1 + counts, np.empty_like(counts), np.empty_like(counts)
        rest[order] = self.concentration + np.append(np.cumsum(counts[order][:0:-1])[::-1], 0)
        means[order] = np.cumprod(np.append(1, (rest / (own + rest))[order][:-1]))
        means *= own / (own + rest)
        return WeightsTerm(means / means.sum(), self, counts, turns, own, rest)


@dataclass(frozen=True)
class WeightsTerm(ConstantTerm):
    """``weights`` are the posterior means."""

    prior: VariationalWeights
    counts: Floats
    turns: Floats
    own: Floats
    rest: Floats
    """With ``own``, (K,) parameters of a beta: each weight's, or its part of the stick's rest."""

    @property
    def n_parameters(self) -> int:
        return max(int((self.counts >= 0.5).sum()) - 1, 0)

    @property
    def degenerate(self) -> Flags:
        return np.zeros(len(self.counts), bool)

    @cached_property
    def _log_weights(self) -> Floats:
        """The expected logarithms of the weights."""
        whole = digamma(self.own + self.rest)
        logs = digamma(self.own) - whole
        if self.prior.process:
            order = self.turns.argsort(kind="stable")
            logs[order[1:]] += np.cumsum((digamma(self.rest) - whole)[order[:-1]])
        return logs

    @cached_property
    def _divergence(self) -> float:
        """The Kullback-Leibler divergence of the posterior from the prior."""
        concentration = self.prior.concentration
        if self.prior.process:
            evidence = (betaln(self.own, self.rest) + np.log(concentration)).sum()
        else:
            total = self.prior.n_components * concentration
            evidence = (gammaln(self.own) - gammaln(concentration)).sum()
            evidence += gammaln(total) - gammaln(total + self.counts.sum())
        return float(self.counts @ self._log_weights - evidence)

    def update(self, statistics: Statistics) -> "WeightsTerm":
        return self.prior.posterior(statistics.values, self.turns)

    def penalty(self, counts: Floats) -> float:
        return self._divergence

    def take(self, components: Integers) -> "WeightsTerm":
        return self.prior.posterior(self.counts[components], self.turns[components])

    def state(self) -> State:
        return {"weights": self.weights, "counts": self.counts, "turns": self.turns}

    def quantiles(self, tails: Floats, rng: np.random.Generator) -> Floats:
        """(K, len(tails)) quantiles of each weight's posterior."""
        if not self.prior.process:
            found = scipy.stats.beta.ppf(tails, self.own[:, None], self.rest[:, None])
            return np.where(self.rest[:, None] > 0, found, 1.0)
        order = self.turns.argsort(kind="stable")
        sticks = rng.beta(self.own[order], self.rest[order], (_DRAWS, len(order)))
        sticks[:, 1:] *= np.cumprod(1 - sticks[:, :-1], axis=1)
        return np.quantile(sticks, tails, axis=0).T[order.argsort()]
