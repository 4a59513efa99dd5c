"""Time a fit from Parquet and from NetCDF against one read of the file plus a fit from Zarr.

    python -m benchmarks.sources [--rows 8000000] [--features 8] [--components 8] [--folder DIR]

The target is a ratio of at most 1.5. The default size, 512 MB, is twice what a fit keeps in memory.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import xarray as xr

import daskmix as dm
from benchmarks.timing import seconds


def write_files(folder: Path, rows: int, features: int, components: int) -> None:
    rng = np.random.default_rng(0)
    centres = 2 * rng.normal(size=(components, features))
    values = rng.normal(size=(rows, features)) + centres[rng.integers(components, size=rows)]
    frame = pd.DataFrame(values, columns=[f"v{n}" for n in range(features)], copy=False)
    frame.to_parquet(folder / "default.parquet")
    frame.to_parquet(folder / "small_groups.parquet", row_group_size=2**17)
    cube = xr.Dataset({"v": (("row", "feature"), values)})
    cube.to_netcdf(folder / "plain.nc")
    packing = {"zlib": True, "complevel": 1, "chunksizes": (min(rows, 2**16), features)}
    cube.to_netcdf(folder / "deflated.nc", encoding={"v": packing})
    dm.convert(values, folder / "rows.zarr")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=8_000_000)
    parser.add_argument("--features", type=int, default=8)
    parser.add_argument("--components", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", help="where to write the files, which are removed afterwards")
    options = parser.parse_args()
    model = dm.GaussianMixture(options.components, progress=False)
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        write_files(folder, options.rows, options.features, options.components)
        passes = model.fit(folder / "rows.zarr").n_passes_  # This run also compiles the kernels.
        from_zarr = seconds(partial(model.fit, folder / "rows.zarr"), options.repeats)[0]
        print(f"Fit from Zarr: {from_zarr:.2f} s, {passes} passes\n")
        print("| File | One read (s) | Fit (s) | Fit / (read + fit from Zarr) |\n|---|---|---|---|")
        for pattern, reader in (("*.parquet", pq.read_table), ("*.nc", xr.load_dataset)):
            for path in sorted(folder.glob(pattern)):
                read = seconds(partial(reader, path), options.repeats)[0]
                fit = seconds(partial(model.fit, path), options.repeats)[0]
                print(f"| {path.name} | {read:.2f} | {fit:.2f} | {fit / (read + from_zarr):.2f} |")


if __name__ == "__main__":
    main()
