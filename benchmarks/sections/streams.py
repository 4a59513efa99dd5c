"""One pass of ``partial_fit`` beside ``fit``: how close it comes, and what a row costs."""

from copy import deepcopy

import numpy as np

import daskmix as dm
from benchmarks.problems import clusters, flights, resampled
from benchmarks.timing import QUICK, header, per_iteration, row, seconds, sized, some, target

ROWS, BATCHES = sized(2_000_000), 5 if QUICK else 100


def streamed(x, z, components):
    """The model, and the seconds that each batch took."""
    model = dm.GaussianMixture(components, progress=False)
    pairs = zip(
        np.split(x, BATCHES), [None] * BATCHES if z is None else np.split(z, BATCHES), strict=True
    )
    times = [seconds(lambda x=x, z=z: model.partial_fit(x, covariates=z))[0] for x, z in pairs]
    return model, np.array(times)


def one_pass(model, x, z):
    """The seconds of one iteration of textbook EM."""

    def fit(iterations):
        copy = deepcopy(model)
        copy.set_params(warm_start=True, algorithm="em", tol=0, max_iter=iterations)
        return copy.fit(x, covariates=z)

    return per_iteration(fit, 5)


def problems():
    """Each stream's name, rows, covariates and components."""
    for d, k in some([(2, 4), (8, 8)]):
        yield f"d = {d}, K = {k}", *clusters(ROWS, d, k, 3), k
    yield "Gated, d = 3, K = 4", *clusters(ROWS, 3, 4, 2, gated=True), 4
    yield "Flight delays, K = 3", resampled(flights(), ROWS, 1), None, 3
    model = dm.GaussianMixture(4, tol=1, progress=False).fit(clusters(ROWS, 2, 4, 3)[0])
    x, labels = model.sample(ROWS)
    yield "Sorted by component, d = 2, K = 4", x[labels.argsort(kind="stable")], None, 4


def main():
    dm.GaussianMixture(2, progress=False).partial_fit(clusters(50_000, 2, 2, 3)[0])  # compiles
    times = "First batch, s", "Median batch, ms", "Later batches, in iterations"
    header(f"{ROWS:,} rows in {BATCHES} batches", "Nats a row below `fit`", *times)
    for name, x, z, k in problems():
        best = dm.GaussianMixture(k, tol=1, progress=False).fit(x, covariates=z)
        model, times = streamed(x, z, k)
        gap = best.score(x, covariates=z) - model.score(x, covariates=z)
        cost = times[1:].mean() * BATCHES / one_pass(best, x, z)
        row(name, f"{gap:z.6f}", times[0], 1e3 * np.median(times[1:]), cost)
        target("later batches, in iterations", cost, at_most=2)


if __name__ == "__main__":
    main()
