"""The cost of judging a fit, and whether its p-values are uniform under the null.

python -m benchmarks.studies.judging         times, beside one scoring pass and mclustBootstrapLRT
python -m benchmarks.studies.judging null    the simulation
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import daskmix as dm
from benchmarks.peers import has_r, run_r
from benchmarks.timing import header, row, seconds
from tests.diagnostics.cases import fitted

SIMULATED = ["gaussian", "gaps", "rounded", "gate", "poisson", "categorical", "regression"]

# mclust tests 1 against 2 on its way, so that time is taken off. The rest is scaled to 199.
MCLUST = """
n <- as.integer(given[1])
time <- function(g) system.time(
  found <<- mclustBootstrapLRT(x, "VVV", nboot = n, maxG = g, verbose = FALSE))[["elapsed"]]
first <- time(1); cat((time(2) - first) * 200 / (n + 1), found$obs[2])
"""


def blobs(rows, features, components, seed=0):
    rng = np.random.default_rng(seed)
    centres = 3.0 * np.arange(components)[:, None]
    return rng.normal(size=(rows, features)) + centres[rng.integers(components, size=rows)]


def passes(rows=10_000_000):
    table = pd.DataFrame(blobs(rows, 4, 4)).add_prefix("x")
    model = dm.GaussianMixture(4, progress=False).fit(table)
    table["number"], table["level"] = table.index % 97, pd.Categorical(table.index % 12)
    header(f"{rows:,} x 4 rows in memory, K = 4", "Seconds")
    for name, call in {
        "score": model.score,
        "profile, 2 columns": partial(dm.profile, model),
        "goodness_of_fit, distances only": partial(dm.goodness_of_fit, model, n_bootstrap=0),
        "SciPy's kstest of each feature": partial(with_scipy, model),
        "goodness_of_fit": partial(dm.goodness_of_fit, model),
        "stability": partial(dm.stability, model),
    }.items():
        row(name, seconds(partial(call, table), 2 if name.startswith(("score", "pro")) else 1)[0])


def with_scipy(model, table):
    for j in range(model.n_features_in_):
        laws = list(map(stats.norm, model.means_[:, j], model.covariances_[:, j, j] ** 0.5))
        cdf = partial(lambda laws, x: model.weights_ @ [law.cdf(x) for law in laws], laws)
        stats.kstest(table[f"x{j}"], cdf, method="asymp")


def against_mclust():
    """daskmix's time depends on when its test stops, so it is the mean over some data sets."""
    columns = "daskmix (s)", "Replicates made", "Statistic", "mclust (s)", "Statistic"
    header("2 against 3, 199 replicates", *columns)
    for rows, features, sets in [(300, 2, 10), (2000, 2, 10), (20_000, 4, 2)]:
        times, tests = [], []
        for seed in reversed(range(sets)):
            model = dm.GaussianMixture(2, progress=False).fit(x := blobs(rows, features, 2, seed))
            time, found = seconds(partial(dm.goodness_of_fit, model, x, sample_size=rows))
            times.append(time)
            tests.append(found.likelihood_ratio)
        peer = ["not installed", ""]
        if has_r("mclust"):
            peer = run_r("mclust", MCLUST, x, 19 if rows > 2000 else 199)
        made = np.mean([len(test.null_statistics) for test in tests])
        row(f"{rows:,} x {features}", np.mean(times), made, tests[-1].statistic, *peer)


def null(name, sets, ratio):
    """With 19 replicates, uniform p-values have mean 0.525, and 5% of them are 0.05."""
    found = [
        dm.goodness_of_fit(
            *fitted(name, seed), n_bootstrap=19, likelihood_ratio=ratio, random_state=seed
        )
        for seed in range(sets)
    ]
    p = np.array([(each.likelihood_ratio or each).p_value for each in found])
    row(
        name,
        "K against K + 1" if ratio else "distances",
        sets,
        p.mean(),
        *(f"{(p <= a).mean():.1%}" for a in (0.05, 0.25, 0.5)),
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["null"]:
        header("Model", "Test", "Data sets", "Mean p", "p <= 0.05", "p <= 0.25", "p <= 0.5")
        for name in SIMULATED:
            null(name, 100, False)
        for name in ("gaussian", "poisson"):
            null(name, 100, True)
    else:
        against_mclust()
        passes()
