"""Every family with rows that suit it, and its density and conditional means by SciPy."""

from dataclasses import replace

import numpy as np
from scipy import stats

from daskmix.core.profile import Profile
from daskmix.core.protocols import Assignment
from daskmix.core.tile import Tile
from daskmix.families.exponential import Exponential
from daskmix.families.factor import FactorAnalyzer
from daskmix.families.gamma import Gamma
from daskmix.families.gaussian import Gaussian
from daskmix.families.independent import Independent
from daskmix.families.poisson import Poisson
from daskmix.families.prior import ConjugatePrior
from daskmix.families.structures import CODES
from daskmix.families.student import StudentT
from daskmix.gates.constant import Constant
from daskmix.mixture.model import Model

K = 3
FAMILIES = {
    **{code: Gaussian(code) for code in CODES},
    "ridge": Gaussian("EVE", reg_covar=0.1),
    "eigenvalue": Gaussian("VEV", min_eigenvalue=0.8),
    "prior": Gaussian(prior="default"),
    "own prior": Gaussian("VEI", prior=ConjugatePrior(0.5, np.arange(4), 7, [1, 2, 3, 4])),
    "separation": Gaussian("E", min_separation=4),
    "t fixed": StudentT(5),
    "t shared": StudentT("shared", "diag"),
    "t free": StudentT("free", "VEE"),
    "factors": FactorAnalyzer(2),
    "poisson": Poisson(),
    "exponential": Exponential(),
    "gamma": Gamma(),
}


def rows_for(family, rows=120, gaps=False, seed=0):
    """(rows, d) values in overlapping groups, and each row's group."""
    rng, labels = np.random.default_rng(seed), np.arange(rows) % K
    d = 1 if getattr(family, "min_separation", None) else 4
    mixing = np.eye(d) + 0.4 * rng.normal(size=(K, d, d))
    x = (
        2 * rng.normal(size=(K, d))[labels]
        + (mixing[labels] @ rng.normal(size=(rows, d, 1)))[..., 0]
    )
    if isinstance(family, Independent):
        x = rng.poisson(np.exp(x / 3) * 4) * 1.0 if family.discrete else np.exp(x / 3)
    if gaps:
        missing = rng.random(x.shape) < 0.25
        x[missing & ~missing.all(axis=1, keepdims=True)] = np.nan
    return x, labels


def tile_of(x, **fields):
    return Tile(np.array(x.T, order="C"), gaps=bool(np.isnan(x).any()), **fields)


def started(family, tile, labels, gate=None):
    """The model that one M-step from the labels gives."""
    shares = (np.arange(labels.max() + 1)[:, None] == labels) * tile.frequencies
    low, high = np.nanmin(tile.x, axis=1), np.nanmax(tile.x, axis=1)
    profile = Profile(replace(tile), len(tile), tile.frequencies.sum(), low, high)
    assignment = Assignment(shares, shares.sum(axis=1))
    parts = gate or Constant(), family
    return Model(tuple(part.start(tile, assignment, profile) for part in parts))


def _component(term, k):
    found = {name: values[k] for name, (_, values) in term.parameters().items()}
    if "loadings" in found:
        common = found["loadings"] @ found["loadings"].T
        found["covariances"] = common + np.diag(found["noise_variances"])
    return found, found.get("covariances", found.get("scales"))


def _columns(family, p):
    if isinstance(family, Poisson):
        return stats.poisson(p["rates"])
    return stats.gamma(p.get("shapes", 1), scale=1 / p["rates"])


def log_densities(family, term, x):
    """(K, rows) for the observed cells."""
    out, seen = np.empty((term.n_components, len(x))), ~np.isnan(x)
    for k in range(len(out)):
        p, matrix = _component(term, k)
        if matrix is None:
            law = _columns(family, p)
            out[k] = np.nansum(law.logpmf(x) if family.discrete else law.logpdf(x), axis=1)
            continue
        for pattern in np.unique(seen, axis=0):
            rows, marginal = (
                (seen == pattern).all(1),
                (p["means"][pattern], matrix[pattern][:, pattern]),
            )
            law = (
                stats.multivariate_t(*marginal, p["df"])
                if "df" in p
                else stats.multivariate_normal(*marginal)
            )
            out[k, rows] = law.logpdf(x[rows][:, pattern])
    return out


def conditional_means(family, term, x):
    """(K, rows, d) the rows as each component would fill them."""
    out = np.array([x] * term.n_components)
    for k, filled in enumerate(out):
        p, matrix = _component(term, k)
        means = _columns(family, p).mean() if matrix is None else p["means"]
        matrix = np.eye(len(means)) if matrix is None else matrix
        for row, seen in zip(filled, ~np.isnan(x), strict=True):
            pull = np.linalg.solve(matrix[seen][:, seen], (row - means)[seen])
            row[~seen] = means[~seen] + matrix[~seen][:, seen] @ pull
    return out
