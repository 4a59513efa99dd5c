"""Eigenvalues and eigenvectors of symmetric matrices."""

import numpy as np

from daskmix.core.arrays import Floats


def eigh(matrices: Floats) -> tuple[Floats, Floats]:
    """``np.linalg.eigh``, which a sound matrix cannot stop.

    LAPACK's divide and conquer can fail where many eigenvalues are almost equal, as they are for a
    component that rests on a floor. The slower QR algorithm then takes over.
    """
    try:
        return np.linalg.eigh(matrices)
    except np.linalg.LinAlgError:
        from scipy import linalg

        values, vectors = np.empty(matrices.shape[:-1]), np.empty(matrices.shape)
        for at in np.ndindex(matrices.shape[:-2]):
            values[at], vectors[at] = linalg.eigh(matrices[at], driver="ev", check_finite=False)
        return values, vectors
