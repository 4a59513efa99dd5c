"""The compiled kernels of the families agree with their plain versions, and keep their digits."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskmix.kernels import cpu, missing, reference
from daskmix.kernels.cpu.missing_few import condition_on_few

SEEDS, ROWS = st.integers(0, 2**32), st.integers(1, 70)


def precision_factors(rng, components, d):
    return np.tril(rng.normal(size=(components, d, d))) / d + np.eye(d)


def outcomes(found, weights):
    order = found.cells.argsort()
    return [*found[:2], found.cells[order], found.fills()[:, order], found.moments(*weights)]


@given(SEEDS, ROWS, st.integers(1, 30), st.integers(1, 10), st.floats(0, 0.9))
def test_conditioning_matches_the_plain_version(seed, rows, d, components, share):
    rng = np.random.default_rng(seed)
    absent = rng.random((d, rows)) < share
    absent[rng.integers(d, size=rows), np.arange(rows)] = False
    x = np.where(absent, np.nan, rng.normal(size=absent.shape))
    arguments = x, rng.normal(size=(components, d)), precision_factors(rng, components, d), -0.5
    weights = rng.random((2, components, rows))
    plain = outcomes(missing.condition_in_batches(*arguments), weights)
    with patch("daskmix.kernels.cpu.missing_patterns.condition_on_few", return_value=None):
        by_pattern = missing.condition(*arguments)
    for found in missing.condition(*arguments), by_pattern:
        for fast, expected in zip(outcomes(found, weights), plain, strict=True):
            np.testing.assert_allclose(fast, expected, atol=1e-10)
    summed = missing.condition(*arguments, summed=True).distances
    np.testing.assert_allclose(summed, plain[0] + plain[1], atol=1e-10)


@pytest.mark.parametrize(("d", "apart", "taken"), [(5, 3, True), (40, 3, True), (5, 1e4, False)])
def test_few_gaps_in_any_units_keep_their_digits_or_are_declined(d, apart, taken):
    rng, rows = np.random.default_rng(d), 5000
    units, centres = 10.0 ** rng.integers(-40, 40, d), 1e5 + apart * rng.normal(size=(11, d))
    x = (centres[rng.integers(11, size=rows)] + rng.normal(size=(rows, d))).T * units[:, None]
    x[1:][rng.random((d - 1, rows)) < 0.1] = np.nan
    arguments = np.ascontiguousarray(x), centres * units, precision_factors(rng, 11, d) / units, 1.0
    assert bool(condition_on_few(*arguments, False)) == taken
    weights = rng.random((2, 11, rows))
    found, plain = (f(*arguments) for f in (missing.condition, missing.condition_in_batches))
    for fast, expected in zip(outcomes(found, weights), outcomes(plain, weights), strict=True):
        np.testing.assert_allclose(fast, expected, rtol=1e-6 if fast.ndim == 4 else 1e-9)


@pytest.mark.parametrize("condition", [missing.condition, missing.condition_in_batches])
def test_a_nearly_redundant_column_is_not_squared(condition):
    """With c = a + b to a millionth, and b and c missing, a is still standard normal.

    Working with the precision matrix would leave four digits.
    """
    factor = np.array([[[1, 0, 0], [0, 1, 0], [-1e6, -1e6, 1e6]]])
    x, means = np.array([[1e9 + 0.7], [np.nan], [np.nan]]), np.array([[1e9, 0, 0]])
    found, offset = condition(x, means, factor, 1.0), x[0, 0] - 1e9
    assert found.distances.item() == pytest.approx(offset**2, rel=1e-9)
    assert found.log_volumes.item() == pytest.approx(np.log(2 * np.pi / 1e6), rel=1e-9)
    np.testing.assert_allclose(found.fills()[0, found.cells.argsort()], [0, offset], atol=1e-9)


@given(SEEDS, ROWS)
def test_the_tails_match_the_plain_version(seed, rows):
    rng = np.random.default_rng(seed)
    ratios, slopes, results = np.exp(20 * rng.normal(size=(3, rows))), rng.normal(size=3), []
    shares = rng.random(ratios.shape)
    for kernels in cpu, reference:
        stretches = ratios.copy()
        logs, scaled = kernels.stretch(stretches, slopes)
        results.append([stretches, logs, scaled, *kernels.damp(shares, stretches, logs)])
    for fast, plain in zip(*results, strict=True):
        np.testing.assert_allclose(fast, plain, rtol=1e-13)


@given(SEEDS, ROWS, st.integers(2, 12), st.integers(1, 9))
def test_factor_distances_match_the_plain_version(seed, rows, d, q):
    rng = np.random.default_rng(seed)
    arguments = [rng.random(shape) for shape in [(d, rows), (2, d), (2, d, q), (2, d), (2, q, d)]]
    fast, plain = (module.factor_distances(*arguments) for module in (cpu, reference))
    for one, other in zip(fast, plain, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-10)


@given(SEEDS, ROWS, st.integers(1, 12), st.integers(1, 5), st.floats(0, 0.9))
def test_independent_gaps_match_the_plain_version(seed, rows, d, components, share):
    rng = np.random.default_rng(seed)
    x = np.where(rng.random((d, rows)) < share, np.nan, rng.normal(size=(d, rows)))
    centres, scales = rng.normal(size=(components, d)), rng.uniform(0.5, 2, (components, d))
    weights = rng.random((components, rows))
    fast, plain = (
        [
            kernels.observed_distances(x, centres, scales, -0.5),
            kernels.observed_moments(x, weights, centres),
        ]
        for kernels in (cpu, reference)
    )
    for found, expected in zip(fast, plain, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10)
