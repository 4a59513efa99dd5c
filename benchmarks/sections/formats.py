"""Time a fit from each file format, beside one read of the file by its usual library.

    python -m benchmarks.sections.formats [--rows N] [--folder DIR]

The default size, 320 MB, is more than a fit keeps in memory.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr
import zarr
from pyarrow import csv

import daskmix as dm
from benchmarks.timing import header, row, seconds, sized, target

D = K = 8
FILES = {
    "Zarr, from `dm.convert`": ("rows.zarr", lambda path: zarr.open_array(path)[:]),
    "Parquet": ("rows.parquet", pq.read_table),
    "NetCDF": ("rows.nc", xr.load_dataset),
    "CSV": ("rows.csv", csv.read_csv),
}


def write_files(folder, rows):
    """Write the same rows in each format, and return them."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, D)) + 2 * rng.normal(size=(K, D))[rng.integers(K, size=rows)]
    table = pa.table({f"v{n}": column for n, column in enumerate(values.T)})
    dm.convert(values, folder / "rows.zarr")
    pq.write_table(table, folder / "rows.parquet")
    xr.Dataset({"v": (("row", "feature"), values)}).to_netcdf(folder / "rows.nc")
    csv.write_csv(table, folder / "rows.csv")
    return values


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=sized(5_000_000))
    parser.add_argument("--folder", help="where to write the files, which are removed afterwards")
    options = parser.parse_args()
    model = dm.GaussianMixture(K, progress=False)
    header(f"{options.rows:,} rows", "One read, s", "Fit, s", "Passes")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        values = write_files(Path(folder), options.rows)
        row("An array in memory", "", seconds(partial(model.fit, values), 2)[0], model.n_passes_)
        from_zarr = None
        for name, (file, reader) in FILES.items():
            read, fit = (
                seconds(partial(job, Path(folder, file)))[0] for job in (reader, model.fit)
            )
            row(name, read, fit, model.n_passes_)
            from_zarr = from_zarr or fit
            target("over a read and the fit from Zarr", fit / (read + from_zarr), at_most=1.5)


if __name__ == "__main__":
    main()
