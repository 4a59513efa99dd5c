"""The default fit to patches of photographs, which no mixture fits exactly.

    python -m benchmarks.search.patches [--seeds 3] [--only 0 1]

Targets, beside version 0.1.0: at least 4 times as fast, at a likelihood no lower, in at most 25
passes. Run this file with each version on the path.
"""

import argparse
import time
import warnings

import numpy as np

import daskmix as dm
from benchmarks.problems import patches

SHAPES = [(2_000_000, 3, 10), (2_000_000, 3, 40), (2_000_000, 5, 20), (1_000_000, 8, 20)]
"""Rows, the side of a patch, and components."""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", type=int, nargs="*", default=range(len(SHAPES)))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for rows, side, k in (SHAPES[place] for place in options.only):
        x, found = patches(rows, side), []
        dm.GaussianMixture(3, progress=False).fit(x[:20_000])  # loads the kernels
        for seed in range(options.seeds):
            began = time.perf_counter()
            model = dm.GaussianMixture(k, random_state=seed, progress=False).fit(x)
            seconds = time.perf_counter() - began
            found.append([seconds, model.n_passes_, model.log_likelihood_ / rows])
        seconds, passes, nats = np.mean(found, axis=0)
        shape = f"{rows:,} x {x.shape[1]}, K = {k}"
        print(f"{shape}: {seconds:.1f} s, {passes:.0f} passes, {nats:.4f} nats a row", flush=True)


if __name__ == "__main__":
    main()
