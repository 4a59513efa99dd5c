"""The time that standard errors take, in seconds and in iterations of EM."""

from functools import partial

import numpy as np

import daskmix as dm
from benchmarks.problems import clusters
from benchmarks.sections.families import nanoseconds
from benchmarks.timing import header, row, seconds, sized, some


def main():
    rows = sized(200_000)
    times = "Observed, s", "Sandwich, s", "Observed, in iterations"
    header(f"{rows:,} rows", "Parameters", *times)
    for name, d, k, apart, family, gaps in some(
        [
            ("d = 2, K = 3", 2, 3, 4, "gaussian", 0),
            ("d = K = 8, overlapping", 8, 8, 4, "gaussian", 0),
            ("d = K = 8, apart", 8, 8, 10, "gaussian", 0),
            ("d = K = 8, overlapping, diagonal", 8, 8, 4, dm.Gaussian("diag"), 0),
            ("d = K = 8, overlapping, 10% of cells missing", 8, 8, 4, "gaussian", 0.1),
        ]
    ):
        x, _ = clusters(rows, d, k, apart)
        x[np.random.default_rng(0).random(x.shape) < gaps] = np.nan
        model = dm.Mixture(family, k, progress=False).fit(x)
        one = nanoseconds(family, x, model.predict(x), 20) * rows / 1e9
        observed = seconds(partial(model.standard_errors, x), 2)[0]
        sandwich = seconds(partial(model.standard_errors, x, kind="sandwich"), 2)[0]
        row(name, model.n_parameters_, observed, sandwich, observed / one)


if __name__ == "__main__":
    main()
