"""The default fit of 10 million overlapping rows, beside scikit-learn's.

Targets: 10x faster than its default fit, at a higher likelihood; 200x faster than it is when run to
the same likelihood. For the second, scikit-learn's iterations to come within 0.01 nat are counted
on 50,000 rows (more rows need more) and priced at its time for one iteration on all the rows.

    python -m benchmarks.default_fit [D ...]
"""

import sys

import numpy as np
from sklearn.mixture import GaussianMixture

import daskmix as dm
from benchmarks.problems import clusters
from benchmarks.scikit import Timed
from benchmarks.timing import header, row, seconds

ROWS, FEW_ROWS, MOST_ITERATIONS = 10_000_000, 50_000, 1000
COMPONENTS = {2: 4, 8: 8, 16: 8}


def iterations_needed(x, k):
    """Textbook EM from scikit-learn's start. Ours takes the same steps, in less time."""
    _, start = seconds(lambda: GaussianMixture(k, max_iter=1, random_state=0).fit(x))
    given = {
        f"{name}_init": getattr(start, f"{name}_") for name in ("weights", "means", "precisions")
    }
    em = dm.GaussianMixture(
        k, algorithm="em", tol=0, max_iter=MOST_ITERATIONS, progress=False, **given
    )
    history = em.fit(x).history_
    return int(np.searchsorted(history, history[-1] - 0.01))


def main():
    dm.GaussianMixture(2).fit(clusters(400_000, 3, 2, 4)[0])
    header(
        "d",
        "K",
        "daskmix, s",
        "scikit-learn, s",
        "times faster",
        "nats higher",
        "its iterations to match",
        "times faster then",
    )
    for d in map(int, sys.argv[1:] or COMPONENTS):
        k = COMPONENTS.get(d, 8)
        x, _ = clusters(ROWS, d, k, 2.5, seed=11)
        ours, model = seconds(lambda: dm.GaussianMixture(k, progress=False).fit(x))  # noqa: B023
        theirs, peer = seconds(lambda: Timed(k, random_state=0).fit(x))  # noqa: B023
        given = {
            f"{name}_init": getattr(peer, f"{name}_") for name in ("weights", "means", "precisions")
        }
        reached = dm.GaussianMixture(k, algorithm="em", max_iter=0, **given).fit(x).log_likelihood_
        steps = iterations_needed(x[:FEW_ROWS], k)
        longer = theirs + (steps - peer.n_iter_) * np.diff(peer.ends_).min()
        row(
            d, k, ours, theirs, theirs / ours, model.log_likelihood_ - reached, steps, longer / ours
        )


if __name__ == "__main__":
    main()
