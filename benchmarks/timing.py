"""Timing and tables, shared by the benchmarks."""

import os
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

QUICK_VARIABLE = "DASKMIX_BENCHMARKS_QUICK"
QUICK = bool(os.environ.get(QUICK_VARIABLE))


def sized(rows):
    """The rows to use: all of them, except in a quick run."""
    return min(rows, 20_000) if QUICK else rows


def some(cases):
    """The cases to run: all of them, except in a quick run."""
    return list(cases)[: 1 if QUICK else None]


def target(name, value, at_least=None, at_most=None):
    """Say on the terminal whether a figure meets its target. The page takes only stdout."""
    met = value >= at_least if at_most is None else value <= at_most
    bound = f"at least {at_least}" if at_most is None else f"at most {at_most}"
    print(f"    {name}: {_cell(value)}, target {bound}{'' if met else ': MISSED'}", file=sys.stderr)


def fresh(function, *arguments):
    """The result of a call in a new process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds(function, repeats=1):
    """The shortest time that a call takes, and what the last call returned."""
    best = float("inf")
    for _ in range(repeats):
        began = time.perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = function()
        best = min(best, time.perf_counter() - began)
    return best, result


def row(*cells):
    """Print one line of a Markdown table."""
    print("|", " | ".join(map(_cell, cells)), "|", flush=True)


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def _cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)


def per_iteration(fit, steps, repeats=2):
    """The seconds that one more iteration adds to ``fit(iterations)``."""
    seconds(partial(fit, 1))
    short, long = (seconds(partial(fit, count), repeats)[0] for count in (1, 1 + steps))
    return (long - short) / steps
