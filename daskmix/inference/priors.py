"""The priors of a sampled mixture: the user's, the model's own, or weak ones that have no units."""

from dataclasses import replace
from typing import Any

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.protocols import Components
from daskmix.families.conjugate import NormalWishart
from daskmix.families.covariances import matrices, whitened_squares
from daskmix.families.gaussian import GaussianTerm
from daskmix.families.independent import IndependentTerm
from daskmix.families.poisson import Poisson
from daskmix.families.prior import ConjugatePrior, check_size
from daskmix.families.variational import VariationalTerm
from daskmix.inference.conjugacy import Normals, Rates

_STRENGTH = 0.01


def under_prior(term: Components, weights: Floats, given: Any) -> Normals | Rates:
    """``given`` is None, a checked ``ConjugatePrior``, or the shape and rate of a gamma."""
    if isinstance(term, IndependentTerm):
        return Rates(*_gamma(term, given), term)
    assert isinstance(term, GaussianTerm)
    return Normals.around(term, _normal_wishart(term, weights, given))


def _gamma(term: IndependentTerm, given: Any) -> tuple[Floats, Floats]:
    """By default an exponential distribution, whose mean is the largest fitted rate."""
    rates = term.values[0]
    if given is None:
        if type(term.family) is Poisson:
            return np.ones(rates.shape[1]), 1 / np.maximum(rates.max(axis=0), 1)
        return np.ones(rates.shape[1]), 1 / rates[_sound(term)].max(axis=0)
    if any(np.shape(each) not in ((), rates.shape[1:]) for each in given):
        raise ValueError(f"the prior's shape and rate must be numbers, or {rates.shape[1]} of each")
    shape, rate = (np.zeros(rates.shape[1]) + each for each in given)
    return shape, rate


def _normal_wishart(term: GaussianTerm, weights: Floats, given: Any) -> NormalWishart:
    structure, (count, d) = term.family.structure, term.means.shape
    if given is None and isinstance(term, VariationalTerm):
        return term.before
    if given is None and term.prior is not None:
        options = term.prior.options
        scale = term.prior.scale * (count ** (-2 / d) if options.scale is None else 1)
        dof = d + 2 if options.dof is None else options.dof
        given = ConjugatePrior(options.shrinkage, term.prior.mean, dof, scale)
    weak = _weak(term, weights)
    if given is None:
        return weak
    check_size(given, d)
    strength, mean, dof, scale = given
    least = 0 if structure.diagonal else d - 1
    if strength <= 0 or (dof is not None and dof <= least):
        raise ValueError(f"sampling needs a prior with shrinkage above 0 and dof above {least}")
    pooled = d if structure.spherical else 1  # its one variance has the given dof and scale
    return NormalWishart.prior(
        structure,
        weak.means[0] if mean is None else np.zeros(d) + mean,
        strength,
        weak.dofs[0] if dof is None else dof / pooled,
        weak.scatters[0] if scale is None else np.array(scale) / pooled,
    )


def _weak(term: GaussianTerm, weights: Floats) -> NormalWishart:
    """It follows the components and not all the data, whose spread would swamp a narrow one."""
    structure, sound, d = term.family.structure, _sound(term), term.means.shape[1]
    mean, whiteners = weights @ term.means / weights.sum(), term.whiteners[sound]
    factors = matrices(whiteners)
    scale = np.linalg.inv((factors.mT @ factors).mean(axis=0))
    prior = NormalWishart.prior(structure, mean, 1, 3 if structure.diagonal else d + 2, scale)
    # The pull towards the mean then adds less to any component's scatter than one row does.
    farthest = whitened_squares(whiteners, term.means[sound] - mean).max()
    return replace(prior, strengths=np.array([1 / max(farthest, 1 / _STRENGTH)]))


def _sound(term: Components) -> Any:
    """The components that rest on no floor, if there are any."""
    return ~term.degenerate | term.degenerate.all()
