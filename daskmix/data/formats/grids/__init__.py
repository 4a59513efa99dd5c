"""Readers of arrays and cubes: NumPy, xarray, Zarr, NetCDF, HDF5 and images."""
