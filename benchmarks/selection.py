"""Time sweeps over sizes and structures against R's mclustBIC, and count a large sweep's passes.

    python -m benchmarks.selection [--rows 10000000] [--only mclust,passes]

mclust is left out if it is not installed. Times are seconds of wall time, after a first call.
"""

import argparse
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

import daskmix as dm
from benchmarks.problems import clusters
from benchmarks.timing import header, row, seconds

REFERENCE = Path(__file__).parents[1] / "tests" / "reference"
MCLUST = """
suppressMessages(library(mclust)); set.seed(0)
given <- commandArgs(TRUE); x <- read.csv(given[1])
took <- sapply(1:given[2], function(i) system.time(b <<- mclustBIC(x, verbose = FALSE))[[3]])
cat(min(took), format(-max(b, na.rm = TRUE), digits = 12))
"""


def sweep(x, sizes, types=None):
    estimator = dm.GaussianMixture(progress=False)
    return dm.select(estimator, x, n_components=sizes, covariance_type=types)


def mclust(x, repeats):
    """Its seconds and its best BIC."""
    probe = ["Rscript", "-e", "library(mclust)"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        return float("nan"), float("nan")
    with tempfile.TemporaryDirectory() as folder:
        script, data = Path(folder, "time.R"), Path(folder, "rows.csv")
        script.write_text(MCLUST)
        pd.DataFrame(x).to_csv(data, index=False)
        command = ["Rscript", script, data, str(repeats)]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return tuple(map(float, printed.split()))


def against_mclust():
    header("126 models on", "daskmix", "mclustBIC", "times faster", "our BIC less its BIC")
    for name, x, repeats in [
        ("iris, 150 x 4", pd.read_csv(REFERENCE / "iris.csv").iloc[:, :4], 5),
        ("faithful, 272 x 2", pd.read_csv(REFERENCE / "faithful.csv"), 3),
        ("quakes, 1,000 x 4", pd.read_csv(REFERENCE / "quakes.csv").iloc[:, :4], 2),
        ("5 clusters, 20,000 x 4", clusters(20_000, 4, 5, 3)[0], 1),
    ]:
        ours, found = seconds(partial(sweep, x, range(1, 10), "all"), max(repeats, 2))
        theirs, bic = mclust(x, repeats)
        row(name, ours, theirs, theirs / ours, f"{found.best.bic(x) - bic:.2f}")


def passes(rows):
    header(f"K = 1 to 12 on {rows:,} rows", "chosen", "passes", "seconds")
    for d, k in [(4, 5), (8, 8)]:
        took, found = seconds(partial(sweep, clusters(rows, d, k, 3)[0], range(1, 13)))
        row(f"{k} clusters, {d} features", found.best.n_components, found.best.n_passes_, took)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--only", default="mclust,passes")
    given = parser.parse_args()
    if "mclust" in given.only:
        against_mclust()
    if "passes" in given.only:
        passes(given.rows)


if __name__ == "__main__":
    main()
