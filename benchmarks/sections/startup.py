"""The time of a new Python process: for help, for the fit that compiles, and for later fits."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.problems import clusters
from benchmarks.timing import QUICK, header, row, seconds, some, target

SMALL_FIT = """
import pandas as pd
from {} import GaussianMixture
GaussianMixture(3, random_state=0).fit(pd.read_csv("small.csv"))
"""


def main():
    header("A new process", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        x = clusters(1000, 4, 3, 4)[0]
        np.savetxt(Path(folder, "small.csv"), x, delimiter=",", header="a,b,c,d", comments="")
        empty_cache = {} if QUICK else {"NUMBA_CACHE_DIR": str(Path(folder, "kernels"))}

        def python(*arguments):
            command = [sys.executable, *arguments]
            options = {"cwd": folder, "env": os.environ | empty_cache, "stdout": subprocess.DEVNULL}
            return seconds(partial(subprocess.run, command, check=True, **options))[0]

        row("`daskmix --help`", took := min(python("-m", "daskmix", "--help") for _ in range(3)))
        target("seconds", took, at_most=0.5)
        scripts = [SMALL_FIT.format(name) for name in ("daskmix", "sklearn.mixture")]
        row("The first fit after installing, which compiles", took := python("-c", scripts[0]))
        target("seconds", took, at_most=15)
        turns = [[python("-c", script) for script in scripts] for _ in some(range(3))]
        ours, theirs = np.min(turns, axis=0).tolist()
        row("A later fit", ours)
        row("The same fit by scikit-learn", theirs)
        target("over scikit-learn's time", ours / theirs, at_most=1.5)


if __name__ == "__main__":
    main()
