"""Seeded data with known groups, and ways to compare a fit with them."""

import functools

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import daskmix as dm


def blobs(sizes, means, spreads=1.0, seed=0):
    """Shuffled rows of axis-aligned Gaussians, and their labels."""
    rng, means = np.random.default_rng(seed), np.array(means, float).reshape(len(sizes), -1)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    spreads = np.broadcast_to(spreads, means.shape)
    return means[labels] + spreads[labels] * rng.standard_normal(means[labels].shape), labels


def three_blobs(rows=900, apart=4.0, seed=0):
    sizes = [rows // 2, rows // 3, rows - rows // 2 - rows // 3]
    return blobs(sizes, apart * np.array([[0, 0, 0], [1, 0.3, 0], [0.4, 1, 0.6]]), seed=seed)


def accuracy(found, true):
    """The share of rows labelled rightly, under the best matching of components to groups."""
    table = np.zeros((max(found.max(), true.max()) + 1,) * 2)
    np.add.at(table, (found, true), 1)
    return table[linear_sum_assignment(-table)].sum() / len(true)


def two_moons(rows=1500, seed=0, upper=0.5, lean=0.0):
    """A table of two bent clusters, and its labels. ``lean`` moves rows along the upper one."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(rows) >= upper).astype(int)
    angles = np.pi * rng.random(rows) ** np.where(labels, 1, 1 + lean)
    x = np.cos(angles) * (1 - 2 * labels) + labels
    y = np.sin(angles) * (1 - 2 * labels) + 0.1 * labels
    return pd.DataFrame(rng.normal(np.c_[x, y], 0.07), columns=["x", "y"]), labels


@functools.cache
def clustered_moons(rows=1500):
    """A model of three components to each of two clusters, with the rows and labels of its fit."""
    table, labels = two_moons(rows=rows)
    thirds = table.x.groupby(labels).transform(lambda x: pd.qcut(x, 3, labels=False))
    mixture = dm.GaussianMixture(6, tol=1e-4).fit(table, init_labels=3 * labels + thirds)
    return dm.combine(mixture, table), table, labels
