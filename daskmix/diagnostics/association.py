"""Tests of whether a column is independent of the components, from each row's probabilities.

The column is regressed on the probabilities. These depend on the features alone, so under
independence the usual tests hold, however soft the assignment is. With hard labels they are the
analysis of variance and Pearson's chi-squared.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from daskmix.core.arrays import Floats
from daskmix.kernels.eigen import eigh

_LEAST_EXPECTED = 2.0  # rows of a level in the smallest component


class Association(NamedTuple):
    effect: float
    """From 0 to 1: the multiple correlation with the probabilities, or Cramér's V."""
    statistic: float
    df: float
    p_value: float


UNTESTED = Association(np.nan, np.nan, np.nan, np.nan)


def correct_for_overlap(products: Floats, means: Floats) -> Floats:
    """The components' own (K, m) means, from means weighted by probabilities.

    ``products`` is the (K, K) sum of the probabilities' outer products. Rows that may belong to
    several components pull weighted means together, and least squares undoes that.
    """
    counts = products.sum(axis=1)
    roots = np.sqrt(np.maximum(counts, 1e-300))[:, None]
    values, vectors = eigh(products / roots / roots.T)
    kept = vectors[:, values > 1e-9]
    return kept @ (kept.T @ (means * roots) / values[values > 1e-9, None]) / roots


def _contrasts(products: Floats) -> Floats:
    """(r, K) maps of the centred probabilities to scores with unit, uncorrelated scatter."""
    counts = products.sum(axis=1)
    scales = np.where(counts >= 1, 1 / np.sqrt(np.maximum(counts, 1)), 0)  # leave out the empty
    scatter = products - np.outer(counts, counts / counts.sum())
    values, vectors = eigh(scatter * np.outer(scales, scales))
    # The scores sum to a constant, but for the components that were just left out.
    kept = (values > 1e-9) & (np.arange(len(values))[::-1] < np.count_nonzero(scales) - 1)
    return (vectors[:, kept] / np.sqrt(values[kept])).T * scales


def f_test(products: Floats, means: Floats, variances: Floats) -> Association:
    """The F test, from each component's weighted (K,) means and variances."""
    counts, contrasts = products.sum(axis=1), _contrasts(products)
    offsets = means - means[counts.argmax()]
    offsets -= counts @ offsets / counts.sum()
    total, df = float(counts @ (variances + offsets**2)), len(contrasts)
    if not df or not total > 0 or (rest := counts.sum() - df - 1) < 1:
        return UNTESTED
    explained = min(float(((contrasts @ (counts * offsets)) ** 2).sum()) / total, 1 - 1e-16)
    statistic = explained / (1 - explained) * rest / df
    return Association(explained**0.5, statistic, df, float(special.fdtrc(df, rest, statistic)))


def chi_squared_test(products: Floats, table: Floats) -> Association:
    """The chi-squared test, from the (K, levels) sums of the probabilities."""
    counts, contrasts = products.sum(axis=1), _contrasts(products)
    if not len(contrasts):
        return UNTESTED
    table = _pool_rare_levels(
        table, _LEAST_EXPECTED * counts.sum() / max(counts[counts >= 1].min(), 20)
    )
    sizes, total = table.sum(axis=0), counts.sum()
    if len(sizes) < 2:
        return UNTESTED
    scores = contrasts @ (table - np.outer(counts, sizes / total))
    explained, df = float((scores**2 / sizes).sum()), len(contrasts) * (len(sizes) - 1)
    effect = min(explained / min(len(contrasts), len(sizes) - 1), 1) ** 0.5
    return Association(effect, total * explained, df, float(special.chdtrc(df, total * explained)))


def _pool_rare_levels(table: Floats, least: float) -> Floats:
    """Join levels, the rarest first, into groups of ``least`` rows. At least two groups remain."""
    # Rounding errors follow the probabilities, and must not decide between levels of equal size.
    sizes = table.sum(axis=0).astype(np.float32)
    order, firsts, rows = sizes.argsort(kind="stable"), [0], 0.0
    for at, size in enumerate(sizes[order[:-1]].tolist()):
        rows += size
        if rows >= least or (at == len(sizes) - 2 and len(firsts) == 1):
            firsts, rows = [*firsts, at + 1], 0.0
    return np.add.reduceat(table[:, order], firsts, axis=1)


def holm(p_values: Floats) -> Floats:
    """Holm's adjustment for several tests. NaN stands for no test."""
    order, adjusted = np.argsort(p_values), np.empty_like(p_values)
    remaining = np.count_nonzero(~np.isnan(p_values)) - np.arange(len(order))
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * remaining), 1)
    return adjusted
