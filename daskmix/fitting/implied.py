"""The statistics that a model's parameters imply, for a model that kept none."""

from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import numpy as np
from scipy import special

from daskmix.core.arrays import Floats
from daskmix.core.protocols import Term
from daskmix.core.statistics import Moments, Statistics
from daskmix.families.categorical import CategoricalTerm
from daskmix.families.exponential import Exponential
from daskmix.families.factor import FactorTerm
from daskmix.families.gamma import Gamma
from daskmix.families.gaussian import GaussianTerm
from daskmix.families.independent import IndependentTerm
from daskmix.families.mixed import Joint, MixedTerm
from daskmix.families.poisson import Poisson
from daskmix.families.regression import RegressionTerm
from daskmix.families.residuals import Residuals
from daskmix.families.student import StudentStatistics, StudentTerm
from daskmix.families.wrapping import Wrapped
from daskmix.gates.constant import ConstantTerm
from daskmix.gates.logistic import LogisticTerm
from daskmix.mixture.model import Model

_ROUNDS = 12


def implied(model: Model, counts: Floats, drawn: Sequence[Statistics]) -> list[Statistics]:
    """Statistics of components with (K,) ``counts`` rows, whose M-step gives the model back.

    ``drawn`` are those of random rows of the model. They stand wherever no formula is known.
    """
    found = []
    for term, like in zip(model.terms, drawn, strict=True):
        statistics = target = _expected(term, counts, like)
        for _ in range(_ROUNDS):  # takes out the ridges and priors that an M-step adds again
            reached = _expected(term.update(statistics), counts, like)
            statistics = statistics + (target + reached * -1)
        found.append(statistics)
    return found


@singledispatch
def _expected(term: Term, counts: Floats, like: Any) -> Statistics:
    return like


@_expected.register
def _(term: Wrapped, counts: Floats, like: Any) -> Statistics:
    return _expected(term.inner, counts[: term.inner.n_components], like)


@_expected.register
def _(term: MixedTerm, counts: Floats, like: Any) -> Statistics:
    pairs = zip(term.terms, like.parts, strict=True)
    return Joint([_expected(member, counts, own) for member, own in pairs])


@_expected.register
def _(term: ConstantTerm, counts: Floats, like: Any) -> Statistics:
    return Statistics(term.weights * counts.sum())


@_expected.register
def _(term: LogisticTerm, counts: Floats, like: Any) -> Statistics:
    information = like.values[1:]
    gradient = information @ (term.coefficients[1:].ravel() - like.anchor)
    return like.holding(np.vstack([gradient, information]))


@_expected.register
def _(term: GaussianTerm, counts: Floats, like: Any) -> Statistics:
    values = np.zeros_like(like.values)
    values[..., 0, 0] = 1
    values[..., 1:, 1:] = term.covariances.reshape(values[..., 1:, 1:].shape)
    return Moments(values * counts[:, None, None, None], term.means.reshape(like.anchor.shape))


@_expected.register
def _(term: StudentTerm, counts: Floats, like: Any) -> Statistics:
    moments, half = _expected(term.core, counts, like.moments), term.df / 2
    excess = counts * (np.log(half) - special.digamma(half))
    values = np.column_stack([counts, excess, moments.values.reshape(len(counts), -1)])
    return StudentStatistics(values, moments.anchor)


@_expected.register
def _(term: FactorTerm, counts: Floats, like: Any) -> Statistics:
    values, d, roots = np.zeros_like(like.values), term.noise.shape[1], term.factor_roots
    centres = np.column_stack([np.ones(len(counts)), term.factor_means])
    values[:, :d, 1:-1] = term.loadings @ roots.mT
    values[:, :d, -1] = term.marginals()[1] ** 2
    values[:, d:, :-1] = centres[:, :, None] * centres[:, None, :]
    values[:, d + 1 :, 1:-1] += roots @ roots.mT
    return type(like)(values * counts[:, None, None], term.means)


@_expected.register
def _(term: RegressionTerm, counts: Floats, like: Any) -> Statistics:
    """The predictors' moments are those of the random rows."""
    values = like.values * (counts / np.maximum(like.values[:, 0, 0], 1e-300))[:, None, None]
    values[:, -1] = values[:, :, -1] = 0
    values[:, -1, -1] = counts * term.variances
    return Residuals(values, np.array([term.slopes, like.anchor[1]]))


@_expected.register
def _(term: CategoricalTerm, counts: Floats, like: Any) -> Statistics:
    return Statistics(term.probabilities * counts[:, None])


@_expected.register
def _(term: IndependentTerm, counts: Floats, like: Any) -> Statistics:
    if type(term.family) not in (Poisson, Exponential, Gamma):
        return like
    means = term.marginals()[0]
    averages = [np.ones_like(means), means]
    if isinstance(term.family, Gamma):
        averages.append(special.digamma(term.values[0]) - np.log(term.values[1]))
    return Statistics(np.array(averages) * counts[:, None])
