"""Wide and many components, float32 against float64, and growth with the rows.

    python -m benchmarks.studies.scaling [--only wide,single,growing]

Memory is the peak of a fresh process, less what it held before the fit.
"""

import argparse
import tempfile
import threading
from functools import partial
from itertools import product

import numpy as np
import psutil
import zarr

import daskmix as dm
from benchmarks.peers import Timed
from benchmarks.sections.iteration import problem, textbook
from benchmarks.timing import fresh, header, per_iteration, row, seconds


def verdict(value, at_least=0, at_most=np.inf):
    target = f"at least {at_least}" if at_least else f"at most {at_most}"
    return float(value), target + ": MISSED" * (not at_least <= value <= at_most)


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
    for rows, d, k, kind, least in [
        (30_000, 128, 8, "full", 3),
        (20_000, 256, 8, "full", 3),
        (30_000, 60, 2048, "diag", 8),
    ]:
        (fast, ours), (slow, theirs) = (fresh(iteration, p, rows, d, k, kind) for p in (0, 1))
        shape = f"d = {d}, K = {k:,}, {kind}"
        row(shape, f"{rows:,}", fast, slow, *verdict(slow / fast, least), ours, theirs)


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
    parts = {part.__name__: part for part in (wide, single, growing)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default=",".join(parts))
    for name in parser.parse_args().only.split(","):
        parts[name]()


if __name__ == "__main__":
    main()
