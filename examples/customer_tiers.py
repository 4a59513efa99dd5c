"""Two tiers of customer from one column of spend, and the chance that a customer is high-value.

    python examples/customer_tiers.py [FOLDER]

Writes simulated customers, the model and a picture to FOLDER (by default, tiers-output).
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import daskmix as dm


def simulate(rows=200_000):
    """A year's spend: a fifth of the customers average 900, and the others 250."""
    rng = np.random.default_rng(0)
    high = rng.random(rows) < 0.2
    return pd.DataFrame(
        {"spend": np.where(high, rng.gamma(16, 56.25, rows), rng.gamma(5, 50, rows))}
    )


def chance_of_high_value(model, spend):
    return model.predict_proba(pd.DataFrame({"spend": spend}))["high-value"].to_numpy()


def main(folder="tiers-output"):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    simulate().to_parquet(customers := folder / "customers.parquet")

    # Spend is positive and skewed, which suits gamma components. They are numbered by their means.
    model = dm.Mixture(dm.Gamma(), 2, component_names=["regular", "high-value"]).fit(customers)
    model.save(folder / "model.json")
    print(model.summary())

    figure = Figure(figsize=(7, 4), layout="constrained")
    dm.plot.histogram(model, customers, ax=figure.subplots())
    figure.savefig(folder / "tiers.png", dpi=110)
    print(f"\nThe tiers are drawn in {folder / 'tiers.png'}")

    spends = [300, 600, 900]
    for spend, chance in zip(spends, chance_of_high_value(model, spends), strict=True):
        print(f"A customer who spends {spend} is high-value with probability {chance:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
