"""How the time of a default fit grows with the levels of categorical covariates.

python -m benchmarks.studies.levels [ROWS]
"""

import sys
import time

import numpy as np
import pandas as pd

import daskmix as dm
from benchmarks.timing import header, row

LEVELS = (190, 600, 1900)


def seconds(rows, components, levels, covariates, seed):
    """The CPU time of one fit, with a number and some unrelated categorical covariates."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.normal(size=rows)})
    logits = np.outer(table["age"], np.linspace(-1, 1, components))
    for at in range(covariates):
        codes = rng.integers(levels, size=rows)
        logits += rng.normal(0, 0.5, (levels, components))[codes]
        table[f"shop{at}"] = pd.Categorical(codes)
    x = rng.normal(6 * (logits + rng.gumbel(size=logits.shape)).argmax(axis=1))
    began = time.process_time()
    dm.GaussianMixture(components, progress=False).fit(x[:, None], covariates=table)
    return time.process_time() - began


if __name__ == "__main__":
    rows = int(sys.argv[1]) if sys.argv[1:] else 95_000
    seconds(5000, 3, 200, 2, 0)  # the kernels load
    header(f"CPU seconds on {rows:,} rows", *(f"{levels:,} levels" for levels in LEVELS))
    for covariates in 1, 2:
        for components in 3, 8:
            times = [
                [seconds(rows, components, n, covariates, s) for s in range(3)] for n in LEVELS
            ]
            row(f"{covariates} of them, K = {components}", *(f"{np.median(t):.2f}" for t in times))
