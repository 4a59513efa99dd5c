"""Passes over 4 million rows when the maximum lies on a ridge or a boundary.

    python -m benchmarks.search.flat [--seeds FIRST COUNT] [--only 0 1]

Target: at most 20 passes. "Left" is what a further fit at a much tighter tolerance gains, in nats.
"""

import argparse
import warnings

import numpy as np

import daskmix as dm
from benchmarks.problems import clusters
from benchmarks.timing import header, row, seconds, sized

ROWS = sized(4_000_000)


def surplus(d, true, fitted):
    return lambda seed: (clusters(ROWS, d, true, 4, seed=seed)[0], "gaussian", fitted)


def latent_classes(seed):
    """Some answers are never given in some classes."""
    rng = np.random.default_rng(seed)
    chances = np.where(rng.random((4, 24)) < 0.2, 0, rng.uniform(0.1, 0.9, (4, 24)))
    return 1.0 * (rng.random((ROWS, 24)) < chances[rng.integers(4, size=ROWS)]), "categorical", 4


def heywood_case(seed):
    """One feature has no variance of its own."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROWS, 2)) @ rng.normal(size=(2, 6))
    x[:, 1:] += rng.normal(size=(ROWS, 5))
    return x + rng.normal(0, 3, (2, 6))[rng.integers(2, size=ROWS)], dm.FactorAnalyzer(2), 2


CASES = {
    "Two clusters in 1 feature, K = 3": surplus(1, 2, 3),
    "Four clusters in 2 features, K = 6": surplus(2, 4, 6),
    "Three clusters in 8 features, K = 5": surplus(8, 3, 5),
    "Latent classes": latent_classes,
    "Factors": heywood_case,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(10_000, 3))
    parser.add_argument("--only", type=int, nargs="*", default=range(len(CASES)))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    header("Data", "Seed", "Seconds", "Passes", "Converged", "Left")
    for name in (list(CASES)[place] for place in options.only):
        for seed in range(options.seeds[0], sum(options.seeds)):
            x, family, k = CASES[name](seed)
            taken, model = seconds(lambda: dm.Mixture(family, k, progress=False).fit(x))  # noqa: B023
            cells, reached = [taken, model.n_passes_, model.converged_], model.log_likelihood_
            model.set_params(warm_start=True, tol=1e-6, max_iter=20).fit(x)
            row(name, seed, *cells, f"{model.log_likelihood_ - reached:z.4f}")


if __name__ == "__main__":
    main()
