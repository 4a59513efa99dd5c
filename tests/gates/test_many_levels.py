"""Eliminating a covariate's levels one by one gives what the whole matrix gives."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import daskmix as dm
from daskmix.core.json_values import decode_exact, encode_exact
from daskmix.core.statistics import Assignment
from daskmix.core.tile import Tile
from daskmix.gates.logistic import LogisticTerm
from daskmix.gates.newton import BorderedQuadratic, CrossedQuadratic, Quadratic

ROWS, COVARIATES = 3000, ["shop", "age", "plan"]


@pytest.fixture
def eliminate(monkeypatch):
    def choose(wanted):
        monkeypatch.setattr("daskmix.gates.logistic._FEWEST_ELIMINATED", 1 if wanted else np.inf)

    return choose


def case(components, numeric, levels, l2):
    rng = np.random.default_rng(0)
    covariates = rng.normal(size=(numeric, ROWS)) if numeric else None
    codes = np.array([rng.integers(count, size=ROWS) for count in levels])
    tile = Tile(np.zeros((1, ROWS)), rng.uniform(0.5, 2, ROWS), covariates, codes, levels)
    shares = rng.dirichlet(np.ones(components), ROWS).T.copy() * tile.weights
    coefficients = rng.normal(0, 0.2, (2, components, 1 + numeric + sum(levels) - len(levels)))
    terms = [LogisticTerm(dm.Logistic(l2), each - each[0], levels) for each in coefficients]
    return terms, tile, Assignment(shares, shares.sum(axis=1))


def collected(term, tile, assignment):
    return term.collect(tile, assignment, term.log_density(tile).memo)


@pytest.mark.parametrize("l2", [0, 0.01, 30])
@pytest.mark.parametrize(
    ("components", "numeric", "levels"), [(2, 0, (30,)), (3, 2, (3, 25, 4)), (5, 1, (12, 12))]
)
def test_the_statistics_and_the_step_are_the_dense_ones(eliminate, components, numeric, levels, l2):
    (term, other), *rows = case(components, numeric, levels, l2)
    found = []
    for wanted in (False, True):
        eliminate(wanted)
        sums = collected(term, *rows) + collected(other, *rows) * 0.5
        assert type(sums) is (BorderedQuadratic if wanted else Quadratic)
        sums = decode_exact(encode_exact(sums))
        height = np.vdot(other.natural(sums), sums.values)
        expected = other.expected_statistics(rows[1].counts, sums).gradient
        step = other.update(sums).coefficients
        found.append([*other.gradient_and_variances(sums), height, expected, step])
    for dense, bordered in zip(*found, strict=True):
        assert_allclose(bordered, dense, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("l2", [0, 0.01])
def test_the_step_is_uphill_for_empty_levels_collinear_columns_and_extrapolation(eliminate, l2):
    eliminate(True)
    (term, other), tile, assignment = case(3, 1, (30,), l2)
    codes = np.minimum(tile.codes, 25)
    tile = replace(tile, codes=codes, covariates=np.sin(codes * 1.0))
    own, far = (collected(each, tile, assignment) for each in (term, other))
    for sums in (own, own * -1, own + far * -0.999, own * 0):
        with np.errstate(divide="raise", over="raise", invalid="raise"):
            step = sums.solve(term._prior, own.gradient)
        assert np.isfinite(step).all() and step @ own.gradient > 0


@pytest.mark.parametrize("levels", [(30, 3, 25), (20, 20, 20)])
def test_the_step_without_cross_tables_maximises_a_quadratic_above_half_the_true_one(
    eliminate, levels, monkeypatch
):
    (term, other), tile, assignment = case(3, 1, levels, 0)
    tile.codes[2] = np.minimum(tile.codes[0], levels[2] - 1)  # nested, which is the worst case
    eliminate(False)
    dense = collected(term, tile, assignment)
    monkeypatch.setattr("daskmix.gates.logistic._FEWEST_ELIMINATED", 10)
    monkeypatch.setattr("daskmix.gates.logistic._WIDEST_BORDER", 10)
    sums = collected(term, tile, assignment)
    assert type(sums) is CrossedQuadratic
    assert_allclose(sums.gradient, dense.gradient)
    step = sums.solve(term._prior, sums.gradient)
    assert_allclose(sums.times(step), sums.gradient, atol=1e-7)
    for offset in step, other._free:
        height = offset @ (sums.gradient - sums.times(offset) / 2)
        assert np.vdot(sums.natural(offset), sums.values) == pytest.approx(height)
        assert offset @ dense.times(offset) < 2 * offset @ sums.times(offset)


@pytest.mark.parametrize("nested", [False, True])
def test_two_covariates_of_many_levels_reach_the_dense_maximum(nested, monkeypatch):
    table = shops(120, 12_000)[0]
    other = table.shop.astype(int) % 110 if nested else np.arange(len(table)) // 7 % 110
    table, found = table.assign(plan=pd.Categorical(other)), []
    for widest in (10, np.inf):
        monkeypatch.setattr("daskmix.gates.logistic._WIDEST_BORDER", widest)
        found.append(dm.GaussianMixture(3).fit(table, covariates=COVARIATES))
    assert found[0].converged_
    assert_allclose(*(model.predict_weights(table) for model in found), atol=1e-3)


def shops(count, rows):
    rng = np.random.default_rng(0)
    shop, age = np.arange(rows) % count, rng.normal(size=rows)
    logits = rng.normal(0, 0.5, (count, 3))[shop] + np.outer(age, [0, 1, -1])
    labels = (logits + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    table = pd.DataFrame({"x": rng.normal(6 * labels), "age": age, "shop": pd.Categorical(shop)})
    return table.assign(plan=rng.choice(["a", "b"], rows)), special.softmax(logits, axis=1)


def test_a_fit_its_errors_and_its_drift_are_the_dense_ones(eliminate):
    table, found = shops(20, ROWS)[0], []
    for wanted in (False, True):
        eliminate(wanted)
        model = dm.GaussianMixture(3, tol=1e-9).fit(table, covariates=COVARIATES)
        drift = dm.drift(model, table[:1500]).details.query("check == 'gate'")
        errors = model.standard_errors(table).gate_coefficients
        found.append([model.gate_coefficients_, errors, drift["size"]])
    for dense, bordered in zip(*found, strict=True):
        assert_allclose(bordered, dense, atol=1e-5)


@pytest.mark.parametrize("saved_bordered", [False, True])
def test_a_stream_goes_on_from_a_file_of_either_form(eliminate, saved_bordered, tmp_path):
    table = shops(20, ROWS)[0]
    eliminate(saved_bordered)
    model = dm.GaussianMixture(3).partial_fit(table[:2000], covariates=COVARIATES)
    model.save(tmp_path / "model.json")
    expected = model.partial_fit(table[2000:]).gate_coefficients_
    eliminate(True)
    loaded = dm.load(tmp_path / "model.json").partial_fit(table[2000:])
    assert_allclose(loaded.gate_coefficients_, expected, atol=1e-6)


def test_a_gate_of_1900_levels_has_small_statistics_and_finds_its_weights():
    table, weights = shops(1900, 95_000)
    model = dm.GaussianMixture(3).fit(table, features="x", covariates=["shop", "age"])
    assert model.converged_
    assert abs(model.predict_weights(table).to_numpy() - weights).mean() < 0.06
    (term, _), *rows = case(3, 1, (1900,), 0.01)
    assert collected(term, *rows).values.size == (2 + 3 * 2) * 1901


@pytest.mark.parametrize(
    ("components", "levels", "message"),
    [(3, (1500, *[90] * 12), "2,138 coefficients beside"), (80, (2000,), "6,320,000 sums")],
)
def test_a_gate_that_is_still_too_large_is_refused(components, levels, message):
    _, tile, assignment = case(components, 0, levels, 0.01)
    with pytest.raises(dm.DataError, match=message):
        dm.Logistic().start(tile, assignment, None)
