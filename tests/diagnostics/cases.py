"""For each kind of model: an estimator, rows that truly come from such a model, and arguments."""

from functools import cache

import numpy as np
import pandas as pd

import daskmix as dm


def _table(rng, rows):
    """Two groups whose weights follow ``z``, and a column of each kind."""
    z, u = rng.normal(size=(2, rows))
    group = rng.random(rows) < 1 / (1 + np.exp(-z))
    common = rng.normal(size=rows)
    table = {name: 3 * group + common * 0.7 + rng.normal(size=rows) for name in "abc"}
    table |= {
        name: np.array(list("pqr"))[
            (rng.random(rows) + 0.7 * group).astype(int) + (rng.random(rows) < 0.2)
        ]
        for name in ("s", "t", "v", "w")
    }
    return pd.DataFrame(
        table
        | {
            "heavy": 5 * group + rng.standard_t(4, rows),
            "count": rng.poisson(2 + 7 * group),
            "wait": rng.exponential(1 + 12 * group),
            "amount": rng.gamma(4 + 20 * group),
            "y": np.where(group, 2 * u, 1 - u) + 0.5 * rng.normal(size=rows),
            "gappy": np.where(rng.random(rows) < 0.3, np.nan, table["b"]),
            "rounded": np.round(table["a"] * 2) / 2,
            "u": u,
            "z": z,
            "group": group,
        }
    )


MIXED = {"a": "gaussian", "count": "poisson", "s": "categorical", "t": "categorical"}
CASES = {
    "gaussian": ("gaussian", {"features": ["a", "b"]}),
    "gaps": ("gaussian", {"features": ["a", "gappy"]}),
    "rounded": ("gaussian", {"features": ["rounded"]}),
    "gate": ("gaussian", {"features": ["a"], "covariates": ["z"]}),
    "student": (dm.StudentT(4), {"features": ["heavy"]}),
    "factor": (dm.FactorAnalyzer(1), {"features": ["a", "b", "c"]}),
    "poisson": ("poisson", {"features": ["count"]}),
    "exponential": ("exponential", {"features": ["wait"]}),
    "gamma": ("gamma", {"features": ["amount"]}),
    "categorical": ("categorical", {"features": ["s", "t", "v", "w"]}),
    "regression": (dm.Regression(["u"]), {"features": ["y"]}),
    "mixed": (MIXED | {"y": dm.Regression(["u"])}, {"covariates": ["z"]}),
}


def rows_of(seed=0, rows=400):
    return _table(np.random.default_rng(seed), rows)


@cache
def fitted(name, seed=0, rows=400):
    """A model of two components, and its table."""
    (family, arguments), table = CASES[name], rows_of(seed, rows)
    return dm.Mixture(family, 2).fit(table, **arguments), table
