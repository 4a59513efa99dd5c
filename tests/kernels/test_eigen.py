"""A fit survives a failure of LAPACK's quickest eigensolver."""

import numpy as np
import pytest

import daskmix as dm
from daskmix.kernels.eigen import eigh


def fail(matrices):
    raise np.linalg.LinAlgError("Eigenvalues did not converge")


@pytest.mark.parametrize("shape", [(5, 5), (3, 5, 5)])
def test_the_other_algorithm_decomposes_the_matrices(shape, monkeypatch):
    roots = np.random.default_rng(0).normal(size=shape)
    matrices = roots @ roots.mT
    monkeypatch.setattr(np.linalg, "eigh", fail)
    values, vectors = eigh(matrices)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(matrices), atol=1e-12)
    np.testing.assert_allclose(vectors * values[..., None, :] @ vectors.mT, matrices, atol=1e-12)


def test_a_fit_on_its_floors_ends_the_same(monkeypatch):
    rng = np.random.default_rng(0)
    x = (rng.normal(0, 0.4, (308, 3)) + np.repeat([0, 9], [300, 8])[:, None]).round()
    expected = dm.GaussianMixture(2).fit(x).log_likelihood_
    monkeypatch.setattr(np.linalg, "eigh", fail)
    assert dm.GaussianMixture(2).fit(x).log_likelihood_ == pytest.approx(expected)
