"""Time for one EM iteration, in nanoseconds a row, by the number of threads; and reading's share.

Targets: two threads give 1.7x one. A pass over Zarr takes at most 1.2x (reading + computing).

    python -m benchmarks.studies.threads
"""

import tempfile
from functools import partial
from pathlib import Path

import dask
import dask.system
import zarr

import daskmix as dm
from benchmarks.internals import Roles, open_source, parallel_map
from benchmarks.sections.iteration import own_rows, problem, textbook, time_estimator
from benchmarks.timing import header, row, seconds


def scaling():
    counts = [count for count in (1, 2, 4, 8, 16, 32, 64) if count <= dask.system.CPU_COUNT]
    header("d", "K", *(f"{count} threads" for count in counts), "two against one")
    for d, k in [(1, 2), (2, 4), (8, 8), (32, 32)]:
        x, start = problem(max(2 * own_rows(d, k, "full"), 300_000), d, k, "full")
        times = []
        for count in counts:
            with dask.config.set(num_workers=count):
                times.append(time_estimator(textbook, x, start, "full", 3 + count))
        row(d, k, *times, times[0] / times[min(len(times) - 1, 1)])


def reading(folder):
    header("d", "K", "store", "reading", "computing", "pass", "pass / (reading + computing)")
    for d, k in [(2, 4), (8, 8), (32, 8)]:
        x, start = problem(2**25 // d, d, k, "full")
        computing = time_estimator(textbook, x, start, "full", 4)
        stores = {
            "Zarr's defaults": folder / f"default{d}.zarr",
            "dm.convert": folder / f"own{d}.zarr",
        }
        zarr.create_array(stores["Zarr's defaults"], data=x, chunks=(2**19 // d, d))
        dm.convert(x, stores["dm.convert"])
        for name, path in stores.items():
            partitions = open_source(path, Roles()).partitions
            read = partial(parallel_map, lambda partition: len(partition.load()), partitions)
            alone = seconds(read, 3)[0] / len(x) * 1e9
            uncached = partial(textbook, cache_bytes=0)
            whole = time_estimator(uncached, path, start, "full", 4, len(x))
            row(d, k, name, alone, computing, whole, whole / (alone + computing))


if __name__ == "__main__":
    scaling()
    with tempfile.TemporaryDirectory() as name:
        reading(Path(name))
