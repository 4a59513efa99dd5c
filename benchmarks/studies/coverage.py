"""How often 95% confidence intervals hold the truth.

python -m benchmarks.studies.coverage [SIMULATIONS]
"""

import sys
import warnings

import numpy as np
from scipy import special

import daskmix as dm
from benchmarks.timing import header, row

KINDS = ("observed", "outer_product", "sandwich")


def gaussians(rng, rows):
    means, covariances = np.array([[0, 0], [3, 2]]), np.array([np.eye(2), [[2, 0.6], [0.6, 1]]])
    labels = 1 * (rng.random(rows) < 0.35)
    noise = np.linalg.cholesky(covariances)[labels] @ rng.normal(size=(rows, 2, 1))
    x = means[labels] + noise[..., 0]
    x[rng.random(rows) < 0.15, 1] = np.nan
    truth = {"weights": [0.65, 0.35], "means": means, "covariances": covariances}
    return "gaussian", x, labels, None, truth


def students(rng, rows):
    labels = 1 * (rng.random(rows) < 0.5)
    truth = {"weights": 0.5, "means": [[0], [5]], "scales": 1, "df": 4}
    return dm.StudentT("shared"), 5 * labels + rng.standard_t(4, rows), labels, None, truth


def gated_counts(rng, rows):
    z, rates = rng.normal(size=rows), np.array([[2, 5], [7, 3]])
    labels = 1 * (rng.random(rows) < special.expit(z - 0.5))
    truth = {"rates": rates, "gate_coefficients": [[np.nan] * 2, [-0.5, 1]]}
    return "poisson", rng.poisson(rates[labels]), labels, z, truth


def gammas(rng, rows):
    labels, shapes, rates = 1 * (rng.random(rows) < 0.4), np.array([3, 25]), np.array([1, 2])
    truth = {"weights": [0.6, 0.4], "shapes": shapes[:, None], "rates": rates[:, None]}
    return "gamma", rng.gamma(shapes[labels], 1 / rates[labels]), labels, None, truth


def coverage(simulations, rows=2000):
    """The share of intervals that hold the truth: over all parameters, the least and the most."""
    header(f"{simulations:,} fits of {rows:,} rows", *KINDS)
    for simulate in (gaussians, students, gated_counts, gammas):
        rng, hits = np.random.default_rng(0), []
        for _ in range(simulations):
            family, x, labels, z, truth = simulate(rng, rows)
            model = dm.Mixture(family, 2, progress=False).fit(x, init_labels=labels, covariates=z)
            found = (model.confidence_intervals(x, kind=kind, covariates=z) for kind in KINDS)
            hits.append([_holds(intervals, truth) for intervals in found])
        shares = 100 * np.mean(hits, axis=0)
        row(simulate.__name__, *(f"{s.mean():.1f} ({s.min():.1f}-{s.max():.1f})" for s in shares))


def _holds(intervals, truth):
    """A missing interval counts as a miss."""
    hits = []
    for name, values in truth.items():
        lower, upper = np.moveaxis(intervals[name].to_numpy(), -1, 0)
        values = np.broadcast_to(values, lower.shape)
        hits.append(((lower <= values) & (values <= upper))[~np.isnan(values)])
    return np.concatenate(hits)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    coverage(int(sys.argv[1]) if sys.argv[1:] else 500)
