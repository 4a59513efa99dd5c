"""Each compiled kernel gives what the reference gives, at sizes on both sides of every block."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from daskmix.kernels import cpu, reference
from daskmix.kernels import random as drawing
from daskmix.kernels.cholesky import floored_precision_factors
from daskmix.kernels.float32 import Float32Gaussians
from daskmix.kernels.random import key_from, row_chances

rows = st.sampled_from([1, 2, 7, 8, 9, 31, 32, 33, 127, 130, 385, 513, 1100, 2500])
features, components = st.integers(1, 21), st.integers(1, 9)
scales = st.sampled_from([1, 300, 1e5])
generators = st.integers(0, 2**32).map(np.random.default_rng)


@given(rows, features, st.sampled_from(["f8", "f4", ">f8", "i2", "?"]), st.booleans(), generators)
@settings(max_examples=80)
def test_feature_major_transposes_any_layout(n, d, dtype, fortran, rng):
    values = np.array(5 * rng.normal(size=(n, d)), dtype, order="CF"[fortran])
    x, clean = cpu.feature_major(values)
    assert clean and x.flags.c_contiguous and x.dtype == np.float64
    assert_array_equal(x, values.T)


@given(rows, features, st.sampled_from([np.nan, np.inf, -np.inf, 1e200]), generators)
def test_feature_major_notices_one_bad_value(n, d, bad, rng):
    values = rng.normal(size=(n, d))
    values[rng.integers(n), rng.integers(d)] = bad
    assert not cpu.feature_major(values)[1]


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("d", [1, 2, 3, 8, 9])
def test_feature_major_notices_a_gap_in_any_cell_of_the_last_rows(d, dtype):
    values = np.ones((533, d), dtype)
    for place in range(500 * d, values.size):
        values.flat[place] = np.nan
        assert not cpu.feature_major(values)[1]
        assert cpu.feature_major(values[: place // d])[1]  # what lies beyond the rows is not read
        values.flat[place] = 1


@pytest.mark.parametrize(("d", "k", "dtype"), [(16, 16, "f8"), (70, 150, "f8"), (70, 40, "f4")])
def test_many_far_components_match_the_reference(d, k, dtype):
    """One has every row, and is left to the dense kernel."""
    rng = np.random.default_rng(d)
    centres, labels = 50 * rng.normal(size=(k, d)), rng.integers(k, size=1100)
    x = np.array((centres[labels] + rng.normal(size=(len(labels), d))).T, dtype, order="C")
    arguments = x, centres.astype(dtype), rng.uniform(0.5, 2, (k, d)).astype(dtype), -0.5
    values, rtol = cpu.squared_distances(*arguments), 1e-11 if dtype == "f8" else 1e-3
    assert_allclose(values, reference.squared_distances(*arguments), rtol=rtol)
    expected = special.softmax(values, axis=0)
    cpu.normalize(values, np.zeros(k), None, -40.0, False)
    assert_allclose(values, expected, atol=1e-15)
    values[3] = 0.5
    arguments = x, values.astype(dtype), centres[:, :, None].astype(dtype)
    assert_allclose(
        cpu.moments(*arguments), reference.moments(*arguments), rtol=rtol, atol=100 * rtol
    )


@given(st.sampled_from([1, 100, 20_000]), st.integers(1, 300), st.integers(0, 99))
def test_drawing_gives_what_numpy_does(n, k, seed):
    one, other = (np.random.Generator(np.random.SFC64(seed)) for _ in range(2))
    assert_array_equal(drawing.normals(one, 2, n), other.standard_normal((2, n)))
    labels = one.integers(k, size=n)
    found = drawing.members_of(labels, k)
    assert [*map(len, found)] == np.bincount(labels, minlength=k).tolist()
    assert_array_equal(np.concatenate(found), labels.argsort(kind="stable"))


@given(rows, features, components, st.booleans(), generators)
@settings(max_examples=80)
def test_distances_match_the_reference(n, d, k, diagonal, rng):
    x, centres = rng.normal(size=(d, n)) + 1e9, rng.normal(size=(k, d)) + 1e9
    precision_factors = rng.normal(size=(k, d)) if diagonal else np.tril(rng.normal(size=(k, d, d)))
    arguments = x, centres, precision_factors, -0.5
    expected = reference.squared_distances(*arguments)
    assert_allclose(cpu.squared_distances(*arguments), expected, rtol=1e-11)


@given(rows, features, components, st.booleans(), st.sampled_from([0, 0.02, 0.3, 1]), generators)
@settings(max_examples=150)
def test_moments_match_the_reference_however_sparse(n, d, k, diagonal, density, rng):
    x, weights = rng.normal(size=(d, n)) + 1e9, rng.random((k, n)) * (rng.random((k, n)) < density)
    anchors = rng.normal(size=(k, d, 1) if diagonal else (k, 1, d)) + 1e9
    expected = reference.moments(x, weights, anchors)
    assert_allclose(cpu.moments(x, weights, anchors), expected, atol=1e-13 * n * 10)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("n", [5, 333, 2051])
def test_moments_gathered_in_several_sweeps_match_the_reference(n, dtype):
    """Empty, sparse and dense components in turn, with several times as many copies as rows."""
    rng, shares = np.random.default_rng(n), np.resize([0.2, 0, 0.01, 1, 0.3], (60, 1))
    weights = rng.random((60, n)) * (rng.random((60, n)) < shares)
    arrays = rng.normal(size=(33, n)), weights, rng.normal(size=(60, 1, 33))
    found = cpu.moments(*(each.astype(dtype) for each in arrays))
    assert_allclose(found, reference.moments(*arrays), atol=20 * n * np.finfo(dtype).eps)


@pytest.mark.parametrize("weighted", [False, True])
def test_rows_that_many_components_tie_for_are_shared_equally(weighted):
    best = np.random.default_rng(0).random((40, 1001)) < 0.03
    best[0] |= ~best.any(axis=0)
    values, weights = np.where(best, -3.0, -1e3), np.arange(1.0, 1002) if weighted else None
    cpu.normalize(values, np.zeros(40), weights, -40.0, False)
    assert_allclose(values, best / best.sum(axis=0) * (weights if weighted else 1), rtol=1e-15)


@given(rows, st.integers(1, 40), st.booleans(), st.booleans(), scales, generators)
@settings(max_examples=120)
def test_normalize_matches_the_reference_and_scipy(n, k, weighted, by_row, scale, rng):
    values, offsets = scale * rng.normal(size=(k, n)), rng.normal(size=k)
    weights = rng.random(n) + 0.1 if weighted else None
    ours, theirs = values.copy(), values.copy()
    densities, counts, total = cpu.normalize(ours, offsets, weights, -700.0, by_row)
    expected = reference.normalize(theirs, offsets, weights, -700.0, by_row)
    assert_allclose(ours, theirs, rtol=2e-13)
    assert_allclose(counts, expected[1], rtol=1e-13)
    assert_allclose(total, expected[2], atol=1e-13 * n * scale)
    if by_row:
        assert_allclose(
            densities, special.logsumexp(values.T + offsets, axis=1), atol=1e-15 * scale
        )
    assert_array_equal(cpu.most_likely(values, offsets), reference.most_likely(values, offsets))


@pytest.mark.parametrize("kernels", [cpu, reference])
@pytest.mark.parametrize("by_row", [False, True])
def test_an_impossible_row_has_no_responsibilities(kernels, by_row):
    values = np.array([[-np.inf, 0.0, -np.inf], [-np.inf, 0.0, 1.0]])
    _, counts, total = kernels.normalize(values, np.zeros(2), None, -40.0, by_row)
    assert_array_equal(values, [[0, 0.5, 0], [0, 0.5, 1]])
    assert counts.tolist() == [0.5, 1.5] and total == -np.inf


@given(rows, components, st.integers(1, 12), st.sampled_from([(), (1,), (3,)]), generators)
def test_table_kernels_match_the_reference(n, k, levels, lines, rng):
    codes, table = rng.integers(levels, size=(*lines, n)), rng.normal(size=(k, levels))
    weights, basis = rng.random((k, n)), rng.normal(size=(3, n))
    ours, theirs = weights.copy(), weights.copy()
    cpu.add_lookup(ours, table, codes)
    reference.add_lookup(theirs, table, codes)
    assert_array_equal(ours, theirs)
    expected = reference.group_sums(weights, basis, codes, levels)
    assert_allclose(cpu.group_sums(weights, basis, codes, levels), expected, atol=1e-11)
    counts = rng.integers(2000, size=(k, n)).astype(float)
    assert_allclose(cpu.log_factorials(counts), reference.log_factorials(counts), rtol=1e-13)


@given(st.sampled_from([1, 2, 7, 50]), st.booleans(), generators)
def test_whiteners_invert_covariances_and_lift_only_what_is_singular(d, singular, rng):
    x = rng.normal(size=(2, 3 * d + 5, d))
    if singular:
        x[0, :, -1] = x[0, :, :-1].sum(axis=1)
    original = x.mT @ x
    covariances = original.copy()
    precision_factors, raised = floored_precision_factors(covariances, np.full(d, 1e-4))
    assert np.argwhere(raised).tolist() == [[0, d - 1]] * singular
    assert_allclose(
        precision_factors @ covariances @ precision_factors.mT, [np.eye(d)] * 2, atol=1e-6
    )
    assert_allclose(covariances - original, 1e-4 * raised[:, None] * np.eye(d), atol=1e-8)


def test_row_chances_are_uniform_and_independent_of_chunking():
    whole = row_chances(0, 50_000, key=7)
    assert_array_equal(whole[1234:], row_chances(1234, 50_000 - 1234, key=7))
    assert stats.kstest(whole, "uniform").pvalue > 0.01
    assert abs(np.corrcoef(whole[1:], whole[:-1])[0, 1]) < 0.02


def test_near_seeds_share_no_row_chances():
    chances = [row_chances(0, 5000, key_from(seed)) for seed in [*range(20), 2**63 + 1]]
    assert len(np.unique(chances)) == np.size(chances)


def test_kernels_are_right_without_wide_vectors(tmp_path):
    """The vector widths follow the CPU, so compile once more for the plainest one."""
    plain = os.environ | {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    files = __file__, Path(__file__).with_name("test_diagonal_moments.py")
    chosen = "reference or feature_major or test_diagonal_moments"
    command = [sys.executable, "-m", "pytest", "-q", *files, "-k", chosen]
    result = subprocess.run(command, env=plain, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("change", ["none", "one odd entry", "one far centre"])
@pytest.mark.parametrize("k", [3, 8])
def test_distances_under_a_shared_shape_match_the_reference(k, change, diagonal):
    rng = np.random.default_rng(k)
    x, centres = 1e6 + rng.normal(size=(5, 301)), 1e6 + rng.normal(size=(k, 5))
    shape = rng.uniform(1, 2, 5) if diagonal else np.tril(rng.uniform(1, 2, (5, 5)))
    precision_factors = np.multiply.outer(rng.uniform(0.5, 2, k), shape)
    if change == "one odd entry":
        precision_factors[1, 2] *= 1 + 1e-9
    if change == "one far centre":
        centres[0] -= 1e9
    found, expected = (
        each.squared_distances(x, centres, precision_factors, -0.5) for each in (cpu, reference)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize(("d", "k", "n"), [(6, 12, 512), (7, 13, 1029), (17, 70, 700)])
@pytest.mark.parametrize("narrow", [0, 1, 12])
def test_many_diagonal_moments_match_the_reference_even_if_some_are_narrow(d, k, n, narrow):
    rng = np.random.default_rng(d)
    x, weights = 1e6 + rng.normal(size=(d, n)), rng.random((k, n))
    anchors = 1e6 + rng.normal(size=(k, d, 1))
    x[0, : n // 4] = 1e6 + 2 + 1e-6 * rng.normal(size=n // 4)
    weights[:narrow, n // 4 :], anchors[:narrow, 0] = 0, 1e6 + 2
    found, expected = (each.moments(x, weights, anchors) for each in (cpu, reference))
    assert_allclose(found[..., 1, 1], expected[..., 1, 1], rtol=1e-12)
    assert_allclose(found, expected, rtol=1e-12, atol=1e-11)


@pytest.mark.parametrize(("d", "k", "n"), [(1, 2, 70), (5, 3, 1), (9, 13, 777), (33, 4, 1030)])
@pytest.mark.parametrize("kind", ["full", "diagonal", "tied"])
@pytest.mark.parametrize("density", [1, 0.02])
def test_float32_kernels_match_the_reference_in_any_units(d, k, n, kind, density):
    rng = np.random.default_rng(d)
    units = 10.0 ** rng.integers(-40, 40, d)
    x, means = (units * (1e7 + rng.normal(size=(rows, d))) for rows in (n, k))
    precision_factors = (np.eye(d) + np.tril(rng.normal(size=(k, d, d))) / (8 + d)) / units
    if kind != "full":
        precision_factors = (
            precision_factors[[0] * k]
            if kind == "tied"
            else np.einsum("kii->ki", precision_factors)
        )
    x, single = x.T.copy(), Float32Gaussians.of(means, precision_factors)
    expected = reference.squared_distances(x, means, precision_factors, -0.5)
    assert_allclose(single.distances(single.rows(x)), expected, rtol=3e-6, atol=3e-6)
    weights = 1e25 * rng.random((k, n)) * (rng.random((k, n)) < density)
    found = single.moments(single.rows(x), weights, weights.sum(axis=1))
    expected = reference.moments(x, weights, found.anchor)
    sizes = np.sqrt(np.einsum("kgii->kgi", expected))
    assert (abs(found.values - expected) <= 1e-4 * sizes[..., None] * sizes[..., None, :]).all()


def test_float32_declines_what_it_cannot_hold():
    means, precision_factors = np.array([[0.0, 0], [1e4, 0]]), np.ones((2, 2))
    assert Float32Gaussians.of(means, precision_factors) is None
    assert (
        Float32Gaussians.of(means / 1e3, precision_factors).rows(np.array([[0, 1e30], [0, 0]]))
        is None
    )
