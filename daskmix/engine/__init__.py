"""Running queries over rows: in this process, or on a Dask scheduler."""
