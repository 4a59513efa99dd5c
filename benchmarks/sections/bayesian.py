"""Time for one iteration of variational Bayes, in nanoseconds a row, beside scikit-learn."""

from sklearn import mixture

import daskmix as dm
from benchmarks.problems import clusters
from benchmarks.timing import header, per_iteration, row, sized, some


def main():
    header("d", "K", "daskmix", "scikit-learn", "Speed-up")
    for d, k in some([(1, 2), (2, 4), (8, 8)]):
        x = clusters(sized(500_000), d, k, 3)[0]
        options = {"n_components": k, "init_params": "random_from_data", "tol": 0}

        def theirs(count, few=x[:50_000], options=options):
            mixture.BayesianGaussianMixture(**options, max_iter=count, random_state=0).fit(few)

        def ours(count, x=x, options=options):
            model = dm.BayesianGaussianMixture(**options, algorithm="em", progress=False)
            model.set_params(max_iter=count + 10).fit(x)  # up to 10, the start is settled too

        slow, fast = per_iteration(theirs, 8) / sized(50_000), per_iteration(ours, 30) / len(x)
        row(d, k, 1e9 * fast, 1e9 * slow, slow / fast)


if __name__ == "__main__":
    main()
