"""Fits of up to 100,000 rows against scikit-learn's default, where the search is most of the work.

    python -m benchmarks.sections.small_fits

"The same job" is daskmix with scikit-learn's start, one k-means, and its tolerance, 0.001 a row.
"""

from functools import partial

import numpy as np
from sklearn.mixture import GaussianMixture

import daskmix as dm
from benchmarks.timing import header, row, seconds, some

# Rows, features, clusters, components and the covariance type.
SHAPES = [
    (200, 2, 3, 3, "full"),
    (2000, 2, 3, 3, "full"),
    (2000, 8, 5, 5, "full"),
    (20_000, 10, 6, 6, "full"),
    (50_000, 64, 10, 10, "full"),
    (100_000, 8, 40, 40, "full"),
    (100_000, 30, 200, 200, "diag"),
    (20_000, 10, 6, 10, "full"),
]


def table(rows, d, k):
    rng = np.random.default_rng([rows, d, k])
    x = rng.standard_normal((rows, d)) @ (np.eye(d) + rng.normal(0, 0.3, (d, d)) / d**0.5)
    return x + (5 * k ** (1 / d) / d**0.5 * rng.normal(size=(k, d)))[rng.integers(k, size=rows)]


def main():
    ours = "Speed-up", "Nats higher", "Speed-up on the same job"
    header("Rows", "d", "Clusters", "K", "Type", "daskmix, ms", "scikit-learn, ms", *ours)
    for rows, d, clusters, k, kind in some(SHAPES):
        x, repeats = table(rows, d, clusters), 7 if rows <= 2000 else 2 if rows <= 20_000 else 1
        made = partial(dm.GaussianMixture, n_components=k, covariance_type=kind, progress=False)
        theirs = GaussianMixture(k, covariance_type=kind, random_state=0)
        models = theirs, made(), made(init_params="kmeans", tol=1e-3 * rows)
        seconds(partial(made(n_components=2).fit, x[:2000]))  # loads the kernels
        slow, default, same = (seconds(partial(each.fit, x), repeats)[0] for each in models)
        gain = models[1].log_likelihood_ - theirs.score(x) * rows
        cells = 1e3 * default, 1e3 * slow, slow / default, f"{gain:z,.1f}", slow / same
        row(f"{rows:,}", d, clusters, k, kind, *cells)


if __name__ == "__main__":
    main()
