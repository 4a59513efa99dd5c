"""The default fit of 10 million overlapping rows, beside scikit-learn's.

    python -m benchmarks.sections.default_fit [--match] [D ...]

With --match, the further iterations that scikit-learn needs to come within 0.01 nat are counted
by our textbook EM, and priced at scikit-learn's quickest iteration.
"""

import argparse
from functools import partial

import numpy as np

import daskmix as dm
from benchmarks.peers import Timed
from benchmarks.problems import clusters
from benchmarks.timing import header, row, seconds, sized, target

ROWS, MOST_ITERATIONS, NEAR = sized(10_000_000), 1000, 0.01
COMPONENTS = {2: 4, 8: 8, 16: 8}


def continued(x, peer, goal):
    """The further iterations that it needs to come near the goal.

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
    return int(np.searchsorted(history, goal - NEAR))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=int, nargs="*", default=[2])
    parser.add_argument("--match", action="store_true")
    options = parser.parse_args()
    further = ["Its iterations to match", "Speed-up then"] if options.match else []
    header("Rows", "d", "K", "daskmix, s", "scikit-learn, s", "Speed-up", "Nats higher", *further)
    for d in options.features:
        k = COMPONENTS.get(d, 8)
        x, _ = clusters(ROWS, d, k, 2.5, seed=11)
        ours, model = seconds(partial(dm.GaussianMixture(k, progress=False).fit, x), 2)
        theirs, peer = seconds(partial(Timed(k, random_state=0).fit, x))
        cells = [ours, theirs, theirs / ours, model.log_likelihood_ - peer.score(x) * ROWS]
        target("speed-up", theirs / ours, at_least=70 if d == 2 else 10)
        if options.match:
            more = continued(x, peer, model.log_likelihood_)
            cells += [peer.n_iter_ + more, (theirs + more * np.diff(peer.ends_).min()) / ours]
            target("speed-up at the same likelihood", cells[-1], at_least=200)
        row(f"{ROWS:,}", d, k, *cells)


if __name__ == "__main__":
    main()
