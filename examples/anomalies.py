"""Anomaly detection: readings that fit none of a pump's three ways of running.

    python examples/anomalies.py [FOLDER]

Writes the model, the flagged readings and a picture to FOLDER (by default, anomalies-output).
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import daskmix as dm

FEATURES = ["flow", "power"]
MODES = np.array([[10, 4], [40, 12], [70, 30]])
FALSE_ALARMS = 0.001


def simulate(rows, seed):
    """One reading in 200 is a fault: each value is in its usual range, but the pair is not."""
    rng = np.random.default_rng(seed)
    modes, fault = rng.integers(3, size=rows), rng.random(rows) < 0.005
    x = MODES[modes] + rng.multivariate_normal([0, 0], [[9, 3], [3, 1.5]], rows)
    x[fault] = rng.uniform([0, 0], [80, 35], (fault.sum(), 2))
    return pd.DataFrame(x, columns=FEATURES).assign(fault=fault)


def main(folder="anomalies-output"):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    history, today = simulate(100_000, seed=0), simulate(20_000, seed=1)

    # The history has faults too. The noise component keeps them from widening the modes.
    model = dm.GaussianMixture(3, noise=True).fit(history, features=FEATURES)
    model.save(folder / "model.json")
    print(model.summary())

    # Sound readings that the model draws say how low a density is still usual.
    draws, labels = model.sample(200_000)
    limit = np.quantile(model.score_samples(draws[labels < model.n_components_]), FALSE_ALARMS)
    flagged = today[model.score_samples(today) < limit]
    flagged.to_csv(folder / "flagged.csv", index_label="reading")
    print(
        f"\n{len(flagged)} of {len(today):,} readings are flagged, and "
        f"{flagged.fault.sum()} of the {today.fault.sum()} faults are among them."
    )

    figure = Figure(figsize=(7, 5), layout="constrained")
    axes = dm.plot.contours(model, today, ax=figure.subplots())
    axes.scatter(flagged.flow, flagged.power, marker="x", color="black", s=16, zorder=5)
    axes.set_title("Flagged readings are crossed")
    figure.savefig(folder / "anomalies.png", dpi=110)
    print(f"They are drawn in {folder / 'anomalies.png'}")


if __name__ == "__main__":
    main(*sys.argv[1:])
