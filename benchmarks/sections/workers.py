"""Time for one EM iteration over a Zarr store, on threads and on worker processes."""

import tempfile
from functools import partial
from pathlib import Path

import dask
import dask.system
import zarr

import daskmix as dm
from benchmarks.sections.iteration import problem, textbook, time_estimator
from benchmarks.timing import header, row, sized, some, target

D, K, ROWS, CHUNK = 8, 8, sized(2**22), 2**15


def workers(count):
    return dm.cluster({"kind": "processes", "workers": count, "threads": 1})


def main():
    x, start = problem(ROWS, D, K, "full")
    header("Cores", "Threads, ns a row", "Processes, ns a row", "Processes over threads")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "x.zarr")
        zarr.create_array(path, data=x, chunks=(CHUNK, D), compressors=None)
        uncached = partial(textbook, cache_bytes=0)
        iteration = partial(time_estimator, uncached, path, start, "full", 5, ROWS)
        for count in some(sorted({1, dask.system.CPU_COUNT})):
            with dask.config.set(num_workers=count):
                threads = iteration()
            with workers(count):
                processes = iteration()
            row(count, threads, processes, processes / threads)
            target("processes over threads", processes / threads, at_most=1.25)


if __name__ == "__main__":
    main()
