"""Timing and tables, shared by the benchmarks."""

import time
import warnings
from functools import partial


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
