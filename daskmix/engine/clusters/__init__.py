"""Starting, watching and stopping Dask clusters."""
