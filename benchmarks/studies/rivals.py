"""Families, sweeps and standard errors beside R's mclust and flexmix, and beside pomegranate.

    python -m benchmarks.studies.rivals [--only structures,levels,lines,factors,sweeps,errors]

A part whose peer is not installed is left out. For an iteration, daskmix gets a million rows, and
a peer the first 200,000 (flexmix 30,000). Those times are in nanoseconds a row.
"""

import argparse
import importlib.util
from functools import partial

import numpy as np

import daskmix as dm
from benchmarks.internals import CODES
from benchmarks.peers import has_r, run_r
from benchmarks.problems import clusters
from benchmarks.sections.families import (
    K,
    counts,
    gaussians,
    nanoseconds,
    regressions,
    time_regressions,
)
from benchmarks.sections.selection import sweep
from benchmarks.timing import header, per_iteration, row, seconds, sized, some, target
from tests.reference import table

ROWS, PEER_ROWS, FLEXMIX_ROWS = sized(1_000_000), sized(200_000), sized(30_000)
LABELLED = "labels <- x[, ncol(x)] + 1; x <- x[, -ncol(x)]"
FLEXMIX = """
table <- data.frame(x)
for (code in given) {
  seconds <- function(steps) {
    control <- list(iter.max = steps, tolerance = 0, minprior = 0)
    system.time(if (code == "gate") {
      flexmix(X1 ~ 1, table, cluster = labels, control = control,
              concomitant = FLXPmultinom(~ X2 + X3))
    } else flexmix(X1 ~ ., table, cluster = labels, control = control))[[3]]
  }
  seconds(1)
  cat((seconds(4) - seconds(1)) / 3, "\\n")
}
"""
MCLUST_STEPS = """
z <- unmap(labels)
for (code in given) {
  seconds <- function(steps) {
    control <- emControl(itmax = c(steps, .Machine$integer.max), tol = c(0, 1.5e-8))
    system.time(me(data = x, modelName = code, z = z, control = control, warn = FALSE))[[3]]
  }
  cat((seconds(3) - seconds(1)) / 2, "\\n")
}
"""
MCLUST_SWEEP = """
took <- sapply(1:given[1], function(i) system.time(b <<- mclustBIC(x, verbose = FALSE))[[3]])
cat(min(took), format(-max(b, na.rm = TRUE), digits = 12))
"""
ERRORS = """
suppressMessages(library(flexmix))
fit <- Mclust(x[, 1:2], 3, "VVV", verbose = FALSE)
cat(system.time(MclustBootstrap(fit, verbose = FALSE))[[3]], "")
fit <- flexmix(y ~ x, data.frame(y = x[, 3], x = x[, 1]), cluster = labels)
cat(system.time(refit(fit))[[3]])
"""


def in_r(package, program, codes, x, labels, rows):
    labelled = np.column_stack([x, labels])[:rows]
    return [took / rows * 1e9 for took in run_r(package, LABELLED + program, labelled, *codes)]


def pomegranate(name, x, labels):
    import torch
    from pomegranate import distributions
    from pomegranate.gmm import GeneralMixtureModel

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


def compare(peer, ours, theirs, least):
    header("Model", "daskmix", peer, "Speed-up")
    for (name, fast), slow in zip(ours.items(), theirs, strict=True):
        row(name, fast, slow, slow / fast)
        if least:
            target("speed-up", slow / fast, at_least=least)


def structures():
    x, labels = gaussians(ROWS, np.random.default_rng(0))
    ours = {code: nanoseconds(dm.Gaussian(code), x, labels) for code in some(CODES)}
    compare("mclust", ours, in_r("mclust", MCLUST_STEPS, ours, x, labels, PEER_ROWS), 30)


def levels():
    draws, labels = counts(ROWS, np.random.default_rng(0))
    ours = {name: nanoseconds(name, x, labels) for name, x in draws.items()}
    theirs = [pomegranate(name, x[:PEER_ROWS], labels[:PEER_ROWS]) for name, x in draws.items()]
    compare("pomegranate", ours, theirs, 5)


def lines():
    x, labels = regressions(ROWS, np.random.default_rng(0))
    theirs = in_r("flexmix", FLEXMIX, ["regression", "gate"], x, labels, FLEXMIX_ROWS)
    compare("flexmix", time_regressions(x, labels), theirs, 30)


def factors():
    """Four times the features should take about four times as long, and not sixteen."""
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=max(ROWS // 100, 1000))
    x = rng.standard_normal((len(labels), 8)) @ rng.standard_normal((8, 768))
    x += rng.standard_normal(x.shape) + 0.05 * rng.standard_normal((4, 768))[labels]
    wide, narrow = (
        nanoseconds(dm.FactorAnalyzer(8), x[:, :d].copy(), labels, 4) for d in (768, 192)
    )
    header("Model", "d = 192", "d = 768")
    row("8 factors", narrow, wide)
    target("ratio", wide / narrow, at_most=6)


def sweeps():
    header("126 models on", "daskmix", "mclustBIC", "times faster", "our BIC less its BIC")
    for name, x, repeats in some(
        [
            ("iris, 150 x 4", table("iris.csv").iloc[:, :4], 5),
            ("faithful, 272 x 2", table("faithful.csv"), 3),
            ("quakes, 1,000 x 4", table("quakes.csv").iloc[:, :4], 2),
            ("5 clusters, 20,000 x 4", clusters(20_000, 4, 5, 3)[0], 1),
        ]
    ):
        ours, found = seconds(partial(sweep, x, range(1, 10), "all"), max(repeats, 2))
        theirs, bic = run_r("mclust", MCLUST_SWEEP, x, repeats)
        row(name, ours, theirs, theirs / ours, f"{found.best.bic(x) - bic:.2f}")


def errors():
    """Seconds for 2,000 rows and three components."""
    x, _ = clusters(2000, 2, 3, 4)
    blobs = dm.GaussianMixture(3).fit(x)
    labels = blobs.predict(x)
    y = np.random.default_rng(0).normal(labels * (3 + x[:, 0]))
    pairs = np.column_stack([y, x[:, 0]])
    slopes = dm.Mixture(dm.Regression(["x1"]), 3).fit(pairs, init_labels=labels)
    jobs = {"MclustBootstrap": (blobs, x), "flexmix::refit": (slopes, pairs)}
    ours = {
        name: seconds(partial(model.standard_errors, data), 3)[0]
        for name, (model, data) in jobs.items()
    }
    compare("R", ours, run_r("mclust", LABELLED + ERRORS, np.column_stack([x, y, labels])), None)


def main():
    mclust, flexmix = has_r("mclust"), has_r("flexmix")
    installed = {
        structures: mclust,
        levels: importlib.util.find_spec("pomegranate"),
        lines: flexmix,
        factors: True,
        sweeps: mclust,
        errors: mclust and flexmix,
    }
    parts = {part.__name__: part for part in installed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(parts))
    for name in parser.parse_args().only.split(","):
        if installed[parts[name]]:
            parts[name]()
        else:
            print(f"\n{name}: the peer is not installed")


if __name__ == "__main__":
    main()
