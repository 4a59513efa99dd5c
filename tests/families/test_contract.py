"""What every family must do, under each gate, with and without gaps."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

import daskmix as dm
from daskmix.families import BUILT_IN
from daskmix.families.registry import family_class
from daskmix.gates.constant import Constant
from daskmix.mixture.predictions import Imputation
from tests.families import zoo

SETTINGS = [
    pytest.param((family, gated, gaps), id=f"{name}{', gated' * gated}{', gaps' * gaps}")
    for name, family in zoo.EVERY.items()
    for gated, gaps in [(False, False), (False, True), (True, False), (True, True)]
]


@pytest.fixture(scope="module", params=SETTINGS)
def case(request):
    family, gated, gaps = request.param
    x, labels = zoo.rows_for(family, gaps=gaps)
    z = np.random.default_rng(1).normal(labels - 1.0, 2)[None] if gated else None
    tile, gate = zoo.tile_of(x, covariates=z), dm.Logistic() if gated else Constant()
    first = zoo.started(family, tile, labels, gate)
    model = first.update(first(tile).statistics)
    return SimpleNamespace(**locals())


def log_joint(case):
    state = case.model.gate.state()
    if case.gated:
        logits = state["coefficients"] @ np.vstack([np.ones_like(case.z), case.z])
    else:
        logits = np.log(state["weights"])[:, None]
    densities = zoo.log_densities(case.family, case.model.components, case.x)
    return densities + special.log_softmax(logits, axis=0)


def test_every_built_in_family_is_here():
    assert {type(family) for family in zoo.EVERY.values()} >= set(map(family_class, BUILT_IN))


def test_densities_and_fills_match_scipy(case):
    joint, posterior = log_joint(case), case.model.posterior(case.tile, by_row=True)
    shares = special.softmax(joint, axis=0)
    np.testing.assert_allclose(posterior.log_densities, special.logsumexp(joint, 0), atol=1e-10)
    np.testing.assert_allclose(posterior.assignment.responsibilities, shares, atol=1e-10)
    fills = zoo.conditional_means(case.family, case.model.components, case.x)
    (filled,) = Imputation(case.model)(case.tile)
    np.testing.assert_allclose(filled, np.einsum("kr,krd->dr", shares, fills), atol=1e-10)


@pytest.mark.parametrize("family", zoo.EVERY.values(), ids=zoo.EVERY)
def test_the_contract_holds(family):
    x, labels = zoo.rows_for(family)
    noise = family.background and (family.hypervolume or True)
    own = family.foreground()
    dm.testing.check_family(own, zoo.as_input(own, x), labels=labels, noise=noise or False)


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_contract_makes_up_rows_that_suit_the_family(name):
    dm.testing.check_family(dm.Regression(["z"]) if name == "regression" else name)


def test_an_empty_component_is_flagged(case):
    shares = case.model.posterior(case.tile)
    shares.assignment.responsibilities[1] = shares.assignment.counts[1] = 0
    empty = case.model.collect(case.tile, shares).statistics[1]
    assert case.model.components.update(empty).degenerate[1]
