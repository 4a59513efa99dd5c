"""Prediction, wide and many components, starting up, and growth with the rows, against targets.

    python -m benchmarks.targets [--only predicting,wide,single,starting,growing]

Memory is the peak of a fresh process, less what it held before the fit.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
import zarr
from sklearn.mixture import GaussianMixture

import daskmix as dm
from benchmarks.iteration import problem, textbook
from benchmarks.problems import clusters
from benchmarks.scikit import Timed
from benchmarks.timing import header, per_iteration, row, seconds

SMALL_FIT = """
import pandas as pd
from {} import GaussianMixture
GaussianMixture(3, random_state=0).fit(pd.read_csv("small.csv"))
"""


def verdict(value, at_least=0, at_most=np.inf):
    target = f"at least {at_least}" if at_least else f"at most {at_most}"
    return float(value), target + ": MISSED" * (not at_least <= value <= at_most)


def predicting():
    header("method", "d", "K", "rows", "daskmix, µs", "scikit-learn, µs", "times faster", "target")
    for d, k in [(2, 3), (8, 8), (24, 5)]:
        x = clusters(1_000_000, d, k, 3)[0]
        ours = dm.GaussianMixture(k, progress=False).fit(x[:5000])
        theirs = GaussianMixture(k, random_state=0).fit(x[:5000])
        for method in ("predict", "predict_proba"):
            for rows, repeats, target in [(len(x), (5, 2), 10), (1, (500, 500), 1)]:
                fast, slow = (
                    1e6 * seconds(partial(getattr(model, method), x[:rows]), count)[0]
                    for model, count in zip((ours, theirs), repeats, strict=True)
                )
                row(method, d, k, f"{rows:,}", fast, slow, *verdict(slow / fast, target))


def with_peak(call):
    """The call's seconds, the most megabytes that it added to this process, and its result."""
    process, done = psutil.Process(), threading.Event()
    held = [process.memory_info().rss]

    def watch():
        while not done.wait(0.005):
            held.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    took, result = seconds(call)
    done.set()
    return took, (max(held) - held[0]) / 1e6, result


def fresh(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def iteration(peer, rows, d, k, kind):
    """Microseconds for a row and iteration, and megabytes, from the true parameters."""
    rng = np.random.default_rng(0)
    means = 4 / d**0.5 * rng.normal(size=(k, d)) * (1 if kind == "full" else 2)
    x = rng.standard_normal((rows, d)) + means[rng.integers(k, size=rows)]
    precisions = np.ones((k, d)) if kind == "diag" else np.tile(np.eye(d), (k, 1, 1))
    options = {"covariance_type": kind, "tol": 0, "reg_covar": 1e-6, "means_init": means}
    options |= {"weights_init": np.full(k, 1 / k), "precisions_init": precisions}
    if peer:
        model = Timed(k, max_iter=3, init_params="random_from_data", **options)
        peak = with_peak(partial(model.fit, x))[1]
        return 1e6 * float(np.diff(model.ends_).min()) / rows, peak

    def fit(steps, x=x):
        textbook(k, max_iter=steps, **options).fit(x)

    seconds(partial(fit, 1, x[: 2 * k]))  # loads the kernels
    _, peak, took = with_peak(partial(per_iteration, fit, 4, 3))
    return 1e6 * took / rows, peak


def wide():
    times = "daskmix, µs a row", "scikit-learn, µs a row", "times faster", "target"
    header("an iteration", "rows", *times, "daskmix, MB", "scikit-learn, MB")
    for rows, d, k, kind, target in [
        (30_000, 128, 8, "full", 3),
        (20_000, 256, 8, "full", 3),
        (30_000, 60, 2048, "diag", 8),
    ]:
        (fast, ours), (slow, theirs) = (fresh(iteration, p, rows, d, k, kind) for p in (0, 1))
        shape = f"d = {d}, K = {k:,}, {kind}"
        row(shape, f"{rows:,}", fast, slow, *verdict(slow / fast, target), ours, theirs)


def single():
    """The best of 25 passes, taken in turns, once a step has made the covariances differ."""
    header("d", "K", "clusters", "float64, µs a row", "float32, µs a row", "times faster", "target")
    sizes = (200_000, 32, 4), (200_000, 32, 16), (100_000, 64, 4), (60_000, 64, 16)
    for (rows, d, k), apart in product([*sizes, (40_000, 128, 8)], (False, True)):
        x, start = problem(rows, d, k, "full", apart)
        models = [textbook(k, dtype=each, max_iter=1, **start) for each in ("float64", "float32")]
        seconds(lambda: [each.fit(x) for each in models])  # noqa: B023
        with models[0].fitted_.passes_over(x) as (engine, _):
            passes = [partial(engine.answer, [each.fitted_.model]) for each in models]
            times = [[seconds(each)[0] for each in passes] for _ in range(25)]
        slow, fast = (1e6 * np.min(times, axis=0) / rows).tolist()
        row(d, k, "apart" if apart else "overlapping", slow, fast, *verdict(slow / fast, 1.6))


def starting():
    header("a new process", "seconds", "figure", "target")
    with tempfile.TemporaryDirectory() as folder:
        x = clusters(1000, 4, 3, 4)[0]
        np.savetxt(Path(folder, "small.csv"), x, delimiter=",", header="a,b,c,d", comments="")
        environment = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, "kernels"))}

        def python(*arguments, repeats=3):
            command = [sys.executable, *arguments]
            options = {"cwd": folder, "env": environment, "check": True, "capture_output": True}
            return seconds(partial(subprocess.run, command, **options), repeats)[0]

        took = python("-m", "daskmix", "--help")
        row("`daskmix --help`", took, *verdict(took, at_most=0.5))
        took = python("-c", SMALL_FIT.format("daskmix"), repeats=1)
        row("the first fit, which compiles", took, *verdict(took, at_most=15))
        scripts = [SMALL_FIT.format(name) for name in ("daskmix", "sklearn.mixture")]
        turns = [[python("-c", script, repeats=1) for script in scripts] for _ in range(5)]
        ours, theirs = np.min(turns, axis=0).tolist()
        row("a later fit, over scikit-learn's", ours, *verdict(ours / theirs, at_most=1.5))


def stored_fit(path):
    model = dm.GaussianMixture(5, progress=False)
    model.fit(zarr.open_array(path)[:5000])  # loads the kernels
    took, peak, _ = with_peak(partial(model.fit, path))
    return took, peak, model.n_passes_


def growing():
    """Both stores are larger than the cache, which otherwise grows with them."""
    header("rows in Zarr, d = 8", "seconds", "MB", "passes")
    rng, found, chunk = np.random.default_rng(0), [], 2**16
    means = 1.5 * rng.normal(size=(5, 8))
    with tempfile.TemporaryDirectory() as folder:
        store = zarr.create_array(
            folder, shape=(0, 8), chunks=(chunk, 8), dtype="f8", compressors=None
        )
        for rows in (64 * chunk, 640 * chunk):
            while store.shape[0] < rows:
                labels = rng.integers(5, size=16 * chunk)
                store.append(means[labels] + rng.standard_normal((len(labels), 8)))
            found.append(fresh(stored_fit, folder))
            row(f"{rows:,}", *found[-1])
    longer, larger, _ = np.divide(*found[::-1])
    header("ten times the rows", "ratio", "target")
    row("time", *verdict(longer, at_most=11))
    row("memory", *verdict(larger, at_most=1.1))


def main():
    parts = {part.__name__: part for part in (predicting, wide, single, starting, growing)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default=",".join(parts))
    for name in parser.parse_args().only.split(","):
        parts[name]()


if __name__ == "__main__":
    main()
