"""Passes that the default fit makes over 4 million rows, the first look included.

Targets: at most 8 when the model is right; on real data a median of at most 10 and never over 25.
A cluster of 200 rows in 20 million is found.
"Gap" is what a further fit at a tolerance of 1e-6 gains, and must be under 0.01 nat.

    python -m benchmarks.sections.passes [--image FILE] [--sea-temperatures FILE]
"""

import argparse

import numpy as np

import daskmix as dm
from benchmarks.problems import clusters, flights, pixels, resampled, temperatures
from benchmarks.timing import header, row, seconds, sized, some

ROWS = sized(4_000_000)


def measure(name, x, k, covariates=None):
    model = dm.GaussianMixture(k, progress=False)
    seconds(lambda: model.fit(x, covariates=covariates))
    passes, reached = model.n_passes_, model.log_likelihood_
    model.set_params(warm_start=True, tol=1e-6, max_iter=30)
    seconds(lambda: model.fit(x, covariates=covariates))
    row(name, x.shape[1], k, passes, f"{model.log_likelihood_ - reached:z.4f}")


def rare_cluster(d):
    x, _ = clusters(sized(20_000_000), d, 3, 5)
    x[:200] = np.random.default_rng(1).normal(size=(200, d)) * 0.7
    x[:200, -1] += x[200:100_000, -1].max() + 4
    model = dm.GaussianMixture(4, progress=False)
    seconds(lambda: model.fit(x))
    found = (model.predict(x[:200]) == model.weights_.argmin()).sum()
    row(f"200 distinct rows in {len(x):,}: {found} found", d, 4, model.n_passes_, "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image")
    parser.add_argument("--sea-temperatures")
    options = parser.parse_args()
    header("Data", "d", "K", "Passes", "Gap")
    for d, k, apart in some([(1, 2, 2.5), (2, 4, 3), (8, 8, 2.5)]):
        measure(f"Gaussians {apart} sd apart", clusters(ROWS, d, k, apart, seed=7)[0], k)
    x, z = clusters(ROWS, 2, 3, 2, seed=7, gated=True)
    measure("Gated Gaussians 2 sd apart", x, 3, z)
    real = {"Flight delays": (flights(), 1, (3, 6))}
    if options.image:
        real["Pixels"] = (pixels(options.image), 1, (5, 8))
    if options.sea_temperatures:
        real["Sea temperatures"] = (temperatures(options.sea_temperatures), 0.01, (4, 8))
    for name, (x, step, counts) in real.items():
        for k in some(counts):
            measure(name, resampled(x, ROWS, step), k)
    rare_cluster(2)


if __name__ == "__main__":
    main()
