"""Measure MixtureClustering with no arguments: python -m benchmarks.clusters SECTION."""

import argparse
import importlib.util
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score

import daskmix as dm
from benchmarks.clusters import public
from benchmarks.clusters.problems import GENERATORS, clustered
from benchmarks.timing import header, row, seconds, target

HDBSCANS = {"fast_hdbscan": "fast_hdbscan", "hdbscan": "hdbscan", "scikit-learn": "sklearn.cluster"}
KINDS_AT_SCALE = ("Gaussian", "skewed", "heavy-tailed", "bent")


def fit(x):
    return dm.MixtureClustering(progress=False).fit(x)


def shapes(options):
    """The constants were chosen on seeds below 300."""
    header("Clusters", "Problems", "True number", "Also an index over 0.97", "Median index")
    for kind, generate in GENERATORS.items():
        right, indices = [], []
        for seed in range(options.seed, options.seed + options.problems):
            x, labels = generate(seed).draw(options.rows or 20_000)
            model = fit(x)
            right.append(model.n_clusters_ == labels.max() + 1)
            indices.append(adjusted_rand_score(labels, model.labels_))
        good = np.logical_and(right, np.greater(indices, 0.97))
        row(kind, len(right), sum(right), good.sum(), f"{np.median(indices):.3f}")


def labelled(options):
    """It needs Rscript, with mclust and mlbench."""
    table = public.compare(options.cache)
    header("Data", *table.columns)
    for name, indices in table.iterrows():
        row(name, *(f"{index:.2f}" for index in indices))


def scale(options):
    """Ten features. ``--rows 20000000`` needs about 5 GB."""
    header("Clusters", "Rows", "True number", "Found", "Index", "Components", "Passes", "Seconds")
    for kind in KINDS_AT_SCALE:
        for rows in (20_000, options.rows or 10_000_000):
            x, labels = clustered(kind, options.seed, 10).draw(rows)
            time, model = seconds(partial(fit, x))
            index = f"{adjusted_rand_score(labels, model.labels_):.3f}"
            found = model.n_clusters_, index, model.n_components_, model.n_passes_
            row(kind, f"{rows:,}", labels.max() + 1, *found, time)
        target("passes", model.n_passes_, at_most=25)


def speed(options):
    """Ten features, against whichever HDBSCAN is quickest on 30,000 of the rows."""
    header("Clusters", "Seconds", "Index", "Peer", "Its seconds", "Its index", "Ratio")
    peers = {
        name: importlib.import_module(module).HDBSCAN()
        for name, module in HDBSCANS.items()
        if importlib.util.find_spec(module)
    }
    for kind in options.kinds:
        x, labels = clustered(kind, options.seed, 10).draw(options.rows or 1_000_000)
        time, model = seconds(partial(fit, x), 2)
        trials = {
            name: seconds(partial(peer.fit, x[:30_000]), 2)[0] for name, peer in peers.items()
        }
        name = min(trials, key=trials.get)
        theirs, found = seconds(partial(peers[name].fit_predict, x))
        indices = [f"{adjusted_rand_score(labels, each):.3f}" for each in (model.labels_, found)]
        row(kind, time, indices[0], name, theirs, indices[1], theirs / time)
        target("times faster", theirs / time, at_least=20)


def main():
    sections = {each.__name__: each for each in (shapes, labelled, scale, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=sections)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--seed", type=int, default=300)
    parser.add_argument("--problems", type=int, default=24, help="of each kind")
    parser.add_argument("--kinds", nargs="+", default=["Gaussian", "skewed"], help="for speed")
    cache = Path(tempfile.gettempdir(), "daskmix-clusters")
    parser.add_argument("--cache", type=Path, default=cache, help="for data and the peers' labels")
    options = parser.parse_args()
    sections[options.section](options)


if __name__ == "__main__":
    main()
