"""Group the cells of an ocean grid by their temperature history, and map the regimes.

    python examples/sea_temperature.py sst.nc [map.png]

The file holds sst(time, latitude, longitude), with NaN on land.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import daskmix as dm

path, figure = (*sys.argv[1:], "sea_temperature.png")[:2]
sst = xr.open_dataset(path)["sst"]

area = np.cos(np.deg2rad(sst.latitude))
model = dm.GaussianMixture(4, covariance_type="diag")
model.fit(sst, feature_dims="time", sample_weight=area)
regime = model.predict(sst).compute()

print("Grid: {} x {}".format(*regime.shape))
print(f"Land, labelled -1: {int((regime == -1).sum()):,} cells")
for k, history in enumerate(model.means_):
    print(f"Regime {k}: {int((regime == k).sum()):,} cells, mean {history.mean():.1f} K")

regime.where(regime >= 0).plot(
    levels=np.arange(5) - 0.5, cbar_kwargs={"ticks": range(4)}, figsize=(12, 3)
)
plt.savefig(figure, bbox_inches="tight")
