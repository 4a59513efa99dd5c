"""Requests a second of ``daskmix serve``, beside a FastAPI route that does nothing.

    python -m benchmarks.serving [SECONDS]

It needs wrk. Both servers are one uvicorn process on loopback, with no access log. They
take turns of a second, and the medians are shown.
"""

import json
import re
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import daskmix as dm
from benchmarks.timing import header, row

FLIGHTS = Path(__file__).parents[1] / "examples" / "data" / "flights.parquet"
CONNECTIONS = (32, 1)


def serve_nothing():
    import uvicorn
    from fastapi import FastAPI

    app = FastAPI()

    @app.post("/predict")
    async def nothing():
        return {}

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/predict", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


@contextmanager
def server(*arguments):
    command = [sys.executable, "-m", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://\S+/predict", process.stderr.readline())[0]
            yield url, psutil.Process(process.pid)
        finally:
            process.terminate()


def load(running, body, connections, seconds, folder):
    """Requests a second, and the microseconds of the server's CPU that each took."""
    (url, process), script = running, folder / "post.lua"
    script.write_text(
        'wrk.method = "POST"\nwrk.headers["Content-Type"] = "application/json"\n'
        f"wrk.body = [==[{json.dumps(body)}]==]\n"
    )
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", script, url]
    before = sum(process.cpu_times()[:2])
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in text:
        raise RuntimeError(text)
    requests = int(re.search(r"(\d+) requests in", text)[1])
    rate = float(re.search(r"Requests/sec:\s+(\S+)", text)[1])
    return rate, 1e6 * (sum(process.cpu_times()[:2]) - before) / requests


def cases():
    rng = np.random.default_rng(0)
    for d, k in [(1, 2), (8, 8)]:
        x = rng.normal(size=(4000, d)) + 4 * rng.normal(size=(k, d))[rng.integers(k, size=4000)]
        table = pd.DataFrame(x).add_prefix("x")
        yield f"d = {d}, K = {k}", dm.GaussianMixture(k).fit(table), table
    flights = pd.read_parquet(FLIGHTS).dropna()[::50]
    gated = dm.GaussianMixture(3, progress=False).fit(flights, covariates=["hour", "carrier"])
    yield "flights, with a gate", gated, flights


def main(seconds="5"):
    header(
        "model", "rows", "connections", "requests/s", "empty route", "ratio", "CPU us", "empty, us"
    )
    with tempfile.TemporaryDirectory() as name, server("benchmarks.serving", "empty") as empty:
        folder = Path(name)
        for title, model, table in cases():
            model.save(folder / "model.json")
            batch = table[:1000].to_dict("records")
            with server("daskmix", "serve", folder / "model.json", "--port", "0") as real:
                for body, connections in [*((batch[0], n) for n in CONNECTIONS), (batch, 1)]:
                    turns = [
                        [load(each, body, connections, 1, folder) for each in (real, empty)]
                        for _ in range(1 if body is batch else int(seconds))
                    ]
                    (rate, cpu), (most, least) = np.median(turns, axis=0).tolist()
                    rows = len(body) if body is batch else 1
                    row(title, rows, connections, rate, most, f"{rate / most:.0%}", cpu, least)


if __name__ == "__main__":
    serve_nothing() if sys.argv[1:] == ["empty"] else main(*sys.argv[1:])
