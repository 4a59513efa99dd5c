"""Time for one EM iteration of each family, in nanoseconds a row."""

import numpy as np

import daskmix as dm
from benchmarks.timing import header, per_iteration, row, sized, target

D = K = 8
ROWS = sized(400_000)


def nanoseconds(family, x, labels, steps=12, **roles):
    def fit(iterations):
        options = {"algorithm": "em", "tol": 0, "max_iter": iterations, "progress": False}
        dm.Mixture(family, labels.max() + 1, **options).fit(x, init_labels=labels, **roles)

    return per_iteration(fit, steps) / len(x) * 1e9


def gaussians(rows, rng):
    labels = rng.integers(K, size=rows)
    x = rng.standard_normal((rows, D))
    for k in range(K):
        shape = np.eye(D) + 0.1 * rng.normal(size=(D, D))
        x[labels == k] = x[labels == k] @ shape + rng.normal(size=D)
    return x, labels


def counts(rows, rng):
    """Rows for each family of counts, amounts and levels, and their labels."""
    labels = rng.integers(K, size=rows)
    means = rng.uniform(1, 12, (K, D))[labels]
    draws = {
        "poisson": rng.poisson(means) * 1.0,
        "exponential": rng.exponential(means),
        "gamma": rng.gamma(4, means),
        "categorical": rng.binomial(4, 0.25 + means / 24),
    }
    return draws, labels


def regressions(rows, rng):
    """A response with 7 predictors, of which the first two also decide the component."""
    x = rng.standard_normal((rows, D))
    labels = (x[:, 1:3] @ rng.normal(size=(2, K)) + rng.gumbel(size=(rows, K))).argmax(axis=1)
    x[:, 0] += 2 * labels + (x[:, 1:] * rng.normal(0, 0.3, (K, D - 1))[labels]).sum(axis=1)
    return x, labels


def time_regressions(x, labels):
    gate = {"features": [0], "covariates": ["x1", "x2"]}
    return {
        "Regression on 7 predictors": nanoseconds(dm.Regression(range(1, D)), x, labels),
        "One Gaussian feature, gated by 2 covariates": nanoseconds(
            "gaussian", x, labels, 6, **gate
        ),
    }


def times(rng):
    """Each model's name, its time, and any target for that over the full Gaussian's."""
    x, labels = gaussians(ROWS, rng)
    holed = np.where(rng.random(x.shape) < 0.1, np.nan, x)
    for name, family, rows, most in [
        ("Gaussian, full", dm.Gaussian(), x, None),
        ("Gaussian, tied", dm.Gaussian("tied"), x, None),
        ("Gaussian, diagonal", dm.Gaussian("diag"), x, None),
        ("Gaussian, full, 10% of cells missing", dm.Gaussian(), holed, 4),
        ("Student's t, `df` estimated", dm.StudentT("free"), x, 2),
        ("Factor analyser, 2 factors", dm.FactorAnalyzer(2), x, None),
    ]:
        yield name, nanoseconds(family, rows, labels), most
    draws, labels = counts(ROWS, rng)
    for name, x in draws.items():
        yield name.capitalize(), nanoseconds(name, x, labels), None
    for name, took in time_regressions(*regressions(ROWS, rng)).items():
        yield name, took, None


def main():
    header("Model", "Nanoseconds a row", "Over the full Gaussian's")
    plain = None
    for name, took, most in times(np.random.default_rng(0)):
        plain = plain or took
        row(name, took, took / plain)
        if most:
            target("over the full Gaussian's", took / plain, at_most=most)


if __name__ == "__main__":
    main()
