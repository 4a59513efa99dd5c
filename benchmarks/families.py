"""Time one EM iteration of each family against its target.

    python -m benchmarks.families [--rows 1000000] [--only structures,student,...]

The structures are compared with R's mclust, the families of counts, amounts and levels with
pomegranate, and the gate and regressions with R's flexmix. A peer that is not installed is left
out. Peers get the first --peer-rows rows. Times are nanoseconds of wall time a row.
"""

import argparse
import importlib.util
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np

import daskmix as dm
from benchmarks.timing import per_iteration
from daskmix.families.factor import FactorAnalyzer
from daskmix.families.gaussian.structures import CODES
from daskmix.families.student import StudentT

D = K = 8

PEER_ROWS = {"mclust": 200_000, "pomegranate": 200_000, "flexmix": 30_000}

READ = """
given <- commandArgs(TRUE)
rows <- as.integer(given[2]); d <- as.integer(given[3])
values <- matrix(readBin(given[1], "double", rows * (d + 1)), rows)
x <- values[, 1:d]; labels <- values[, d + 1] + 1
"""
FLEXMIX = """
table <- data.frame(x)
for (code in given[-(1:3)]) {
  seconds <- function(steps) {
    control <- list(iter.max = steps, tolerance = 0, minprior = 0)
    system.time(if (code == "gate") {
      flexmix(X1 ~ 1, table, cluster = labels, control = control,
              concomitant = FLXPmultinom(~ X2 + X3))
    } else flexmix(X1 ~ ., table, cluster = labels, control = control))[[3]]
  }
  seconds(1)
  cat(code, (seconds(4) - seconds(1)) / 3, "\\n")
}
"""
MCLUST = """
z <- unmap(labels)
for (code in given[-(1:3)]) {
  seconds <- function(steps) {
    control <- emControl(itmax = c(steps, .Machine$integer.max), tol = c(0, 1.5e-8))
    system.time(me(data = x, modelName = code, z = z, control = control, warn = FALSE))[[3]]
  }
  cat(code, (seconds(3) - seconds(1)) / 2, "\\n")
}
"""


def ours(family, x, labels, steps=20, **roles):
    def fit(iterations):
        options = {"algorithm": "em", "tol": 0, "max_iter": iterations, "progress": False}
        dm.Mixture(family, labels.max() + 1, **options).fit(x, init_labels=labels, **roles)

    return per_iteration(fit, steps, 3) / len(x) * 1e9


def in_r(package, timing, codes, x, labels):
    x, labels = x[: PEER_ROWS[package]], labels[: PEER_ROWS[package]]
    probe = ["Rscript", "-e", f"library({package})"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        return {}
    with tempfile.TemporaryDirectory() as folder:
        script, data = Path(folder, "time.R"), Path(folder, "rows.bin")
        script.write_text(f"suppressMessages(library({package})){READ}{timing}")
        np.vstack([x.T, labels]).tofile(data)
        command = ["Rscript", script, data, *map(str, x.shape), *codes]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {code: float(took) / len(x) * 1e9 for code, took in map(str.split, lines.splitlines())}


def pomegranate(name, x, labels):
    if not importlib.util.find_spec("pomegranate"):
        return None
    import torch
    from pomegranate import distributions
    from pomegranate.gmm import GeneralMixtureModel

    x, labels = x[: PEER_ROWS["pomegranate"]], labels[: PEER_ROWS["pomegranate"]]
    # float32 is its own default, and its faster type.
    rows = torch.tensor(x, dtype=torch.int64 if name == "categorical" else torch.float32)
    kind = getattr(distributions, name.capitalize())

    def fit(iterations):
        starts = [kind().fit(rows[:10_000][labels[:10_000] == k]) for k in range(K)]
        model = GeneralMixtureModel(starts, priors=torch.full((K,), 1 / K))
        for _ in range(iterations):
            model.summarize(rows)
            model.from_summaries()

    return per_iteration(fit, 2, repeats=1) / len(x) * 1e9


def show(name, took, other_name, other, at_least=None, at_most=None):
    """One line: how many times faster than a peer, or how many times as long as a baseline."""
    line = f"{name:<22}{took:>10,.1f}"
    if other is not None:
        ratio = other / took if at_least else took / other
        met = ratio >= at_least if at_least else ratio <= at_most
        target = f"faster, target {at_least}" if at_least else f"as long, limit {at_most}"
        line += f"   {other_name:<14}{other:>10,.1f}{ratio:>8.1f}x {target}{'  MISSED' * (not met)}"
    print(line, flush=True)


def gaussians(rows, rng):
    labels = rng.integers(K, size=rows)
    x = rng.standard_normal((rows, D))
    for k in range(K):
        shape = np.eye(D) + 0.1 * rng.normal(size=(D, D))
        x[labels == k] = x[labels == k] @ shape + rng.normal(size=D)
    return x, labels


def structures(rows, rng):
    x, labels = gaussians(rows, rng)
    theirs = in_r("mclust", MCLUST, CODES, x, labels)
    for code in CODES:
        show(code, ours(dm.Gaussian(code), x, labels), "mclust", theirs.get(code), at_least=30)


def student(rows, rng):
    x, labels = gaussians(rows, rng)
    plain = ours(dm.Gaussian(), x, labels)
    for df in (4, "free"):
        show(f"Student t, df {df}", ours(StudentT(df), x, labels), "Gaussian", plain, at_most=2)


def gaps(rows, rng):
    x, labels = gaussians(rows, rng)
    holed = np.where(rng.random(x.shape) < 0.1, np.nan, x)
    for kind in ("full", "diag"):
        took, complete = (ours(dm.Gaussian(kind), each, labels) for each in (holed, x))
        show(f"10% gaps, {kind}", took, "complete", complete, at_most=4)


def counts(rows, rng):
    labels = rng.integers(K, size=rows)
    means = rng.uniform(1, 12, (K, D))[labels]
    draws = {
        "poisson": rng.poisson(means) * 1.0,
        "exponential": rng.exponential(means),
        "gamma": rng.gamma(4, means),
        "categorical": rng.binomial(4, 0.25 + means / 24),
    }
    for name, x in draws.items():
        show(name, ours(name, x, labels), "pomegranate", pomegranate(name, x, labels), at_least=5)


def regressions(rows, rng):
    """A response with 7 predictors; and one Gaussian feature under a gate with 2 covariates."""
    x = rng.standard_normal((rows, D))
    labels = (x[:, 1:3] @ rng.normal(size=(2, K)) + rng.gumbel(size=(rows, K))).argmax(axis=1)
    x[:, 0] += 2 * labels + (x[:, 1:] * rng.normal(0, 0.3, (K, D - 1))[labels]).sum(axis=1)
    theirs = in_r("flexmix", FLEXMIX, ["regression", "gate"], x, labels)
    took = {
        "regression": ours(dm.Regression(range(1, D)), x, labels),
        "gate": ours("gaussian", x, labels, 6, features=[0], covariates=["x1", "x2"]),
    }
    for name, time in took.items():
        show(name, time, "flexmix", theirs.get(name), at_least=30)


def factors(rows, rng):
    """Four times the features should take about four times as long, and not sixteen."""
    labels = rng.integers(4, size=max(rows // 100, 1000))
    x = rng.standard_normal((len(labels), 8)) @ rng.standard_normal((8, 768))
    x += rng.standard_normal(x.shape) + 0.05 * rng.standard_normal((4, 768))[labels]
    wide, narrow = (ours(FactorAnalyzer(8), x[:, :d].copy(), labels, 4) for d in (768, 192))
    show("8 factors, d = 768", wide, "d = 192", narrow, at_most=6)


def main():
    parts = {
        part.__name__: part for part in (structures, student, gaps, counts, regressions, factors)
    }
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", default=",".join(parts))
    parser.add_argument("--peer-rows", type=int, help=f"by default {PEER_ROWS}")
    arguments = parser.parse_args()
    PEER_ROWS.update(dict.fromkeys(PEER_ROWS, arguments.peer_rows) if arguments.peer_rows else {})
    warnings.filterwarnings("ignore", "the model has too many parameters")
    print(f"{arguments.rows:,} rows, d = {D}, K = {K}; nanoseconds a row and iteration")
    for name in arguments.only.split(","):
        parts[name](arguments.rows, np.random.default_rng(0))


if __name__ == "__main__":
    main()
