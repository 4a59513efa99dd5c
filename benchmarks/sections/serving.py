"""Requests a second of ``daskmix serve``, beside a FastAPI route that does nothing.

    python -m benchmarks.sections.serving [TURNS]

It needs wrk. Both servers are one uvicorn process on loopback, with no access log. They
take turns of a second, and the medians are shown.
"""

import json
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

import daskmix as dm
from benchmarks.problems import FLIGHTS, clusters
from benchmarks.timing import header, row, some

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
            yield url
        finally:
            process.terminate()


def load(url, body, connections, folder):
    """The requests that are answered in a second."""
    script = folder / "post.lua"
    script.write_text(
        'wrk.method = "POST"\nwrk.headers["Content-Type"] = "application/json"\n'
        f"wrk.body = [==[{json.dumps(body)}]==]\n"
    )
    command = ["wrk", "-t1", f"-c{connections}", "-d1s", "-s", script, url]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in text:
        raise RuntimeError(text)
    return float(re.search(r"Requests/sec:\s+(\S+)", text)[1])


def cases():
    table = pd.DataFrame(clusters(4000, 8, 8, 4)[0]).add_prefix("x")
    yield "d = K = 8", dm.GaussianMixture(8, progress=False).fit(table), table
    flights = pd.read_parquet(FLIGHTS).dropna()[::50]
    gated = dm.GaussianMixture(3, progress=False).fit(flights, covariates=["hour", "carrier"])
    yield "Flight delays, gated", gated, flights


def main(turns="3"):
    if not shutil.which("wrk"):
        sys.exit("the serving benchmark needs wrk: install it with your system's package manager")
    header("Model", "Rows a request", "Connections", "Requests a second", "The empty route")
    with tempfile.TemporaryDirectory() as name, server(__spec__.name, "empty") as empty:
        folder = Path(name)
        for title, model, table in some(cases()):
            model.save(folder / "model.json")
            batch = table[:1000].to_dict("records")
            with server("daskmix", "serve", folder / "model.json", "--port", "0") as real:
                for connections in CONNECTIONS:
                    rates = [
                        [load(url, batch[0], connections, folder) for url in (real, empty)]
                        for _ in some(range(int(turns)))
                    ]
                    row(title, 1, connections, *np.median(rates, axis=0))
                row(title, f"{len(batch):,}", 1, load(real, batch, 1, folder), "")


if __name__ == "__main__":
    serve_nothing() if sys.argv[1:] == ["empty"] else main(*sys.argv[1:])
