"""Time to predict for a million rows and for one, beside scikit-learn."""

from functools import partial

from sklearn.mixture import GaussianMixture

import daskmix as dm
from benchmarks.problems import clusters
from benchmarks.timing import header, row, seconds, sized, some, target


def main():
    header("Method", "d", "K", "Rows", "daskmix, ms", "scikit-learn, ms", "Speed-up")
    for d, k in some([(2, 3), (24, 5)]):
        x = clusters(sized(1_000_000), d, k, 3)[0]
        ours = dm.GaussianMixture(k, progress=False).fit(x[:5000])
        theirs = GaussianMixture(k, random_state=0).fit(x[:5000])
        for method in ("predict", "predict_proba"):
            for rows, repeats, least in [(len(x), 3, 10), (1, 500, 1)]:
                fast, slow = (
                    1e3 * seconds(partial(getattr(model, method), x[:rows]), repeats)[0]
                    for model in (ours, theirs)
                )
                row(f"`{method}`", d, k, f"{rows:,}", fast, slow, slow / fast)
                target("speed-up", slow / fast, at_least=least)


if __name__ == "__main__":
    main()
