"""Peak memory of ``daskmix fit`` with default settings, on stores of the given sizes in GB.

Target: under 800 MB at 4 GB, and no higher at 30 GB. Each store is written, fitted and deleted.

    python -m benchmarks.sections.memory [--folder DIR] [GB ...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

from benchmarks.timing import QUICK, fresh, header, row, target

D, K, CHUNK = 8, 8, 2**16


def write_store(path, gigabytes):
    import numpy as np
    import zarr

    chunks = round(gigabytes * 1e9 / (8 * D * CHUNK))
    options = {"chunks": (CHUNK, D), "dtype": "f8", "compressors": None}
    store = zarr.create_array(path, shape=(chunks * CHUNK, D), **options)
    rng = np.random.default_rng(0)
    means = 1.2 * rng.normal(size=(K, D))
    for first in range(0, store.shape[0], 16 * CHUNK):
        rows = min(16 * CHUNK, store.shape[0] - first)
        store[first : first + rows] = means[rng.integers(K, size=rows)] + rng.standard_normal(
            (rows, D)
        )


def measure(gigabytes, parent):
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        # A child's peak counts what it inherits, so this process must stay small.
        fresh(write_store, f"{folder}/x.zarr", gigabytes)
        command = [sys.executable, "-m", "daskmix", "fit", "x.zarr", "-k", str(K), "-o", "m.json"]
        began = time.perf_counter()
        fit = subprocess.Popen([*command, "--json", "-q"], cwd=folder, stdout=subprocess.PIPE)
        facts, usage = json.load(fit.stdout), os.wait4(fit.pid, 0)[2]
        taken = time.perf_counter() - began
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return f"{facts['n_samples']:,.0f}", facts["n_passes"], taken, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=float, nargs="*", default=[0.01] if QUICK else [0.5, 4])
    parser.add_argument("--folder")
    options = parser.parse_args()
    header("Store, GB", "Rows", "Passes", "Seconds", "Peak memory, MB")
    measure(0.01 if QUICK else 0.1, options.folder)  # compiling would add to the time and the peak
    for size in options.sizes:
        *cells, peak = measure(size, options.folder)
        row(size, *cells, peak)
        target("peak memory", peak, at_most=800)


if __name__ == "__main__":
    main()
