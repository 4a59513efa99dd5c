"""Weights that follow time: a slow kind of request grows over a year, and peaks every day.

    python examples/weights_in_time.py [FOLDER]

Writes the model and a picture to FOLDER (by default, time-output).
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import daskmix as dm

START = pd.Timestamp("2024-01-01")


def true_share(times):
    """The share of slow requests from which the rows are simulated."""
    days = np.asarray((times - START) / pd.Timedelta(days=1))
    return 1 / (1 + np.exp(2.5 - 2 * (days / 366) ** 2 + 0.8 * np.cos(2 * np.pi * days)))


def simulate(rows=100_000):
    rng = np.random.default_rng(0)
    times = START + pd.to_timedelta(np.sort(rng.integers(366 * 86_400, size=rows)), unit="s")
    slow = rng.random(rows) < true_share(times)
    latency = np.where(slow, rng.normal(220, 45, rows), rng.normal(100, 20, rows))
    return pd.DataFrame({"time": times, "latency": latency})


def main(folder="time-output"):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    requests = simulate()

    model = dm.GaussianMixture(2, component_names=["fast", "slow"])
    model.fit(requests, covariates=[dm.Spline("time"), dm.Periodic("time", "day", harmonics=1)])
    model.save(folder / "model.json")
    print(model.summary())

    figure = Figure(figsize=(11, 4), layout="constrained")
    year, day = figure.subplots(1, 2)
    week = requests.time.dt.floor("7D").rename("week")  # whole days average the cycle out
    dm.plot.weights(model, requests, week, ax=year)
    dm.plot.weights(model, requests, "time", period="day", ax=day)
    figure.savefig(folder / "weights.png", dpi=110)
    print(f"\nThe weights are drawn in {folder / 'weights.png'}")

    times = pd.to_datetime(["2024-02-01 00:00", "2024-02-01 12:00", "2024-12-01 12:00"])
    shares = model.predict_weights(pd.DataFrame({"time": times}))["slow"]
    for time, share in zip(times, shares, strict=True):
        print(f"At {time}, {share:.1%} of requests are slow")


if __name__ == "__main__":
    main(*sys.argv[1:])
