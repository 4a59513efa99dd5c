"""Classify ocean profiles by their temperature and salinity, gaps and all.

    python examples/argo_profiles.py profiles.nc

The file holds temp(profile, pressure) and psal(profile, pressure), and each profile's lat.
"""

import sys

import xarray as xr

import daskmix as dm

profiles = xr.load_dataset(sys.argv[1]).thin(pressure=5)  # Neighbouring levels say the same.

model = dm.GaussianMixture(5, covariance_type="diag")
model.fit(profiles, features=["temp", "psal"], feature_dims="pressure")
label = model.predict(profiles)

gappy = (profiles.temp.isnull() | profiles.psal.isnull()).any("pressure")
print(f"Classified {int((label >= 0).sum()):,} of {label.size:,} profiles")
print(f"With gaps: {int(gappy.sum()):,}")
for k, members in profiles.groupby(label):
    shallow = members.temp.isel(pressure=0).mean()
    print(
        f"Class {k}: {members.sizes['profile']:,} profiles, median latitude "
        f"{members.lat.median():.0f}, {shallow:.1f} degrees C at the top"
    )
