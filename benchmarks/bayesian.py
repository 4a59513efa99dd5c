"""Variational Bayes against scikit-learn, its passes, and the sampler's effective draws a second.

python -m benchmarks.bayesian
"""

import time

from sklearn import mixture

import daskmix as dm
from benchmarks.problems import clusters
from benchmarks.pymc_peer import PRIOR, two_normals
from benchmarks.timing import header, per_iteration, row, seconds


def iterations():
    header("d", "K", "scikit-learn, ns", "daskmix, ns", "ratio")
    for d, k in [(1, 2), (2, 4), (8, 8), (16, 16)]:
        x = clusters(500_000, d, k, 3)[0]
        options = {"n_components": k, "init_params": "random_from_data", "tol": 0}

        def theirs(count, few=x[:50_000], options=options):
            mixture.BayesianGaussianMixture(**options, max_iter=count, random_state=0).fit(few)

        def ours(count, x=x, options=options):
            model = dm.BayesianGaussianMixture(**options, algorithm="em", progress=False)
            model.set_params(max_iter=count + 10).fit(x)  # up to 10, the start is settled too

        slow, fast = per_iteration(theirs, 8) / 50_000, per_iteration(ours, 30) / len(x)
        row(d, k, 1e9 * slow, 1e9 * fast, slow / fast)


def passes():
    header("rows", "d", "separation", "in use of 12", "passes", "seconds")
    small = [(200_000, *each) for each in [(1, 3), (2, 2), (2, 5), (8, 3), (16, 3)]]
    for rows, d, separation in [*small, (20_000_000, 2, 2), (20_000_000, 4, 4)]:
        x, model = clusters(rows, d, 4, separation)[0], dm.BayesianGaussianMixture(12)
        taken, _ = seconds(lambda model=model, x=x: model.set_params(progress=False).fit(x))
        row(f"{rows:,}", d, separation, model.n_active_, model.n_passes_, taken)


def sampling():
    """The same rows and priors as ``pymc_peer``."""
    x, prior = two_normals(), dm.ConjugatePrior(**PRIOR)
    model = dm.GaussianMixture(2, progress=False).fit(x)
    dm.sample_posterior(model, x[:1000], prior=prior, draws=200)  # loads the kernels
    began = time.process_time()
    taken, result = seconds(lambda: dm.sample_posterior(model, x, prior=prior))
    cpu, table = time.process_time() - began, result.summary()
    header("seconds", "CPU seconds", "least effective size", "a CPU second")
    row(taken, cpu, table.ess_bulk.min(), table.ess_bulk.min() / cpu)
    print(f"\n{table.to_string()}")


if __name__ == "__main__":
    iterations()
    passes()
    sampling()
