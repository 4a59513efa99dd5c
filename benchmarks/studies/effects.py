"""How often the 95% intervals of effects hold the truth.

python -m benchmarks.studies.effects [SIMULATIONS]
"""

import sys
import warnings
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import special

import daskmix as dm
from benchmarks.timing import header, row

GATE = np.array([[0, 0, 0], [-0.3, 0.8, 0.7], [-0.5, -0.5, 0.4]])
"""By component: the intercept, the slope in z, and the effect of the plan "b"."""


def shares(z, second):
    return special.softmax(np.column_stack([np.ones(len(z)), z, second + 0 * z]) @ GATE.T, axis=1)


def simulate(rng, rows, apart, skewed):
    """Rows in three groups, and the true effects among those rows."""
    z, second = rng.normal(size=rows), rng.random(rows) < 0.4
    labels = (np.log(shares(z, second)) + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    x = apart * labels + (rng.gamma(2, 0.7, rows) if skewed else rng.normal(size=rows))
    slopes = (shares(z + 1e-6, second) - shares(z, second)) * 1e6
    truth = 100 * np.append(slopes.mean(axis=0), (shares(z, 1) - shares(z, 0)).mean(axis=0))
    return pd.DataFrame({"x": x, "z": z, "plan": np.where(second, "b", "a")}), labels, truth


def holds(model, table, truth):
    """A missing interval counts as a miss."""
    found = dm.effects(model, table, steps={"z": 1}).table
    return (found["lower"] <= truth) & (truth <= found["upper"])


def coverage(simulations, rows=2000):
    """The share of intervals that hold the truth: over all effects, the least and the most."""
    header(f"{simulations:,} fits of {rows:,} rows", "whole model", "components taken as known")
    for apart, skewed in (2, False), (3, False), (5, False), (7, True):
        rng, hits = np.random.default_rng(0), []
        for _ in range(simulations):
            table, labels, truth = simulate(rng, rows, apart, skewed)
            roles = {"features": "x", "covariates": ["z", "plan"]}
            if skewed:  # two components for each group
                model = dm.GaussianMixture(6, progress=False).fit(table, **roles)
                model = dm.combine(model, table, n_clusters=3)
            else:
                model = dm.GaussianMixture(3, progress=False)
                model.fit(table, init_labels=labels, **roles)
            whole = holds(model, table, truth)
            with patch("daskmix.uncertainty.layout.MOST_PARAMETERS", 0):
                hits.append([whole, holds(model, table, truth)])
        found = 100 * np.mean(hits, axis=0)
        name = f"{'skewed clusters' if skewed else 'Gaussians'}, {apart} sd apart"
        row(name, *(f"{s.mean():.1f} ({s.min():.1f}-{s.max():.1f})" for s in found))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    coverage(int(sys.argv[1]) if sys.argv[1:] else 200)
