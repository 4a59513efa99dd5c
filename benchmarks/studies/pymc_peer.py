"""PyMC's NUTS on a mixture of two normals. It needs PyMC, but not daskmix.

python benchmarks/studies/pymc_peer.py [DRAWS]
"""

import json
import sys

import numpy as np

PRIOR = {"shrinkage": 0.01, "mean": 0.0, "dof": 3.0, "scale": 1.0}
SHARE, MEANS, SPREADS = 0.3, [0.0, 3.0], [1.0, 1.2]


def two_normals(rows=100_000):
    rng = np.random.default_rng(0)
    labels = (rng.random(rows) > SHARE).astype(int)
    return rng.normal(np.take(MEANS, labels), np.take(SPREADS, labels))


def main(draws=300):
    import arviz as az
    import pymc as pm

    with pm.Model():
        weights = pm.Dirichlet("weights", np.ones(2))
        variances = pm.InverseGamma("covariances", PRIOR["dof"] / 2, PRIOR["scale"] / 2, shape=2)
        means = pm.Normal("means", PRIOR["mean"], (variances / PRIOR["shrinkage"]) ** 0.5, shape=2)
        pm.NormalMixture("x", weights, means, sigma=variances**0.5, observed=two_normals())
        # Like daskmix's, its chains start at the answer.
        start = {"weights": [SHARE, 1 - SHARE], "means": MEANS, "covariances": np.square(SPREADS)}
        found = pm.sample(
            draws,
            tune=200,
            chains=2,
            cores=1,
            init="adapt_diag",
            initvals={name: np.array(values) for name, values in start.items()},
            random_seed=0,
            progressbar=False,
        )
    table = az.summary(found, ["weights", "means", "covariances"], round_to="none")
    seconds = float(found.sample_stats.process_time_diff.sum())  # of the kept draws alone
    columns = {name: table[name].tolist() for name in ("mean", "sd", "ess_bulk")}
    print(json.dumps(columns | {"cpu_seconds": seconds}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
