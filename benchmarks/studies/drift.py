"""The time of ``dm.drift`` beside one pass; and how often it alarms, with and without a change.

    python -m benchmarks.studies.drift [both | time | alarms] [REPEATS]

Every repeat draws new training rows and fits a new model.
"""

import sys
import warnings
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd

import daskmix as dm
from benchmarks import problems
from benchmarks.timing import header, row, seconds

FLIGHTS = pd.read_parquet(problems.FLIGHTS)
DELAYS = ["dep_delay", "arr_delay"]
ANY_SIZE = dict.fromkeys(
    ["shares", "gate", "parameters", "fit", "predictions", "missing", "levels"], 0
)


def normal(rng, rows, share=0.3, apart=4.0, d=2):
    x = rng.normal(size=(rows, d))
    x[:, 0] += apart * (rng.random(rows) < share)
    return pd.DataFrame(x).add_prefix("x")


def flights(rng, rows, columns=DELAYS):
    return FLIGHTS.iloc[rng.integers(len(FLIGHTS), size=rows)][columns]


def flights_by_hour(rng, rows):
    return flights(rng, rows, [*DELAYS, "hour"])


def counts(rng, rows):
    means = np.where(rng.random((rows, 1)) < 0.3, 12, 2) * rng.gamma(5, 0.2, (rows, 2))
    return rng.poisson(means)


def answers(rng, rows):
    return 1 * (rng.random((rows, 6)) < np.where(rng.random((rows, 1)) < 0.3, 0.8, 0.1))


def gappy(rng, rows, gaps=0.2):
    return normal(rng, rows, d=3).mask(rng.random((rows, 3)) < gaps)


def gated(rng, rows, centre=0.0):
    z = rng.normal(centre, size=rows)
    return normal(rng, rows, 1 / (1 + np.exp(1 - z))).assign(z=z)


def case(name, model, rows, old, new=None, periods=1, **fitting):
    return name, model, rows, old, new or old, periods, fitting


TWO, THREE = (dm.GaussianMixture(k, progress=False) for k in (2, 3))
CLOSE = partial(normal, apart=2)
UNCHANGED = [
    case("Gaussian", TWO, (20_000, 20_000), normal),
    case("Gaussian, 20 periods", TWO, (20_000, 2_000), normal, periods=20),
    case("Gaussian, few new rows", TWO, (5_000, 30), normal),
    case("Gaussian, few training rows", TWO, (60, 20_000), normal),
    case("overlapping, d = 8", TWO, (500, 20_000), partial(CLOSE, d=8)),
    case("flight delays", THREE, (2_000, 50_000), flights),
    case("flight delays, 12 periods", THREE, (20_000, 12_000), flights, periods=12),
    case("flight delays, gated", THREE, (2_000, 20_000), flights_by_hour, covariates="hour"),
    case("overdispersed counts", dm.Mixture("poisson", 2), (1_000, 20_000), counts),
    case("latent classes", dm.Mixture("categorical", 2), (1_000, 20_000), answers),
    case("gaps", TWO, (2_000, 20_000), gappy),
    case("covariate moved", TWO, (2_000, 20_000), gated, partial(gated, centre=2), covariates="z"),
]
MOVED = [
    case("4 sd apart", TWO, (100_000, 100_000), normal, partial(normal, share=0.32)),
    case("4 sd apart", TWO, (20_000, 100_000), normal, partial(normal, share=0.32)),
    case("4 sd apart", TWO, (5_000, 100_000), normal, partial(normal, share=0.32)),
    case("2 sd apart", TWO, (100_000, 100_000), CLOSE, partial(CLOSE, share=0.32)),
]


def alarms(title, cases, repeats, **options):
    header(title, "training rows", "new rows", "alarms", "by check")
    for name, model, rows, old, new, periods, fitting in cases:
        found, checks = 0, Counter()
        for seed in range(repeats):
            rng = np.random.default_rng(seed)
            model.fit(old(rng, rows[0]), **fitting)
            by = np.arange(rows[1]) % periods if periods > 1 else None
            result = dm.drift(model, new(rng, rows[1]), by=by, refit="none", **options)
            found += result.drifted
            checks.update(set(result.alarms["check"]))
        causes = ", ".join(f"{check} {count}" for check, count in checks.most_common())
        row(name, f"{rows[0]:,}", f"{rows[1]:,}", f"{found} of {repeats}", causes)


def times(rows=10_000_000):
    header("d, K", "periods", "drift, s", "one EM pass, s", "ratio")
    rng = np.random.default_rng(0)
    dates = np.datetime64("2024-01-01") + (np.arange(rows) * (364 * 86_400 / rows)).astype("m8[s]")
    divisions = {
        "1": {},
        "52 weeks, in order": {"by": dates, "freq": "week"},
        "52 labels, shuffled": {"by": rng.integers(52, size=rows)},
    }
    for d, k in [(2, 4), (8, 8)]:
        x = rng.normal(size=(rows, d))
        x += 4 * rng.normal(size=(k, d))[rng.integers(k, size=rows)]
        model = dm.GaussianMixture(k, progress=False).fit(x[:100_000])
        one = seconds(partial(one_pass, model, x), 2)[0]
        for name, division in divisions.items():
            took = seconds(partial(dm.drift, model, x, refit="none", **division), 2)[0]
            row(f"{d}, {k}", name, took, one, took / one)


def one_pass(model, x):
    with model.fitted_.passes_over(x) as (engine, _):
        return engine.answer([model.fitted_.model])


def main(part="both", repeats="10"):
    warnings.simplefilter("ignore")
    if part != "alarms":
        times()
    if part != "time":
        alarms("unchanged, with all thresholds at 0", UNCHANGED, int(repeats), thresholds=ANY_SIZE)
        alarms("a share from 30% to 32%", MOVED, int(repeats))


if __name__ == "__main__":
    main(*sys.argv[1:])
