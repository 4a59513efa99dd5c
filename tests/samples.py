"""Seeded data with known groups, and ways to compare a fit with them."""

import numpy as np
from scipy.optimize import linear_sum_assignment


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
