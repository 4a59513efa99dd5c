"""The default fit beside scikit-learn's, on random problems of under 20,000 rows.

    python -m benchmarks.search.small [--seeds FIRST COUNT]

Targets: no slower than scikit-learn's default in the median, and as good as its best of ten starts
on 95% of the problems. Starts that end with a component on too few rows to span it do not count.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from sklearn.mixture import GaussianMixture

from benchmarks.search.problems import draw_problem
from benchmarks.timing import header, row, seconds

KINDS = ("full", "diag", "tied", "spherical")
BEYOND_THE_PEER = ("gate", "prior", "noise", "missing", "weights")


def best_of_ten(problem):
    x, best = problem.x, -np.inf
    span = {"full": x.shape[1], "tied": 0}.get(problem.kind, 1)
    for seed in range(10):
        peer = GaussianMixture(problem.components, covariance_type=problem.kind, random_state=seed)
        peer = seconds(partial(peer.fit, x))[1]
        square = problem.kind in ("full", "tied")
        least = np.min(np.linalg.eigvalsh(peer.covariances_) if square else peer.covariances_)
        if peer.weights_.min() * len(x) > span + 0.5 and least > 1.5 * peer.reg_covar:
            best = max(best, peer.score(x) * len(x))
    return best


def measure(problem):
    peer = GaussianMixture(problem.components, covariance_type=problem.kind, random_state=0)
    theirs, (ours, model) = seconds(partial(peer.fit, problem.x), 2)[0], seconds(problem.fit, 2)
    good = model.log_likelihood_ > best_of_ten(problem) - 0.01
    return {"k": problem.components, "ours": ours, "theirs": theirs, "good": good}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(30_000, 500))
    first, count = parser.parse_args().seeds
    problems = (draw_problem(seed, 20_000) for seed in range(first, first + count))
    results = pd.DataFrame(
        measure(each)
        for each in problems
        if each.kind in KINDS and not any(map(each.traits.get, BEYOND_THE_PEER))
    )
    header("K", "Problems", "daskmix, ms", "scikit-learn, ms", "Median speed-up", "As good")
    for low, high in [(2, 60), (2, 4), (5, 15), (16, 60)]:
        own = results[results.k.between(low, high)]
        times = 1e3 * own.ours.median(), 1e3 * own.theirs.median()
        speed_up = (own.theirs / own.ours).median()
        row(f"{low} to {high}", len(own), *times, speed_up, f"{own.good.mean():.0%}")


if __name__ == "__main__":
    main()
