"""The time that standard errors take, and how often their intervals hold the truth.

python -m benchmarks.errors [--rows N] [--simulations N] [--only time|peers|coverage]
"""

import argparse
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy import special

import daskmix as dm
from benchmarks.problems import clusters
from benchmarks.timing import header, per_iteration, row, seconds

KINDS = ("observed", "outer_product", "sandwich")
PEERS = """
suppressMessages({library(mclust); library(flexmix)})
given <- commandArgs(TRUE)
table <- matrix(readBin(given[1], "double", 1e7), as.integer(given[2]))
x <- table[, 1:2]
labels <- table[, 3] + 1
fit <- Mclust(x, 3, "VVV", verbose = FALSE)
cat(system.time(MclustBootstrap(fit, verbose = FALSE))[[3]], "")
fit <- flexmix(y ~ x, data.frame(y = table[, 4], x = x[, 1]), cluster = labels)
cat(system.time(refit(fit))[[3]])
"""


def against_em(rows):
    header("Model", "Parameters", "EM pass, s", "Observed, in passes", "Sandwich, in passes")
    for name, d, k, apart, family, gaps in [
        ("d = K = 8, overlapping", 8, 8, 4, "gaussian", 0),
        ("d = K = 8, apart", 8, 8, 10, "gaussian", 0),
        ("The first, diagonal", 8, 8, 4, dm.Gaussian("diag"), 0),
        ("The first, 10% gaps", 8, 8, 4, "gaussian", 0.1),
        ("d = 2, K = 3", 2, 3, 4, "gaussian", 0),
    ]:
        x, _ = clusters(rows, d, k, apart)
        x[np.random.default_rng(0).random(x.shape) < gaps] = np.nan
        model = dm.Mixture(family, k, progress=False).fit(x)
        labels = model.predict(x)

        def fit(steps, family=family, k=k, x=x, labels=labels):
            options = {"algorithm": "em", "tol": 0, "max_iter": steps, "progress": False}
            dm.Mixture(family, k, **options).fit(x, init_labels=labels)

        one = per_iteration(fit, 6)
        observed = seconds(partial(model.standard_errors, x), 2)[0]
        sandwich = seconds(partial(model.standard_errors, x, kind="sandwich"))[0]
        row(name, model.n_parameters_, one, observed / one, sandwich / one)


def against_r(rows=2000):
    x, _ = clusters(rows, 2, 3, 4)
    blobs = dm.GaussianMixture(3).fit(x)
    labels = blobs.predict(x)
    y = np.random.default_rng(0).normal(labels * (3 + x[:, 0]))
    pairs = np.column_stack([y, x[:, 0]])
    lines = dm.Mixture(dm.Regression(["x1"]), 3).fit(pairs, init_labels=labels)
    with tempfile.TemporaryDirectory() as folder:
        script, data = Path(folder, "time.R"), Path(folder, "rows.bin")
        script.write_text(PEERS)
        np.vstack([x.T, labels, y]).tofile(data)
        command = ["Rscript", script, data, str(rows)]
        theirs = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    header(f"On {rows:,} rows, K = 3", "Theirs, s", "daskmix, s", "Ratio")
    jobs = [("MclustBootstrap", blobs, x), ("flexmix::refit", lines, pairs)]
    for (name, model, data), took in zip(jobs, map(float, theirs), strict=True):
        ours = seconds(partial(model.standard_errors, data), 3)[0]
        row(name, took, ours, took / ours)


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--simulations", type=int, default=500)
    parser.add_argument("--only", choices=["time", "peers", "coverage"])
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    parts = {
        "time": partial(against_em, given.rows),
        "peers": against_r,
        "coverage": partial(coverage, given.simulations),
    }
    for name, part in parts.items():
        if given.only in (None, name):
            part()


if __name__ == "__main__":
    main()
