"""Starting, monitor_for and stopping Dask clusters."""
