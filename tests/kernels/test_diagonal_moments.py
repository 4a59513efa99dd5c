"""Diagonal moments about a common centre are right, or are left to the centred kernel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from daskmix.kernels import cpu, reference
from daskmix.kernels.cpu.diagonal_moments import expanded_moments

PRECISIONS = [("f8", 1e-12), ("f4", 5e-5)]


def expanded(x, weights, anchors):
    """The moments, and which components have them."""
    out = np.full((*anchors.shape[:2], 2, 2), np.nan)
    count = expanded_moments(x, weights, anchors, out)
    done = ~np.isnan(out[:, 0, 0, 0])
    assert count == done.sum()
    return out, done


def assert_right(found, arguments, precision, done=slice(None)):
    expected = reference.moments(*(each.astype("f8") for each in arguments))
    sizes = np.sqrt(np.einsum("kgii->kgi", expected))
    allowed = precision * sizes[..., None] * sizes[..., None, :]
    assert (abs(found - expected) <= allowed)[done].all()


@pytest.mark.parametrize(("dtype", "precision"), PRECISIONS)
@pytest.mark.parametrize("n", [512, 513, 527, 1023, 1024, 1025, 2063])
def test_every_remainder_of_rows_features_and_components_counts(n, dtype, precision):
    rng = np.random.default_rng(n)
    for d, k in [(1, 3), (2, 4), (3, 5), (4, 6), (5, 7), (1, 33), (2, 66)]:
        arguments = [(50 + rng.random(each)).astype(dtype) for each in [(d, n), (k, n), (k, d, 1)]]
        found, done = expanded(*arguments)
        assert done.all()
        assert_right(found, arguments, precision)


@pytest.mark.parametrize(("dtype", "precision"), PRECISIONS)
@pytest.mark.parametrize(("apart", "kept"), [(1, 4), (13, 4), (30, 2), (1e4, 2)])
def test_a_component_that_would_cancel_is_left_out(apart, kept, dtype, precision):
    """Two narrow components lie on either side of the centre, and two wide ones span both."""
    rng = np.random.default_rng(0)
    sides = np.arange(64 * 257) % 2
    x = apart * (2 * sides[None] - 1) + rng.normal(size=len(sides))
    weights = np.vstack([1 - sides, sides, rng.random((2, len(sides)))])
    anchors = apart * np.array([-1, 1, 0, 0])[:, None, None]
    arguments = [each.astype(dtype) for each in (x, weights, anchors)]
    found, done = expanded(*arguments)
    assert done.sum() == kept and done[2:].all()
    assert_right(found, arguments, precision, done)
    assert_right(cpu.moments(*arguments), arguments, precision)


def test_an_outlier_that_drags_the_centre_away_costs_no_digits():
    rng = np.random.default_rng(0)
    x, weights, anchors = rng.normal(size=(2, 700)), rng.random((3, 700)), np.zeros((3, 2, 1))
    x[1, 0], weights[1:, 0] = 1e99, 0
    expected = reference.moments(x, weights, anchors)
    assert_allclose(cpu.moments(x, weights, anchors), expected, rtol=1e-11)


def test_float32_rounding_does_not_pile_up_over_a_long_tile():
    """Most weights are the same number, so a running sum would round them all one way."""
    rng = np.random.default_rng(0)
    x, means = (
        0.8 * rng.normal(size=(1, 60_000)) + 5 * rng.integers(5, size=60_000),
        5.0 * np.arange(5),
    )
    weights = 4.97 * special.softmax(-1.5 * (x - means[:, None]) ** 2, axis=0)
    arguments = [each.astype("f4") for each in (x, weights, means[:, None, None])]
    found, done = expanded(*arguments)
    assert done.all()
    assert_right(found, arguments, 1e-4)
