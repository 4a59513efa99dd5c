"""Peak memory of ``daskmix fit`` with default settings, on stores of the given sizes in GB.

Target: under 800 MB at 4 GB, and no higher at 30 GB. Each store is written, fitted and deleted.

    python -m benchmarks.memory [--folder DIR] 4 30
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.timing import header, row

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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=float, nargs="+")
    parser.add_argument("--folder")
    options = parser.parse_args()
    header("store, GB", "rows", "passes", "seconds", "peak memory, MB")
    for size in options.sizes:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            # A child's peak counts what it inherits, so this process must stay small.
            with ProcessPoolExecutor(1, get_context("spawn")) as writer:
                writer.submit(write_store, f"{folder}/x.zarr", size).result()
            command = [
                sys.executable,
                "-m",
                "daskmix",
                "fit",
                "x.zarr",
                "-k",
                str(K),
                "-o",
                "m.json",
            ]
            began = time.perf_counter()
            fit = subprocess.Popen([*command, "--json", "-q"], cwd=folder, stdout=subprocess.PIPE)
            facts, usage = json.load(fit.stdout), os.wait4(fit.pid, 0)[2]
            taken, peak = time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6
            row(size, float(facts["n_samples"]), facts["n_passes"], taken, peak)


if __name__ == "__main__":
    main()
