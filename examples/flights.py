"""Which flights are late, and when? Three classes of delay, weighted by hour and carrier.

    python examples/flights.py [FOLDER]

Writes a Zarr store, the model and a picture to FOLDER (by default, flights-output).
"""

import sys
from pathlib import Path

import pandas as pd

import daskmix as dm

FLIGHTS = Path(__file__).parent / "data" / "flights.parquet"
CLASSES = ("on time", "moderate delay", "heavy delay")  # components go by mean departure delay


def weights_by_hour(model):
    """Each class's weight at each hour, averaged over the carriers that fly then."""
    flights = pd.read_parquet(FLIGHTS, columns=["hour", "carrier"])
    weights = model.predict_weights(flights).groupby(flights.hour).mean()
    return [weights[name] for name in CLASSES]


def main(folder="flights-output"):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    store, picture = folder / "flights.zarr", folder / "weights.png"
    dm.convert(FLIGHTS, store)

    model = dm.GaussianMixture(3, component_names=CLASSES).fit(
        store, features=["dep_delay", "arr_delay"], covariates=["hour", "carrier"]
    )
    model.save(folder / "model.json")
    print(model.summary())

    axes = dm.plot.weights(model, store, "hour")
    axes.set(title="New York flights, 2013", xlabel="scheduled hour of departure")
    axes.figure.savefig(picture, dpi=110)
    *_, heavy = weights_by_hour(model)
    print(f"\nHeavy delays: {heavy[6]:.1%} of flights at 06:00, {heavy[19]:.1%} at 19:00.")
    print(f"The weights are drawn in {picture}")


if __name__ == "__main__":
    main(*sys.argv[1:])
