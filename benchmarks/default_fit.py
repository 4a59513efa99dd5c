"""The default fit of 10 million overlapping rows, beside scikit-learn's.

Targets: 10x faster than its default fit, at a higher likelihood; 200x faster than it is when run to
the same likelihood. For the second, the further iterations that scikit-learn needs to come within
0.01 nat are counted by our textbook EM, and priced at scikit-learn's quickest iteration.

    python -m benchmarks.default_fit [D ...]
"""

import sys

import numpy as np

import daskmix as dm
from benchmarks.problems import clusters
from benchmarks.scikit import Timed
from benchmarks.timing import header, row, seconds

ROWS, MOST_ITERATIONS, NEAR = 10_000_000, 1000, 0.01
COMPONENTS = {2: 4, 8: 8, 16: 8}


def continued(x, peer, goal):
    """The peer's log-likelihood, and the further iterations that it needs to come near the goal.

    Our textbook EM takes the same steps as the peer's, in less time.
    """
    given = {
        f"{name}_init": getattr(peer, f"{name}_") for name in ("weights", "means", "precisions")
    }
    em = dm.GaussianMixture(peer.n_components, algorithm="em", max_iter=0, progress=False, **given)
    history = [em.fit(x).log_likelihood_]
    em.set_params(warm_start=True, tol=0, max_iter=20)
    while history[-1] < goal - NEAR and len(history) < MOST_ITERATIONS:
        history.extend(em.fit(x).history_)
    return history[0], int(np.searchsorted(history, goal - NEAR))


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
        reached, more = continued(x, peer, model.log_likelihood_)
        longer = theirs + more * np.diff(peer.ends_).min()
        higher, steps = model.log_likelihood_ - reached, peer.n_iter_ + more
        row(d, k, ours, theirs, theirs / ours, higher, steps, longer / ours)


if __name__ == "__main__":
    main()
