"""What every family must do, under each gate, with and without gaps."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

import daskmix as dm
from daskmix.estimators.catalogue import FAMILIES as CATALOGUE
from daskmix.families.wrapping import unwrapped
from daskmix.fitting.chart import Chart
from daskmix.fitting.points import Point
from daskmix.gates.constant import Constant
from daskmix.mixture.imputation import Imputation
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


def assert_same_expectation(found, expected):
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-12)
    for one, other in zip(found.statistics, expected.statistics, strict=True):
        np.testing.assert_allclose(one.about(other), other.values, atol=1e-9, rtol=1e-10)


def test_every_built_in_family_is_here():
    assert {type(family) for family in zoo.EVERY.values()} >= set(CATALOGUE.values())


def test_densities_and_fills_match_scipy(case):
    joint, posterior = log_joint(case), case.model.posterior(case.tile, by_row=True)
    shares = special.softmax(joint, axis=0)
    np.testing.assert_allclose(posterior.log_densities, special.logsumexp(joint, 0), atol=1e-10)
    np.testing.assert_allclose(posterior.assignment.responsibilities, shares, atol=1e-10)
    fills = zoo.conditional_means(case.family, case.model.components, case.x)
    (filled,) = Imputation(case.model)(case.tile)
    np.testing.assert_allclose(filled, np.einsum("kr,krd->dr", shares, fills), atol=1e-10)


def test_any_split_of_the_rows_gives_the_same_statistics(case):
    pieces = np.split(np.random.default_rng(2).permutation(len(case.x)), [1, 38])
    first, second, third = (case.model(case.tile.take(rows)) for rows in pieces)
    assert_same_expectation(first + (second + third), case.model(case.tile))


def test_a_weight_equals_repeated_rows(case):
    weights = 1 + np.arange(len(case.x)) % 3
    repeated = case.tile.take(np.repeat(np.arange(len(case.x)), weights))
    weighted = replace(case.tile, weights=weights * 1.0)
    assert_same_expectation(case.model(weighted), case.model(repeated))
    one = zoo.started(case.family, weighted, case.labels, case.gate)
    other = zoo.started(case.family, repeated, np.repeat(case.labels, weights), case.gate)
    assert one(weighted).log_likelihood == pytest.approx(other(weighted).log_likelihood, rel=1e-8)


def test_an_update_never_lowers_the_objective(case):
    point = Point(case.model, case.model(case.tile))
    for _ in range(8):
        earlier, point = point, Point(point.successor, point.successor(case.tile))
        assert point.gain_over(earlier) > -1e-9


def test_natural_parameters_give_the_slope_of_the_likelihood(case):
    """Fisher's identity, about the anchors of another model, along a line of statistics."""
    far = case.first(case.tile)
    chart = Chart(Point(case.first, far))
    here, there = chart.flatten(far.statistics), chart.flatten(case.model(case.tile).statistics)
    low, middle, high = (
        case.model.update(chart.unflatten(here + step * (there - here)))
        for step in (0.499, 0.5, 0.501)
    )
    expected = (chart.natural(high) - chart.natural(low)) @ chart.flatten(
        middle(case.tile).statistics
    )
    rise = high(case.tile).log_likelihood - low(case.tile).log_likelihood
    assert rise == pytest.approx(expected, rel=1e-4, abs=1e-9)


def test_an_update_maximises_the_expected_log_density(case):
    term, expectation = case.model.components, case.model(case.tile)
    counts, statistics = expectation.counts, expectation.statistics[1]
    best, rng = term.update(statistics), np.random.default_rng(3)

    def height(term):
        return (term.natural(statistics) * statistics.values).sum() - term.penalty(counts)

    for _ in range(6):
        weights = 1 + 1e-3 * rng.uniform(-1, 1, len(case.x))
        other = term.update(case.model(replace(case.tile, weights=weights)).statistics[1])
        assert height(other) <= height(best) + 1e-9


@pytest.mark.filterwarnings("error")
def test_impossible_statistics_give_a_usable_term(case):
    term, statistics = case.model.components, case.model(case.tile).statistics[1]
    first = case.tile.take([int(np.isnan(case.x[:, 0]).argmin())])
    lonely = case.model.take(np.array([0, 0, 2 * case.family.background]))(first).statistics[1]
    shares = case.model.posterior(case.tile)
    shares.assignment.responsibilities[1] = shares.assignment.counts[1] = 0
    empty = case.model.collect(case.tile, shares).statistics[1]
    wild = [statistics + empty * -factor for factor in (1.2, 0.999)]
    wild += [statistics + lonely * -60, statistics * -1, lonely, empty]
    for each in wild:
        found = term.update(each)
        assert all(np.isfinite(array).all() for array in found.state().values())
        assert np.isfinite(found.natural(each)).all()
        assert np.isfinite(found.log_density(case.tile).by_both).all()
        assert np.isfinite(found.unearned(np.full(zoo.K, 40.0), 1.0))
    assert term.update(empty).degenerate[1]


def test_taking_components_reorders_them(case):
    order = np.array([1, 0, 2] if case.family.background else [2, 0, 1])
    before, after = (model.posterior(case.tile) for model in (case.model, case.model.take(order)))
    np.testing.assert_allclose(after.assignment[0], before.assignment[0][order], atol=1e-12)


def test_a_saved_model_predicts_and_samples_the_same(case, tmp_path):
    given = {"covariates": case.z[0]} if case.gated else {}
    family, x, noise = (
        unwrapped(case.family),
        zoo.as_input(case.family, case.x),
        case.family.background,
    )
    model = dm.Mixture(family, zoo.K - noise, noise=bool(noise), max_iter=1, tol=0)
    model.fit(x, init_labels=case.labels, **given).save(tmp_path / "model.json")
    loaded = dm.load(tmp_path / "model.json")
    assert loaded.family == family
    np.testing.assert_array_equal(*(each.score_samples(x, **given) for each in (loaded, model)))
    np.testing.assert_array_equal(loaded.sample(5)[0], model.sample(5)[0])
    assert loaded.summary() == model.summary()
    assert loaded.params_.equals(model.params_)
