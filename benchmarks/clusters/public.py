"""The adjusted Rand index on labelled public data, beside three peers with their defaults.

The data are every table of labelled rows with at most 64 features that scikit-learn and R's mclust
and mlbench ship. Factors become their codes, incomplete rows and constant columns are dropped, at
most 3,000 rows are drawn, and the columns are standardised.
"""

import subprocess
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import daskmix as dm

MOST_ROWS = 3000
FROM_SKLEARN = ("iris", "wine", "breast_cancer", "digits")
FROM_R = {  # the package, the column of labels, and any that identify a row or a speaker
    "banknote": ("mclust", "Status"),
    "diabetes": ("mclust", "class"),
    "thyroid": ("mclust", "Diagnosis"),
    "BreastCancer": ("mlbench", "Class", "Id"),
    "Glass": ("mlbench", "Type"),
    "HouseVotes84": ("mlbench", "Class"),
    "Ionosphere": ("mlbench", "Class"),
    "LetterRecognition": ("mlbench", "lettr"),
    "PimaIndiansDiabetes": ("mlbench", "diabetes"),
    "Satellite": ("mlbench", "classes"),
    "Shuttle": ("mlbench", "Class"),
    "Sonar": ("mlbench", "Class"),
    "Soybean": ("mlbench", "Class"),
    "Vehicle": ("mlbench", "Class"),
    "Vowel": ("mlbench", "Class", "V1"),
    "Zoo": ("mlbench", "type"),
}
EXPORT = """
given <- commandArgs(TRUE)
data(list = given[1], package = given[2])
write.csv(data.matrix(get(given[1])), given[3], row.names = FALSE)
"""
CLUSTCOMBI = """
suppressMessages(library(mclust))
set.seed(0)
given <- commandArgs(TRUE)
found <- Mclust(as.matrix(read.csv(given[1], header = FALSE)), verbose = FALSE)
labels <- found$classification
if (found$G > 2) labels <- clustCombiOptim(clustCombi(found))$cluster.combi
write(labels, given[2], ncolumns = 1)
"""


def run_r(program, *arguments):
    subprocess.run(["Rscript", "-e", program, *map(str, arguments)], check=True)


def load(name, folder, standardised=True):
    """The (rows, d) features and the labels of one data set."""
    if name in FROM_SKLEARN:
        x, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    else:
        package, label, *others = FROM_R[name]
        if not (file := folder / f"{name}.csv").exists():
            run_r(EXPORT, name, package, file)
        table = pd.read_csv(file).dropna()
        x, labels = table.drop(columns=[label, *others]).to_numpy(float), table[label].to_numpy()
    rows = np.random.default_rng(0).permutation(len(x))[:MOST_ROWS]
    x = x[rows][:, x[rows].std(axis=0) > 0]
    return (x - x.mean(axis=0)) / x.std(axis=0) if standardised else x, labels[rows]


def hdbscan(x, folder):
    return HDBSCAN(copy=True).fit_predict(x)


def sklearn_by_bic(x, folder):
    fits = (GaussianMixture(count, random_state=0).fit(x) for count in range(1, 21))
    return min(fits, key=lambda fit: fit.bic(x)).predict(x)


def clustcombi(x, folder):
    """With the number of clusters that ``clustCombiOptim`` chooses."""
    np.savetxt(folder / "rows.csv", x, delimiter=",")
    run_r(CLUSTCOMBI, folder / "rows.csv", folder / "labels.txt")
    return np.loadtxt(folder / "labels.txt")


PEERS = {"HDBSCAN": hdbscan, "scikit-learn by BIC": sklearn_by_bic, "clustCombi": clustcombi}


def peer_labels(peer, name, x, folder):
    """A peer's labels, which are kept in the folder for the next run."""
    if not (file := folder / f"{name}.{PEERS[peer].__name__}.npy").exists():
        np.save(file, PEERS[peer](x, folder))
    return np.load(file)


def compare(folder: Path):
    """A table with a row for each data set, and a last row of means."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = {}
    for name in (*FROM_SKLEARN, *FROM_R):
        x, labels = load(name, folder)
        with warnings.catch_warnings(action="ignore"):
            found = {"MixtureClustering": dm.MixtureClustering(progress=False).fit_predict(x)}
            found |= {peer: peer_labels(peer, name, x, folder) for peer in PEERS}
        title = f"{name} ({len(x):,} x {x.shape[1]}, {len(set(labels))} classes)"
        rows[title] = {method: adjusted_rand_score(labels, own) for method, own in found.items()}
    table = pd.DataFrame(rows).T
    table.loc["Mean"] = table.mean()
    return table
