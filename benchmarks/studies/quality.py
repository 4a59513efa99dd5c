"""The default fit against scikit-learn's best of ten starts at a tight tolerance.

Target: at least as good on 95% of the problems, and quicker on every one.

    python -m benchmarks.studies.quality
"""

import numpy as np
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

import daskmix as dm
from benchmarks.problems import clusters, flights, pixels, resampled
from benchmarks.timing import header, row, seconds
from tests.reference import table


def problems():
    """Each problem's name, rows, number of components and covariance type."""
    iris, wine = datasets.load_iris().data, datasets.load_wine().data
    cancer, faithful = datasets.load_breast_cancer().data, table("faithful.csv").to_numpy()
    digits = PCA(10, random_state=0).fit_transform(datasets.load_digits().data)
    quakes = table("quakes.csv")[["long", "lat", "depth"]].to_numpy()
    yield from [
        ("iris", iris, 2, "full"),
        ("iris", iris, 3, "full"),
        ("iris", iris, 4, "diag"),
        ("iris", iris, 4, "tied"),
        ("wine", wine, 3, "full"),
        ("wine", wine, 4, "diag"),
        ("faithful", faithful, 2, "full"),
        ("faithful", faithful, 4, "spherical"),
        ("acidity", table("acidity.csv").to_numpy(), 3, "full"),
        ("breast cancer", cancer[:, :10], 3, "full"),
        ("breast cancer", cancer, 5, "diag"),
        ("quakes", quakes, 4, "full"),
        ("quakes", quakes, 8, "full"),
        ("S&P 500", table("sp500.csv").to_numpy(), 3, "full"),
        ("digits, 10 axes", digits, 10, "full"),
        ("digits, 10 axes", digits, 10, "tied"),
        ("digits, 10 axes", digits, 15, "diag"),
        ("flights", resampled(flights(), 10_000, 1), 4, "full"),
        ("pixels", resampled(pixels(), 10_000, 1), 6, "full"),
        ("moons", datasets.make_moons(1000, noise=0.08, random_state=0)[0], 6, "full"),
        ("Swiss roll", datasets.make_swiss_roll(2000, noise=0.3, random_state=0)[0], 10, "full"),
    ]
    for rows, d, k, apart in [
        (150, 2, 3, 8),
        (500, 3, 4, 3),
        (3000, 2, 20, 5),
        (3000, 8, 8, 4),
        (5000, 20, 5, 4),
        (20_000, 2, 4, 3),
    ]:
        yield f"clusters {apart} sd apart", clusters(rows, d, k, apart, seed=rows)[0], k, "full"


def best_of_ten(x, k, covariance_type):
    """The best log-likelihood among fits with no component on the ridge or on a handful of rows."""
    best = -np.inf
    for seed in range(10):
        settings = {"covariance_type": covariance_type, "tol": 1e-6, "max_iter": 2000}
        fit = GaussianMixture(k, random_state=seed, **settings).fit(x)
        square = covariance_type in ("full", "tied")
        variances = np.linalg.eigvalsh(fit.covariances_) if square else fit.covariances_
        least_rows = x.shape[1] + 1 if covariance_type == "full" else 2
        on_ridge = variances.min() < 2e-6 < np.linalg.eigvalsh(np.atleast_2d(np.cov(x.T)))[0] / 100
        if not on_ridge and fit.weights_.min() * len(x) > least_rows:
            best = max(best, fit.score(x) * len(x))
    return best


def main():
    dm.GaussianMixture(2).fit(clusters(9000, 3, 2, 4)[0])
    header("data", "rows x d", "K", "type", "nats above scikit-learn", "ms", "times quicker")
    wins, ratios = [], []
    for name, x, k, covariance_type in problems():
        theirs, best = seconds(lambda: best_of_ten(x, k, covariance_type))  # noqa: B023
        model = dm.GaussianMixture(k, covariance_type=covariance_type, progress=False)
        ours, _ = seconds(lambda: model.fit(x), 2)  # noqa: B023
        wins.append(model.log_likelihood_ >= best - 0.01)
        ratios.append(theirs / ours)
        shape = "{} x {}".format(*x.shape)
        row(name, shape, k, covariance_type, model.log_likelihood_ - best, ours * 1e3, ratios[-1])
    print(f"\nAt least as good on {sum(wins)} of {len(wins)}.", end=" ")
    print(f"Times quicker: least {min(ratios):.1f}, median {np.median(ratios):.1f}.")


if __name__ == "__main__":
    main()
