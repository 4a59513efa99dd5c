"""Time for one EM iteration, in nanoseconds a row, beside scikit-learn and gmmx on all cores.

Targets: 2x the fastest peer at every shape and 4x as a geometric mean; 20x scikit-learn up to
d = 16 and 5x up to d = 64.

    python -m benchmarks.sections.iteration
"""

import os
from functools import partial
from multiprocessing import TimeoutError, get_context

import numpy as np

from benchmarks.peers import Timed
from benchmarks.timing import header, per_iteration, row, seconds, sized, some, target

SHAPES = [(2, 4), (8, 8), (23, 6), (64, 16)]
CASES = [*((d, k, "full") for d, k in SHAPES), (10, 20, "diag"), (64, 128, "diag")]
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**33)}


def problem(rows, d, k, covariance_type, apart=False):
    rng = np.random.default_rng(d * k)
    means = rng.normal(size=(k, d)) * (3 if apart else 1.5 / np.sqrt(d))
    ones = np.ones((k, d)) if covariance_type == "diag" else np.tile(np.eye(d), (k, 1, 1))
    start = {"weights_init": np.full(k, 1 / k), "means_init": means, "precisions_init": ones}
    return means[rng.integers(k, size=rows)] + rng.standard_normal((rows, d)), start


def time_estimator(estimator, x, start, covariance_type, steps, rows=None):
    k = len(start["weights_init"])
    model = estimator(k, covariance_type=covariance_type, tol=0, reg_covar=1e-6, **start)
    taken = per_iteration(lambda n: model.set_params(max_iter=n).fit(x), steps)
    return taken / (rows or len(x)) * 1e9


def textbook(*arguments, **settings):
    import daskmix as dm

    return dm.GaussianMixture(*arguments, algorithm="em", progress=False, **settings)


def own_rows(d, k, covariance_type):
    work = k * (d * (3 if covariance_type == "diag" else d) + 30)
    return sized(int(np.clip(6e8 / work, 60_000, 8e6)))


def peer_sizes(d, k):
    return [max(int(values / (k * (d + 2))), 30 * k) for values in some([1e5, 6e5, 4e6])]


def time_daskmix(*case, apart=False, dtype="float64"):
    x, start = problem(own_rows(*case), *case, apart)
    return time_estimator(partial(textbook, dtype=dtype), x, start, case[2], 10)


def time_scikit_learn(d, k, covariance_type):
    times = []
    for rows in peer_sizes(d, k):
        x, start = problem(rows, d, k, covariance_type)
        model = Timed(k, covariance_type=covariance_type, tol=0, max_iter=6, **start)
        seconds(partial(model.fit, x))
        times.append(np.median(np.diff(model.ends_)) / rows * 1e9)
    return min(times)


def time_gmmx(d, k, covariance_type):
    import gmmx
    import jax

    times = []
    for rows in peer_sizes(d, k):
        x, start = problem(rows, d, k, covariance_type)
        x, (weights, means, ones) = jax.numpy.asarray(x), map(jax.numpy.asarray, start.values())
        model = gmmx.GaussianMixtureModelJax.from_squeezed(means, ones, weights, covariance_type)
        fit = gmmx.EMFitter(max_iter=10, tol=0.0).fit
        taken, steps = seconds(lambda: int(fit(x, model).n_iter), 2)  # noqa: B023
        times.append(taken / steps / rows * 1e9)
    return min(times)


class Peers:
    """Times peers in a process of their own. On few cores, JAX's thread pool can deadlock."""

    def __init__(self):
        os.environ.update(KEEP_FREED_MEMORY)  # for that process; this one has started already
        self.pool = get_context("spawn").Pool(1)

    def time(self, timer, case):
        try:
            return self.pool.apply_async(timer, case).get(timeout=40)
        except TimeoutError:
            self.pool.terminate()
            os.environ["NPROC"] = str(4 * os.cpu_count())  # more threads end the deadlock
            self.pool = get_context("spawn").Pool(1)
            return self.pool.apply_async(timer, case).get(timeout=90)


def main():
    ours = "daskmix", "Apart", "In float32"
    header("d", "K", "Type", *ours, "gmmx", "scikit-learn", "Speed-up over the faster peer")
    ratios, peers = [], Peers()
    for case in some(CASES):
        ours = [time_daskmix(*case, **how) for how in ({}, {"apart": True}, {"dtype": "float32"})]
        theirs = [peers.time(timer, case) for timer in (time_gmmx, time_scikit_learn)]
        ratios.append(min(theirs) / ours[0])
        row(*case, *ours, *theirs, ratios[-1])
        target("over the faster peer", ratios[-1], at_least=2)
        target("over scikit-learn", theirs[1] / ours[0], at_least=20 if case[0] <= 16 else 5)
    peers.pool.terminate()
    mean = np.exp(np.mean(np.log(ratios)))
    print(f"\nThe geometric mean of the speed-ups is {mean:.1f}.")
    target("geometric mean", mean, at_least=4)


if __name__ == "__main__":
    main()
