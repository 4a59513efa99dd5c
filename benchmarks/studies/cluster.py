"""Passes on worker processes, and a model of their cost on more cores than are here.

Targets: two workers reach 85% efficiency and take at most 1.25x the threads' time; 10,000 chunks
cost under 5% in graph and scheduling; the driver's bytes and everyone's memory stay flat; a pass
is 20x a Spark MLlib iteration. Spark needs Java, and pyspark and numpy in another environment.

    python -m benchmarks.studies.cluster [PYTHON_WITH_PYSPARK]
"""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import dask
import numpy as np
import psutil
import zarr
from distributed import get_task_stream
from scipy.optimize import brentq, nnls

import daskmix as dm
from benchmarks.internals import (
    PARTITION_BYTES,
    Progress,
    Roles,
    SourceEngine,
    dispatch,
    open_source,
)
from benchmarks.sections.iteration import problem, textbook
from benchmarks.sections.workers import workers
from benchmarks.timing import header, row, seconds

D, K, ROWS, CHUNK = 16, 16, 2**22, 2**14
ROW_BYTES = 4 * D
SPARK = """
import sys, time, numpy
from pyspark.ml.clustering import GaussianMixture
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession
builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
for key in ("spark.driver.host", "spark.driver.bindAddress"):
    builder = builder.config(key, "127.0.0.1")
rows = [(Vectors.dense(each),) for each in numpy.load(sys.argv[1])]
table = builder.getOrCreate().createDataFrame(rows, ["features"]).cache()
def timed(steps):
    began = time.perf_counter()
    model = GaussianMixture(k=int(sys.argv[2]), tol=0, maxIter=steps, seed=0).fit(table)
    return time.perf_counter() - began, model.summary.numIter
_, (short, few), (long, many) = timed(3), timed(1), timed(7)
print((long - short) / (many - few) / len(rows))
"""


def repeated(path, x, chunks):
    """A store whose chunks are all links to one file, so that it is large and takes no room."""
    array = zarr.create_array(
        path, shape=(chunks * CHUNK, D), chunks=(CHUNK, D), dtype=x.dtype, compressors=None
    )
    array[:CHUNK] = x[:CHUNK]
    for chunk in range(1, chunks):
        (path / f"c/{chunk}").mkdir()
        os.link(path / "c/0/0", path / f"c/{chunk}/0")
    return path


@contextmanager
def passes(source, fitted):
    """Gives a function that makes one E-step, reading every row again."""
    with SourceEngine(source, 0, Progress(False, source.rows)) as engine:
        engine.encode = fitted.encoding
        yield partial(engine.answer, [fitted.model])


def pass_seconds(source, fitted):
    with passes(source, fitted) as one:
        return seconds(one, 5)[0]


def many_chunks(client, path, fitted):
    began = time.perf_counter()
    with passes(open_source(path, Roles()), fitted) as one, get_task_stream(client) as stream:
        one()
        wall = time.perf_counter() - began
    spans = [s for task in stream.data for s in task["startstops"] if s["action"] == "compute"]
    outside = 1 - sum(span["stop"] - span["start"] for span in spans) / (2 * wall)
    header("chunks", "tasks", "opening and one pass, s", "share outside tasks (target 5%)")
    row("10,000", len(spans), wall, f"{outside:.1%}")


def traffic(client, paths):
    header("rows", "kB to the driver: first look", "a pass that draws rows", "any other pass")
    for path in paths:
        sizes = []

        def measured(*arguments, get=client.monitor.get, sizes=sizes):
            sizes.append(len(pickle.dumps(total := get(*arguments))) / 1000)
            return total

        with patch.object(client.monitor, "get", measured):
            start = problem(0, D, K, "full")[1]
            dm.GaussianMixture(K, tol=0, max_iter=1, progress=False, **start).fit(path)
        row(f"{zarr.open(path).shape[0]:,}", *sizes[:3])


def memory(client, source, fitted):
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    header("after pass", "driver and scheduler, MB", "first worker, MB", "second worker, MB")
    with passes(source, fitted) as one:
        for count in range(1, 501):
            one()
            if count in (10, 100, 300, 500):
                row(count, *(each.memory_info().rss / 1e6 for each in processes))


def driver_costs(source, fitted):
    """The CPU seconds of the driver and the scheduler for a pass, a task and a partition."""

    def no_rows(work, partition):
        return answer

    with passes(replace(source, partitions=source.partitions[:1]), fitted) as one:
        answer = one()
    design, taken = [], []
    for tasks, partitions in [(4, 4), (64, 64), (256, 256), (4, 2048), (64, 2048)]:
        cut = replace(source, partitions=source.partitions[:partitions])
        idle = type("Idle", (), {"one": no_rows})()
        with (
            patch.object(dispatch, "task_count", return_value=tasks),
            patch.object(SourceEngine, "_work", return_value=idle),
            passes(cut, fitted) as one,
        ):
            one()
            began = time.process_time()
            seconds(one, 3)
            taken.append((time.process_time() - began) / 3)
        design.append([1, tasks, len(cut.partitions)])
    scale = np.array(taken)
    return nnls(np.array(design) / scale[:, None], np.ones(len(scale)))[0]


def serial_work(path):
    """The passes of a default fit, and the seconds that it spends between them."""
    inside = []

    def fold(engine, job, plain=SourceEngine.fold):
        taken, total = seconds(partial(plain, engine, job))
        inside.append(taken)
        return total

    with patch.object(SourceEngine, "fold", fold):
        whole = seconds(partial(dm.GaussianMixture(K, progress=False).fit, path))[0]
    return len(inside), whole - sum(inside)


@dataclass
class Costs:
    """Seconds."""

    reading: float
    kernel: float
    latency: float
    task: float
    partition: float
    reduction: float
    serial: float
    passes: int

    def terms(self, nbytes, cores):
        rows = nbytes / ROW_BYTES
        work = rows * (self.reading + self.kernel)
        tasks = 1.4 * dispatch.task_count(rows * (D + 2 * K), cores)  # rounded to a subtree
        return {
            "reading and kernel": work / cores,
            "last task": work / tasks / 2,
            "scheduler": self.latency + self.task * tasks,
            "graph": self.partition * nbytes / PARTITION_BYTES,
            "reduction": self.reduction * np.log2(tasks),
        }

    def efficiency(self, nbytes, cores, serial=0.0):
        terms = self.terms(nbytes, cores)
        return terms["reading and kernel"] / (sum(terms.values()) + serial)

    def limit(self, nbytes, serial=0.0):
        return brentq(lambda cores: self.efficiency(nbytes, cores, serial) - 0.7, 1, 1e7)


def projections(costs):
    header("cost", "measured")
    row("reading, ns a row", costs.reading * 1e9)
    row("kernel, ns a row", costs.kernel * 1e9)
    row("scheduler, ms a pass", costs.latency * 1e3)
    row("scheduler, ms a task", costs.task * 1e3)
    row("graph, µs a partition", costs.partition * 1e6)
    row("reduction, ms a level", costs.reduction * 1e3)
    row(f"work on the sample, s a fit of {costs.passes} passes", costs.serial)
    sizes = {"1 TB": 1e12, "100 TB": 1e14}
    header("projection", "cores", "pass, s", "efficiency of a pass", "fit, s")
    for name, nbytes in sizes.items():
        for cores in (16, 128, 1024, 8192):
            one = sum(costs.terms(nbytes, cores).values())
            efficiency = f"{costs.efficiency(nbytes, cores):.0%}"
            row(name, f"{cores:,}", one, efficiency, costs.passes * one + costs.serial)
    header("projection", "cores at 70%: a pass", "a whole fit", "seconds lost in a pass there")
    for name, nbytes in sizes.items():
        cores = costs.limit(nbytes)
        lost = list(costs.terms(nbytes, cores).items())[1:]
        why = ", ".join(f"{term} {value:.2g}" for term, value in sorted(lost, key=lambda t: -t[1]))
        row(name, round(cores, 0), costs.limit(nbytes, costs.serial / costs.passes), why)


def spark(python, folder, x, own):
    np.save(folder / "spark.npy", x[:100_000].astype(float))
    local = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
    command = [python, "-c", SPARK, folder / "spark.npy", str(K)]
    environment = os.environ | local | {"PYSPARK_PYTHON": python}
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    theirs = float(done.stdout.split()[-1])
    header("Spark MLlib, ns a row", "two workers, ns a row", "ratio (target 20)")
    row(theirs * 1e9, own * 1e9, theirs / own)


def main(folder):
    x, start = problem(ROWS, D, K, "full")
    x, path = x.astype(np.float32), folder / "x.zarr"
    zarr.create_array(path, data=x, chunks=(CHUNK, D), compressors=None)
    x = x[:100_000].copy()
    source, fitted = open_source(path, Roles()), textbook(K, max_iter=0, **start).fit(x).fitted_
    with dask.config.set(num_workers=2):
        threads = pass_seconds(source, fitted)
    with workers(1):
        alone = pass_seconds(source, fitted)
    with workers(2) as client:
        pair = pass_seconds(source, fitted)
        names = "two threads, s", "one worker, s", "two workers, s"
        header(*names, "efficiency (target 85%)", "against threads (target 1.25)")
        row(threads, alone, pair, f"{alone / pair / 2:.0%}", pair / threads)
        many = repeated(folder / "many.zarr", x, 10_000)
        many_chunks(client, many, fitted)
        traffic(client, [repeated(folder / f"{n}.zarr", x, n) for n in (32, 512)])
        memory(client, open_source(repeated(folder / "small.zarr", x, 8), Roles()), fitted)
        overheads = driver_costs(open_source(many, Roles()), fitted)
    if len(sys.argv) > 1:
        spark(sys.argv[1], folder, x, pair / ROWS)

    reading = seconds(lambda: [len(each.load()) for each in source.partitions], 2)[0]
    answer = fitted.model(fitted.encoding(source.partitions[0].load(), 0))
    level = seconds(lambda: answer + pickle.loads(pickle.dumps(answer)), 5)[0] + overheads[1] / 3
    rng = np.random.default_rng(0)
    apart = 3 * rng.normal(size=(K, D))[rng.integers(K, size=2**21)] + rng.normal(size=(2**21, D))
    count, serial = serial_work(apart.astype(np.float32))
    rates = reading / ROWS, (alone - reading) / ROWS
    projections(Costs(*rates, *overheads, level, serial, count))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
