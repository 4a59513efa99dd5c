"""Seeded problems whose number of clusters is known."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import special_ortho_group
from sklearn.neighbors import NearestNeighbors

FEATURES = (1, 2, 2, 3, 5, 10, 20, 30)
_PROBE = 1500  # rows of each cluster, by which their distances are set
_MOST_CONFUSED = 0.004


def gaussian(rng, rows, d):
    return rng.normal(size=(rows, d))


def lognormal(rng, rows, d, sigma=0.6):
    return (rng.lognormal(0, sigma, (rows, d)) - 1) / sigma


def exponential(rng, rows, d):
    return rng.exponential(size=(rows, d)) - 1


def student(rng, rows, d, df=3):
    return rng.normal(size=(rows, d)) / np.sqrt(rng.chisquare(df, (rows, 1)) / df)


def box(rng, rows, d):
    return rng.uniform(-2, 2, (rows, d))


def banana(rng, rows, d):
    x = rng.normal(size=(rows, d))
    x[:, :2] = np.c_[2 * x[:, 0], 0.5 * x[:, 1] + x[:, 0] ** 2 - 1]
    return x


def arc(rng, rows, d):
    x, angles = rng.normal(0, 0.4, (rows, d)), rng.uniform(0, np.pi, rows)
    x[:, :2] += 4 * np.c_[np.cos(angles), np.sin(angles) - 0.6]
    return x


KINDS = {
    "Gaussian": (gaussian,),
    "skewed": (lognormal, exponential),
    "heavy-tailed": (student, partial(student, df=5)),
    "bent": (banana, arc),
    "mixed": (gaussian, lognormal, student, box, banana),
}
UNIMODAL = (
    *(gaussian, lognormal, partial(lognormal, sigma=1), exponential),
    *(student, partial(student, df=2), box, banana, arc),
)


@dataclass
class Problem:
    """Clusters of the given shapes, each under its own affine map."""

    shapes: list
    maps: list
    centres: np.ndarray
    shares: np.ndarray

    def cluster(self, k, rng, rows):
        return self.shapes[k](rng, rows, self.centres.shape[1]) @ self.maps[k] + self.centres[k]

    def draw(self, rows, seed=0):
        """(rows, d) features in random order, and their labels."""
        rng = np.random.default_rng(seed)
        labels = rng.choice(len(self.shares), rows, p=self.shares)
        x = np.empty((rows, self.centres.shape[1]))
        for k, count in enumerate(np.bincount(labels)):
            x[labels == k] = self.cluster(k, rng, count)
        return x, labels

    def confusion(self, rng):
        """The most rows of any cluster, as a share, whose nearest neighbour is in another."""
        count = len(self.shares)
        x = np.concatenate([self.cluster(k, rng, _PROBE) for k in range(count)])
        nearest = NearestNeighbors().fit(x).kneighbors(x[::3], 2)[1][:, 1] // _PROBE
        return (nearest.reshape(count, -1) != np.arange(count)[:, None]).mean(axis=1).max()


def _random_map(rng, d):
    turn = special_ortho_group.rvs(d, random_state=rng) if d > 1 else rng.choice([-1.0, 1], (1, 1))
    return rng.uniform(0.6, 1.4) * rng.uniform(0.7, 1.3, (d, 1)) * turn


def clustered(kind, seed, d=None):
    """Two to seven clusters, one with 1% of the rows, moved apart until they are distinct."""
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    d = d or max(FEATURES[seed % len(FEATURES)], 2 if kind in ("bent", "mixed") else 1)
    count = int(rng.integers(2, 8))
    shares = np.append(0.01, 0.02 + (1.01 - 0.02 * count) * rng.dirichlet(np.ones(count - 1)))
    centres = rng.normal(size=(count, d))
    while len(close := KDTree(centres).query_pairs(0.3 * np.sqrt(d), output_type="ndarray")):
        centres[close[:, 0]] = rng.normal(size=(len(close), d))
    shapes = [KINDS[kind][i] for i in rng.integers(len(KINDS[kind]), size=count)]
    maps = [_random_map(rng, d) for _ in shapes]
    problem = Problem(shapes, maps, centres * 3 / np.sqrt(d), shares / shares.sum())
    while problem.confusion(rng) > _MOST_CONFUSED:
        problem.centres *= 1.15
    return problem


def unimodal(seed):
    """One cluster."""
    rng, shape = np.random.default_rng(seed), UNIMODAL[seed % len(UNIMODAL)]
    d = max(FEATURES[seed % len(FEATURES)], 2 if shape in (banana, arc) else 1)
    return Problem([shape], [_random_map(rng, d)], np.zeros((1, d)), np.ones(1))


def _moon(rng, rows, d, radius, turn):
    x, angles = rng.normal(0, 0.07, (rows, d)), rng.uniform(0, turn, rows)
    x[:, :2] += radius * np.c_[np.cos(angles), np.sin(angles)]
    return x


def interlocked(seed):
    """Two moons, or two rings of which one lies inside the other."""
    rng, d = np.random.default_rng(seed), (2, 2, 3, 5, 10)[seed % 5]
    share, centres = rng.uniform(0.1, 0.9), np.zeros((2, d))
    if seed % 2:
        shapes = [partial(_moon, radius=radius, turn=2 * np.pi) for radius in (1, 0.45)]
    else:
        shapes, centres[1, :2] = [partial(_moon, radius=1, turn=np.pi)] * 2, (1, 0.5)
    return Problem(shapes, [np.eye(d), -np.eye(d)], centres, np.array([share, 1 - share]))


GENERATORS = {
    **{kind: partial(clustered, kind) for kind in KINDS},
    "moons and rings": interlocked,
    "unimodal": unimodal,
}
