"""Readers of tables: pandas, Dask, Arrow, Parquet and Delta."""
