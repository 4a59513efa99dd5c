"""Which flights are late, and when? Three classes of delay, weighted by hour and carrier.

    python examples/flights.py [FOLDER]

Writes a Zarr store, the model and a picture to FOLDER (by default, flights-output).
"""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import daskmix as dm

FLIGHTS = Path(__file__).parent / "data" / "flights.parquet"
CLASSES = ("on time", "moderate delay", "heavy delay")  # components go by mean departure delay


def weights_by_hour(model):
    """Each class's weight at each hour, averaged over the carriers that fly then."""
    flights = pd.read_parquet(FLIGHTS, columns=["hour", "carrier"])
    return model.predict_weights(flights).groupby(flights.hour).mean().loc[5:23]


def draw(weights, path):
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for component, name in enumerate(CLASSES):
        axes.plot(weights.index, 100 * weights[component], marker="o", label=name)
    axes.set(xlabel="scheduled hour of departure", ylabel="share of flights, %", ylim=(0, 100))
    axes.set(title="New York flights, 2013", xticks=range(6, 24, 2))
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main(folder="flights-output"):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    dm.convert(FLIGHTS, folder / "flights.zarr")

    model = dm.GaussianMixture(3).fit(
        folder / "flights.zarr", features=["dep_delay", "arr_delay"], covariates=["hour", "carrier"]
    )
    model.save(folder / "model.json")
    print(model.summary())

    weights = weights_by_hour(model)
    draw(weights, folder / "weights.png")
    print(
        f"\nHeavy delays: {weights[2][6]:.1%} of flights at 06:00, {weights[2][19]:.1%} at 19:00."
    )
    print(f"The weights are drawn in {folder / 'weights.png'}")


if __name__ == "__main__":
    main(*sys.argv[1:])
