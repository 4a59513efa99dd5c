"""Tables of each kind that a family suits, in shapes drawn at random."""

import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

MOST_VALUES = 160_000_000  # 1.3 GB, which keeps 20 million rows to 8 columns


@dataclass(frozen=True)
class Table:
    """Columns x0, x1, ...: ``d`` features, and then any weights, covariates or predictors."""

    kind: str
    x: np.ndarray
    d: int
    k: int

    @cached_property
    def frame(self):
        return pd.DataFrame(self.x).add_prefix("x")

    @property
    def extras(self):
        return [f"x{j}" for j in range(self.d, self.x.shape[1])]

    def first(self, rows):
        return self if rows >= len(self.x) else Table(self.kind, self.x[:rows], self.d, self.k)


def shape(kind, rows, rng):
    """From 1 to 16 features and 2 to 8 components, with ten rows or more for each pair."""
    least = 3 if kind in ("levels", "wide") else 1
    most = min(16, MOST_VALUES // rows - 2 * (kind in ("gated", "weighted")))
    d = int(np.exp(rng.uniform(np.log(least), np.log(max(min(most, rows // 20), least) + 1))))
    return d, int(rng.integers(2, max(min(8, rows // (10 * d)), 2) + 1))


def drawn(kind, rows, seed):
    """The same table for the same kind, size and seed, whichever others are drawn."""
    rng = np.random.default_rng([seed, rows, zlib.crc32(kind.encode())])
    d, k = shape(kind, rows, rng)
    labels, extras = rng.integers(k, size=rows), []
    if kind == "gated":
        z = rng.standard_normal((rows, 2))
        score = z @ rng.normal(size=2) + rng.logistic(size=rows)
        labels = np.digitize(score, np.quantile(score[:10_000], np.arange(1, k) / k))
        extras = [z]
    elif kind == "weighted":
        extras = [rng.integers(1, 4, (rows, 1))]
    rates = 3.0 ** rng.permuted(np.tile(np.arange(k), (d, 1)), axis=1).T
    if kind == "counts":
        x = rng.poisson(rates[labels]) * 1.0
    elif kind == "waits":
        x = rng.exponential(rates[labels])
    elif kind == "amounts":
        x = rng.gamma(6, rates[labels])
    elif kind == "levels":
        x = rng.binomial(4, rng.uniform(0.05, 0.95, (k, d))[labels]) * 1.0
    elif kind == "lines":
        z = rng.standard_normal((rows, max(d - 1, 1)))
        fitted = np.einsum("ij,ij->i", z, rng.normal(size=(k, z.shape[1]))[labels])
        x, extras, d = (fitted + 4 * labels + rng.standard_normal(rows))[:, None], [z], 1
    else:
        x = rng.standard_normal((rows, d)) @ (np.eye(d) + rng.normal(0, 0.3, (d, d)) / d**0.5)
        x += (rng.uniform(3, 6) * k ** (1 / d) / d**0.5 * rng.normal(size=(k, d)))[labels]
    if kind == "gaps":
        x[rng.random(x.shape, np.float32) < 0.1] = np.nan
    return Table(kind, np.hstack([x, *extras]) if extras else x, d, k)
