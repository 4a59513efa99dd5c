"""Each row of ``select``'s table beside a plain fit of that size, and the choices by stability.

    python -m benchmarks.studies.selection [--seeds FIRST COUNT] [--stability] [--large]

Targets: the winner is never worse than the plain fit of its size, and the log-likelihood never
falls as K grows. Stability finds the true K on well-separated clusters of any shape. K from 1 to 12
on ten million rows takes at most 25 passes. Seeds below 1,000 were used for tuning.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd

import daskmix as dm
from benchmarks.problems import clusters
from benchmarks.search.problems import Problem, draw_problem, log_uniform

SHAPES = {
    "gaussian": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: (rng.gamma(2, size=size) - 2) / 2**0.5,
    "heavy-tailed": lambda rng, size: rng.standard_t(4, size) / 2**0.5,
    "uniform": lambda rng, size: rng.uniform(-(3**0.5), 3**0.5, size),
    "bent": lambda rng, size: (
        (z := rng.normal(size=size)) + 0.5 * np.eye(size[1])[1] * (z[:, :1] ** 2 - 1)
    ),
}


def shaped_problem(seed, most_rows, apart=6.0):
    """Clusters of one shape, turned at random, whose centres are at least ``apart``."""
    rng, shape = np.random.default_rng([18, seed]), list(SHAPES)[seed % len(SHAPES)]
    rows, k, d = round(log_uniform(rng, 500, most_rows)), rng.integers(2, 9), rng.integers(2, 9)
    centres = np.zeros((1, d))
    while len(centres) < k:
        step = rng.normal(size=d)
        new = rng.choice(centres) + step * rng.uniform(1, 1.5) * apart / np.linalg.norm(step)
        if np.linalg.norm(centres - new, axis=1).min() >= apart:
            centres = np.vstack([centres, new])
    shares = log_uniform(rng, 1, 8) ** rng.random(k)
    labels, x = rng.choice(k, rows, p=shares / shares.sum()), SHAPES[shape](rng, (rows, d))
    for j, centre in enumerate(centres):
        x[labels == j] = x[labels == j] @ np.linalg.qr(rng.normal(size=(d, d)))[0] + centre
    return Problem(shape, x, labels, "gaussian", int(k))


def problems(first, count, most_rows):
    """Random problems of every family, clusters that are not Gaussian, and flights."""
    flights = pd.read_parquet("examples/data/flights.parquet")
    flights = flights[["dep_delay", "arr_delay", "hour"]].dropna()
    for seed in range(first, first + count):
        if seed % 8 == 7:
            rows = round(
                log_uniform(np.random.default_rng(seed), 500, min(most_rows, len(flights)))
            )
            yield (
                seed,
                Problem("flights", flights.sample(rows, random_state=seed), None, "gaussian", 6),
            )
        elif seed % 2:
            yield seed, shaped_problem(seed, most_rows)
        else:
            drawn = (draw_problem(1000 * seed + each, most_rows) for each in range(1000))
            yield (
                seed,
                next(
                    p for p in drawn if p.components < 10 and len(p.x) >= 500 and p.traits["d"] < 20
                ),
            )


def estimator(problem, size=1):
    return dm.Mixture(problem.family, size, progress=False, random_state=0, **problem.options)


def plain_bic(seed, problem, size):
    return estimator(problem, size).fit(problem.x, **problem.roles).bic(problem.x, **problem.roles)


def beside_plain_fits(seed, problem):
    """How much higher the BIC is than that of the plain fits. Below zero is better."""
    sizes, began = range(1, problem.components + 4), time.process_time()
    found = dm.select(estimator(problem), problem.x, n_components=sizes, **problem.roles)
    seconds, table = time.process_time() - began, found.table
    scale = problem.traits.get("scale", 1)
    plain = np.array([plain_bic(seed, problem, size) for size in sizes]) / scale
    excess = table.bic / scale - plain
    return {
        "winner": excess[table.chosen].item(),
        "winner over any": table.bic.min() / scale - plain[table.bic.notna()].min(),
        "worst row": excess.max(),
        "mean row": excess.clip(lower=0).mean(),
        "largest fall": max(-table.log_likelihood[table.bic.notna()].diff().min() / scale, 0),
        "CPU s": seconds,
    }


def by_stability(problem):
    sizes, began = range(2, 11), time.process_time()
    found = dm.select(estimator(problem), problem.x, n_components=sizes, criterion="stability")
    table = found.table.set_index("n_components")
    return {
        "chosen": found.best.n_components,
        "by neighbours": table.neighbour_agreement.idxmax(),
        "stability": table.stability.max(),
        "CPU s": time.process_time() - began,
    }


def describe(seed, problem):
    rows, d = problem.x.shape
    return {"seed": seed, "kind": problem.kind, "rows": rows, "d": d, "K": problem.components}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(1000, 40))
    parser.add_argument("--most-rows", type=int, default=400_000)
    parser.add_argument("--stability", action="store_true")
    parser.add_argument("--large", action="store_true", help="count the passes on 10 million rows")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    first, count = options.seeds
    if options.large:
        for criterion, separation in (("bic", 3), ("stability", 7)):
            x = clusters(10_000_000, 4, 5, separation)[0]
            model = dm.GaussianMixture(progress=False)
            best = dm.select(model, x, n_components=range(1, 13), criterion=criterion).best
            print(f"{criterion}: K = {best.n_components} of 5, in {best.n_passes_} passes")
    elif options.stability:
        drawn = ((s, shaped_problem(s, options.most_rows, 10)) for s in range(first, first + count))
        results = pd.DataFrame(describe(*each) | by_stability(each[1]) for each in drawn)
        print(results.round(2).to_string(index=False))
        print(results[["chosen", "by neighbours"]].eq(results.K, axis=0).mean().to_string())
    else:
        drawn = problems(first, count, options.most_rows)
        results = pd.DataFrame(describe(*each) | beside_plain_fits(*each) for each in drawn)
        print(results.round(2).to_string(index=False))
        print(results.iloc[:, 5:].describe(percentiles=[0.5, 0.9]).round(2).to_string())


if __name__ == "__main__":
    main()
