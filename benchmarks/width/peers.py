"""The other libraries. Each function takes a table, and gives the call to time."""

import asyncio
import importlib.util
import json
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zarr
from sklearn import mixture

SCRIPT = """
suppressMessages(library({package})); set.seed(0)
values <- matrix(readBin("rows.bin", "double", {size}), {rows}); k <- {k}
x <- values[, 1:{d}, drop = FALSE]; z <- values[, -(1:{d}), drop = FALSE]
{before}
cat(sum(system.time({timed})[1:2]))
"""


class Peer(NamedTuple):
    name: str
    job: Callable
    """``job(table)`` prepares a call. If ``reports``, it runs it and gives its seconds instead."""
    rows: int
    """The most rows that it is timed on. Its time is scaled to the rest."""
    installed: Callable[[], bool] = lambda: True
    reports: bool = False


def scikit_fit(kind=mixture.GaussianMixture, spare=0, **options):
    def job(table):
        return partial(kind(n_components=table.k + spare, random_state=0, **options).fit, table.x)

    return Peer("scikit-learn", job, 50_000)


def _fitted(table):
    return mixture.GaussianMixture(table.k, random_state=0).fit(table.x[:5000])


def scikit_method(name):
    def job(table):
        return partial(getattr(_fitted(table), name), len(table.x) if name == "sample" else table.x)

    return Peer("scikit-learn", job, 200_000)


def _sweep(table):
    models = [mixture.GaussianMixture(k, random_state=0) for k in range(1, table.k + 3)]
    return lambda: min(model.fit(table.x).bic(table.x) for model in models)


def posting(app, table):
    """A call that posts the table's rows, as JSON made beforehand, a thousand at a time."""
    import httpx

    rows, headers = table.frame.to_dict("records"), {"content-type": "application/json"}
    bodies = [json.dumps(rows[first : first + 1000]) for first in range(0, len(rows), 1000)]
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")

    async def post():
        for body in bodies:
            (await client.post("/predict", content=body, headers=headers)).raise_for_status()

    return lambda: _loop().run_until_complete(post())


_loop = cache(asyncio.new_event_loop)


def _served(table):
    from fastapi import FastAPI

    app, model, names = FastAPI(), _fitted(table), list(table.frame)

    @app.post("/predict")
    async def predict(rows: list[dict[str, float]]) -> list[dict]:
        x = np.array([[each[name] for name in names] for each in rows])
        answers = zip(model.predict_proba(x).tolist(), model.score_samples(x).tolist(), strict=True)
        return [{"probability": chances, "log_density": score} for chances, score in answers]

    return posting(app, table)


def _stored(table):
    def write():
        with tempfile.TemporaryDirectory() as folder:
            zarr.create_array(folder, data=table.x, compressors=None)

    return write


SWEEP = Peer("scikit-learn", _sweep, 20_000)
SERVER = Peer("FastAPI, scikit-learn", _served, 10_000)
WRITER = Peer("zarr", _stored, 2_000_000)


def pomegranate(name):
    def job(table):
        import torch
        from pomegranate import distributions
        from pomegranate.gmm import GeneralMixtureModel

        kind, values = getattr(distributions, name), torch.tensor(table.x, dtype=torch.float32)
        x, weights = values[:, : table.d], values[:, -1] if table.extras else None
        x = x.long() if name == "Categorical" else x
        options = {"n_categories": 5} if name == "Categorical" else {}

        def fit():
            starts = [kind(**options) for _ in range(table.k)]
            GeneralMixtureModel(starts, random_state=0).fit(x, sample_weight=weights)

        return fit

    return Peer("pomegranate", job, 20_000, lambda: bool(importlib.util.find_spec("pomegranate")))


@cache
def _has_r(package):
    probe = ["Rscript", "-e", f"find.package('{package}')"]
    return shutil.which("Rscript") and not subprocess.run(probe, capture_output=True).returncode


def in_r(package, timed, before="", times=1):
    """R times itself, so its start and the transfer of the rows are left out."""

    def job(table):
        sizes = {"size": table.x.size, "rows": len(table.x), "k": table.k, "d": table.d}
        with tempfile.TemporaryDirectory() as folder:
            table.x.T.tofile(Path(folder, "rows.bin"))
            script = SCRIPT.format(package=package, before=before, timed=timed, **sizes)
            Path(folder, "time.R").write_text(script)
            done = subprocess.run(["Rscript", "time.R"], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return times * float(done.stdout.split()[-1])

    return Peer(package, job, 2000, partial(_has_r, package), reports=True)
