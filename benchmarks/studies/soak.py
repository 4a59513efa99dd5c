"""SIGKILL a worker, all workers or the driver at 20 random moments of a checkpointed fit.

Targets: the result does not change by a bit, and a dead driver loses at most a pass or a few
seconds of passes. A fit that ends is compared and begun again.

    python -m benchmarks.studies.soak [SEED]
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import zarr

import daskmix as dm
from benchmarks.internals import SourceEngine
from benchmarks.sections.iteration import problem
from benchmarks.timing import header, row

D, K, KILLS = 8, 8, 20


def fit(store, **settings):
    start = problem(0, D, K, "full")[1]
    model = dm.GaussianMixture(K, tol=0, max_iter=40, progress=False, **start, **settings)
    model.fit(store)
    return [model.n_passes_, model.history_.tolist(), model.covariances_.tolist()]


def driver(folder):
    """Fit on two workers, and print a line of JSON after each pass and at the end."""

    def fold(engine, job, plain=SourceEngine.fold):
        total = plain(engine, job)
        pids = [nanny.pid for nanny in client.cluster.workers.values() if nanny.pid]
        print(json.dumps({"pass": engine.passes, "at": time.time(), "workers": pids}), flush=True)
        return total

    SourceEngine.fold = fold
    with dm.cluster({"kind": "processes", "workers": 2, "threads": 1}) as client:
        result = fit(folder / "x.zarr", checkpoint=folder / "saved")
    print(json.dumps({"result": result}), flush=True)


def kill(pids):
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(pid).kill()


def attempt(folder, plan, rng):
    """Run the driver, and kill as planned. Give its passes after the first look, and any result."""
    command = [sys.executable, "-m", "benchmarks.studies.soak", "--driver", folder]
    made, result, wait = [], None, rng.randint(1, 3)
    with (
        (folder / "log").open("a") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        calm_from = 0.0
        for line in map(json.loads, process.stdout):
            if result := line.get("result"):
                break
            made += [line] * (line["pass"] > 1)
            wait -= line["at"] > calm_from and len(line["workers"]) == 2
            if plan and wait <= 0:
                time.sleep(rng.uniform(0, 0.3))
                victim, wait = plan.pop(), rng.randint(1, 3)
                if victim == "driver":
                    family = psutil.Process(process.pid).children(recursive=True)
                    process.kill()
                    kill(each.pid for each in family)
                    made += [each for each in map(json.loads, process.stdout) if "pass" in each]
                    return made, None
                kill(line["workers"] if victim == "all workers" else [rng.choice(line["workers"])])
                calm_from = time.time()
    if result is None:
        sys.exit(f"the fit failed:\n{(folder / 'log').read_text()[-3000:]}")
    return made, result


def main(folder, rng):
    x = problem(2**21, D, K, "full")[0].astype(np.float32)
    zarr.create_array(folder / "x.zarr", data=x, chunks=(2**17, D), compressors=None)
    expected = fit(folder / "x.zarr")
    victims = ["driver", "one worker", "all workers"]
    plan = rng.sample((victims * KILLS)[:KILLS], KILLS)
    counts, results, before, losses = [plan.count(each) for each in victims], [], [], [(0, 0.0)]
    while plan or before:
        made, result = attempt(folder, plan, rng)
        if again := [each["at"] for each in before if made and each["pass"] >= made[0]["pass"]]:
            losses.append((len(again), again[-1] - again[0]))
        before = [] if result else made or before
        results += [result == expected] if result else []
    names = "most finished passes lost", "most seconds between them"
    header(*(f"kills: {each}" for each in victims), "fits", "identical", *names)
    row(*counts, len(results), sum(results), *map(max, zip(*losses, strict=True)))
    sys.exit(not all(results))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--driver"]:
        driver(Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as name:
            main(Path(name), random.Random(sys.argv[1] if sys.argv[1:] else 0))
