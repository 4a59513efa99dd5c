"""Each CUDA kernel gives what the reference gives, whatever the sizes."""

import numpy as np
import pytest

from daskmix.kernels import kernels_for, reference
from tests.gpu.cases import assert_close

SIZES = [
    (1, 1, 1),
    (2, 3, 33),
    (8, 8, 70_001),
    (13, 2, 999),
    (32, 19, 4099),
    *[(d, 5, 777) for d in (20, 40, 44, 50, 61)],
    (70, 2, 300),
]


@pytest.fixture
def kernels(cupy):
    return kernels_for(cupy.empty(0))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize(("d", "components", "rows"), SIZES)
def test_distances_and_moments_keep_their_digits_far_from_zero(
    cupy, kernels, rng, d, components, rows, diagonal
):
    x, centres = 1e8 + rng.normal(size=(d, rows)), 1e8 + rng.normal(size=(components, d))
    precision_factors = np.tril(rng.normal(size=(components, d, d)))
    precision_factors = precision_factors[:, -1] if diagonal else precision_factors
    found = kernels.squared_distances(cupy.asarray(x), centres, precision_factors, -0.5)
    assert_close(
        found.get(), reference.squared_distances(x, centres, precision_factors, -0.5), 1e-12
    )

    weights = rng.random((components, rows)) * (rng.random((components, rows)) < 0.3)
    anchors = centres[:, :, None] if diagonal else centres[:, None, :]
    found, again = (kernels.moments(cupy.asarray(x), cupy.asarray(weights), anchors) for _ in "12")
    assert_close(found, reference.moments(x, weights, anchors), 1e-11)
    np.testing.assert_array_equal(found, again)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("components", "rows"), [(1, 1), (3, 500_001), (19, 999), (200, 70), (300, 70)]
)
def test_normalize_and_most_likely(cupy, kernels, rng, components, rows, weighted):
    values, offsets = 30 * rng.normal(size=(components, rows)), rng.normal(size=components)
    values[1:, ::7] = -np.inf
    weights = rng.uniform(0.1, 3, rows) if weighted else None
    shares = cupy.asarray(values)
    labels = kernels.most_likely(shares, offsets)
    np.testing.assert_array_equal(labels.get(), reference.most_likely(values, offsets))
    moved = cupy.asarray(weights) if weighted else None
    densities, counts, total = kernels.normalize(shares, offsets, moved, -40.0, True)
    expected = reference.normalize(values, offsets, weights, -40.0, True)
    for found, wanted in zip((densities.get(), counts, total), expected, strict=True):
        assert_close(found, wanted, 1e-11)
    np.testing.assert_allclose(shares.get(), values, rtol=1e-12)


def test_a_row_that_no_component_explains_has_no_responsibilities(cupy, kernels):
    values = cupy.asarray([[-np.inf, 0.0], [-np.inf, 0.0]])
    densities, counts, total = kernels.normalize(values, np.zeros(2), None, -40.0, True)
    assert values.get().tolist() == [[0, 0.5], [0, 0.5]]
    assert counts.tolist() == [0.5, 0.5]
    assert total == float(densities[0]) == -np.inf


@pytest.mark.parametrize(("levels", "rows"), [(1, 1), (3, 20_001), (500, 300)])
def test_tables(cupy, kernels, rng, levels, rows):
    arrays = rng.random((5, rows)), rng.normal(size=(3, rows)), rng.integers(levels, size=rows)
    weights, basis, codes = map(cupy.asarray, arrays)
    found = kernels.group_sums(weights, basis, codes, levels)
    assert_close(found, reference.group_sums(*arrays, levels), 1e-11)
    table = rng.normal(size=(5, levels))
    kernels.add_lookup(weights, table, codes)
    assert_close(weights.get(), arrays[0] + table[:, arrays[2]], 1e-14)
    several = rng.integers(levels, size=(3, rows))
    found = kernels.group_sums(weights, basis, cupy.asarray(several), levels)
    assert_close(found, reference.group_sums(weights.get(), arrays[1], several, levels), 1e-11)
    found = kernels.log_factorials(codes[None].astype(float))
    assert_close(found.get(), reference.log_factorials(arrays[2][None].astype(float)), 1e-13)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "?"])
def test_feature_major_takes_any_layout_and_notices_bad_values(cupy, kernels, rng, dtype, order):
    rows = cupy.asarray(rng.integers(0, 9, (70_001, 5)).astype(dtype), order=order)
    x, clean = kernels.feature_major(rows)
    assert clean and x.flags.c_contiguous and x.dtype == float
    np.testing.assert_array_equal(x.get(), rows.get().T)
    for bad in (np.nan, np.inf, -np.inf) if dtype[0] == "f" else ():
        rows[777, 3] = bad
        assert not kernels.feature_major(rows)[1]


@pytest.mark.parametrize("order", "CF")
def test_pieces_of_any_dtype_and_order_arrive_unchanged(cupy, rng, order):
    from daskmix.kernels.cuda.memory import Receiver

    whole = np.asarray(rng.integers(99, size=(7, 3)), np.int16, order)
    pieces = [whole, whole[::-2], rng.normal(size=(5, 3)), np.ones((1, 3), np.int16)]
    receiver, first = Receiver(17, whole), 0
    for piece in pieces:
        receiver.send(first, piece)
        first += len(piece)
    np.testing.assert_array_equal(receiver.finished().get(), np.concatenate(pieces))
