"""One pass of ``partial_fit`` beside ``fit``: how close it comes, and what a row costs."""

import numpy as np

import daskmix as dm
from benchmarks.problems import clusters, flights, resampled
from benchmarks.timing import header, per_iteration, row, seconds

ROWS, BATCHES = 2_000_000, 100


def streamed(x, z, components, batches=BATCHES):
    """The model, and the seconds that each batch took."""
    model = dm.GaussianMixture(components, progress=False)
    pairs = zip(
        np.split(x, batches), [None] * batches if z is None else np.split(z, batches), strict=True
    )
    times = [seconds(lambda x=x, z=z: model.partial_fit(x, covariates=z))[0] for x, z in pairs]
    return model, np.array(times)


def one_pass(model, x, z):
    """The seconds of one iteration of textbook EM."""

    def fit(iterations):
        copy = dm.GaussianMixture(**model.get_params())
        copy.fitted_ = model.fitted_
        copy.set_params(warm_start=True, algorithm="em", tol=0, max_iter=iterations)
        return copy.fit(x, covariates=z)

    return per_iteration(fit, 5)


def problems():
    for d, k, separation in [(2, 4, 3), (4, 5, 2), (8, 8, 3), (16, 8, 3)]:
        yield f"d = {d}, K = {k}, {separation} sd apart", *clusters(ROWS, d, k, separation), k
    yield "gated, d = 3, K = 4, 2 sd apart", *clusters(ROWS, 3, 4, 2, gated=True), 4
    yield "flight delays, K = 3", resampled(flights(), ROWS, 1), None, 3


def main():
    dm.GaussianMixture(2, progress=False).partial_fit(clusters(50_000, 2, 2, 3)[0])  # compiles
    names = (
        "pass, ns a row",
        "median batch, in passes",
        "all later batches, in passes",
        "in batches ten times as large",
    )
    header("shuffled", "nats a row below fit", "first batch, s", *names)
    for name, x, z, k in problems():
        best = dm.GaussianMixture(k, tol=1, progress=False).fit(x, covariates=z)
        model, times = streamed(x, z, k)
        gap, whole = (
            best.score(x, covariates=z) - model.score(x, covariates=z),
            one_pass(best, x, z),
        )
        costs = (float(each(times[1:]) * BATCHES / whole) for each in (np.median, np.mean))
        larger = float(streamed(x, z, k, BATCHES // 10)[1][1:].mean() * BATCHES / 10 / whole)
        row(name, gap, float(times[0]), whole / ROWS * 1e9, *costs, larger)
    header("sorted by group", "nats a row below fit", "seconds")
    for d, k, separation in [(2, 4, 3), (8, 5, 6)]:
        best = dm.GaussianMixture(k, tol=1, progress=False).fit(clusters(ROWS, d, k, separation)[0])
        x, labels = best.sample(ROWS)
        model, times = streamed(x[labels.argsort(kind="stable")], None, k)
        gap = best.set_params(warm_start=True).fit(x).score(x) - model.score(x)
        row(f"d = {d}, K = {k}, {separation} sd apart", gap, float(times.sum()))


if __name__ == "__main__":
    main()
