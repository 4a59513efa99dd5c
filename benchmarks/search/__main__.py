"""The default fit beside a fit from the true labels, on random problems.

    python -m benchmarks.search [--seeds FIRST COUNT] [--set NAME=VALUE ...] [--save FILE]

Targets: at most 2% of the problems end over 10 nats below that fit, and 0.5% over 100. None that
takes over a second takes over 20 times as long. A tight refit gains over 10 times ``tol`` in at
most 0.5%. Seeds below 30,000 were used to tune the search, so report on others.

``--set`` changes a constant of ``daskmix.search.tuning``, or the weak prior's ``PRIOR_SHARE``.
A value of 0, or of (), switches a stage off.
"""

import argparse
import ast
import time
import warnings

import pandas as pd

from benchmarks.search.problems import draw_problem
from daskmix.families import floors
from daskmix.search import tuning

TRAITS = ("gate", "tails", "prior", "noise", "rounded", "missing", "repeated", "sorted", "weights")


def timed(function):
    began = time.perf_counter()
    return function(), time.perf_counter() - began


def measure(seed, most_rows, refit):
    problem = draw_problem(seed, most_rows)
    scale = problem.traits.get("scale", 1)
    known, known_seconds = timed(lambda: problem.fit(from_labels=True))
    model, seconds = timed(problem.fit)
    reached = model.log_likelihood_
    found = {"seed": seed, "kind": problem.kind, **problem.traits}
    found |= {"loss": (known.log_likelihood_ - reached) / scale, "seconds": seconds}
    found |= {"ratio": seconds / known_seconds, "passes": model.n_passes_}
    found |= {"converged": model.converged_, "degenerate": model.degenerate_.any()}
    if refit:
        tol = model.tol_
        model.set_params(warm_start=True, tol=tol / 1000, max_iter=50)
        model.fit(problem.x, **problem.roles)
        found["refit"] = (model.log_likelihood_ - reached) / tol
    return found


def summarise(results):
    shares = {"over 10 nats": results.loss > 10, "over 100": results.loss > 100}
    shares["slow"] = (results.seconds > 1) & (results.ratio > 20)
    shares["unconverged"] = ~results.converged
    if "refit" in results:
        shares["refit gains"] = results.refit > 10
    counts = {name: f"{100 * each.mean():.1f}%" for name, each in shares.items()}
    times = {"median ms": round(1000 * results.seconds.median()), "s": round(results.seconds.sum())}
    return {"problems": len(results), **counts, **times}


def report(results):
    groups = {"all": results, **dict(list(results.groupby("kind")))}
    groups |= {name: results[results[name] > 0] for name in TRAITS if name in results}
    groups["K over 15"] = results[results.k > 15]
    groups["shares over 1:100"] = results[results.imbalance > 100]
    groups["over 100,000 rows"] = results[results.rows > 100_000]
    table = {name: summarise(own) for name, own in groups.items() if len(own)}
    print(pd.DataFrame(table).T.to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(30_000, 1000))
    parser.add_argument("--most-rows", type=int, default=3_000_000)
    parser.add_argument("--set", nargs="*", default=[], metavar="NAME=VALUE")
    parser.add_argument("--refit", action="store_true", help="also check each fit's convergence")
    parser.add_argument("--save", help="a CSV file for each problem's results")
    options = parser.parse_args()
    for name, value in (each.split("=") for each in options.set):
        home = floors if name == "PRIOR_SHARE" else tuning
        setattr(home, name, type(getattr(home, name))(ast.literal_eval(value)))
    warnings.simplefilter("ignore")
    first, count = options.seeds
    results = pd.DataFrame(
        measure(seed, options.most_rows, options.refit) for seed in range(first, first + count)
    )
    if options.save:
        results.to_csv(options.save, index=False)
    report(results)


if __name__ == "__main__":
    main()
