"""Time to choose the number of components by BIC, beside a loop over scikit-learn's fits.

python -m benchmarks.sections.selection [ROWS ...]
"""

import sys
from functools import partial

from sklearn.mixture import GaussianMixture

import daskmix as dm
from benchmarks.problems import clusters
from benchmarks.timing import header, row, seconds, some

D, CLUSTERS, SIZES = 4, 5, range(1, 10)


def sweep(x, sizes, types=None):
    estimator = dm.GaussianMixture(progress=False)
    return dm.select(estimator, x, n_components=sizes, covariance_type=types)


def loop(x):
    """scikit-learn's lowest BIC, and the number of components that gave it."""
    return min((GaussianMixture(k, random_state=0).fit(x).bic(x), k) for k in SIZES)


def main():
    times = "daskmix, s", "scikit-learn, s", "Speed-up"
    header("Rows", *times, "K chosen", "K by scikit-learn", "BIC lower by")
    for rows in some(map(int, sys.argv[1:] or (300, 20_000, 100_000))):
        x, repeats = clusters(rows, D, CLUSTERS, 3)[0], 2 if rows <= 20_000 else 1
        ours, found = seconds(partial(sweep, x, SIZES), repeats)
        theirs, (bic, k) = seconds(partial(loop, x), repeats)
        lower = f"{bic - found.best.bic(x):z,.1f}"
        row(f"{rows:,}", ours, theirs, theirs / ours, found.best.n_components, k, lower)


if __name__ == "__main__":
    main()
