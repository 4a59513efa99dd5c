"""The passes of a default variational fit, and the sampler's effective draws a second.

python -m benchmarks.studies.posterior
"""

import time

import daskmix as dm
from benchmarks.problems import clusters
from benchmarks.studies.pymc_peer import PRIOR, two_normals
from benchmarks.timing import header, row, seconds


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
    passes()
    sampling()
