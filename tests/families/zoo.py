"""Every family with rows that suit it, and its density and conditional means by SciPy."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from daskmix.core.data_summary import DataSummary
from daskmix.core.protocols import Assignment
from daskmix.core.queries import drive
from daskmix.core.tile import Tile
from daskmix.engine.tiling import TileEngine
from daskmix.families.categorical import Categorical
from daskmix.families.factor import FactorAnalyzer
from daskmix.families.gaussian.family import Gaussian
from daskmix.families.gaussian.prior import ConjugatePrior
from daskmix.families.gaussian.structures import CODES
from daskmix.families.independent import Independent
from daskmix.families.independent.exponential import Exponential
from daskmix.families.independent.gamma import Gamma
from daskmix.families.independent.poisson import Poisson
from daskmix.families.mixed import Mixed
from daskmix.families.noise import Noisy
from daskmix.families.regression import Regression
from daskmix.families.student import StudentT
from daskmix.fitting.data_summary import with_totals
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
LEVELS = 3
BY_COLUMN = {
    "categorical": Categorical(),
    "regression": Regression(["x1", "x2"]),
    "shared regression": Regression(["x1"], shared_variance=True),
    "mixed": Mixed([(("x0", "x1"), Gaussian()), (("x2",), Poisson()), (("x3",), Categorical())]),
}
NOISY = {"noise": Noisy(Gaussian("VEV")), "gamma noise": Noisy(Gamma(), 50.0)}
EVERY = FAMILIES | BY_COLUMN | NOISY


def levels_for(family, d):
    """How many levels each column has. A regression's second predictor is categorical."""
    coded = {Categorical: range(d), Regression: [2], Mixed: [3]}.get(type(family), [])
    return [LEVELS * (j in coded) for j in range(d)]


def as_input(family, x):
    """The rows as a user would give them."""
    if not isinstance(family, Regression):
        return x
    table = pd.DataFrame(x).add_prefix("x")
    return table.astype({name: "category" for name in table if name == "x2"})


def rows_for(family, rows=120, gaps=False, seed=0):
    """(rows, d) values in overlapping groups, and each row's group."""
    rng, labels, family = np.random.default_rng(seed), np.arange(rows) % K, family.foreground()
    d = 1 if getattr(family, "min_separation", None) else 4
    d = 1 + len(family.conditions) if family.conditions else d
    mixing = np.eye(d) + 0.4 * rng.normal(size=(K, d, d))
    x = (
        2 * rng.normal(size=(K, d))[labels]
        + (mixing[labels] @ rng.normal(size=(rows, d, 1)))[..., 0]
    )
    if isinstance(family, Independent):
        x = rng.poisson(np.exp(x / 3) * 4) * 1.0 if family.discrete else np.exp(x / 3)
    if isinstance(family, Mixed):
        x[:, 2] = rng.poisson(np.exp(x[:, 2] / 3) * 4)
    for j in np.flatnonzero(levels_for(family, d)):
        x[:, j] = np.digitize(x[:, j] + 3 * rng.normal(size=rows), np.quantile(x[:, j], [0.3, 0.6]))
    if gaps:
        missing = rng.random(x.shape) < 0.25
        missing[:, 1:] &= not family.conditions
        x[missing & ~missing.all(axis=1, keepdims=True)] = np.nan
    return x, labels


def tile_of(x, **fields):
    return Tile(np.array(x.T, order="C"), gaps=bool(np.isnan(x).any()), **fields)


def started(family, tile, labels, gate=None):
    """The model that one M-step from the labels gives."""
    shares = (np.arange(labels.max() + 1)[:, None] == labels) * tile.frequencies
    low, high = np.nanmin(tile.x, axis=1), np.nanmax(tile.x, axis=1)
    data_summary = DataSummary(replace(tile), len(tile), tile.frequencies.sum(), low, high)
    data_summary.names = tuple(f"x{j}" for j in range(len(low)))
    data_summary.levels = tuple(tuple(range(count)) for count in levels_for(family, len(low)))
    data_summary = drive(with_totals(data_summary, family.wants), TileEngine(tile))
    assignment = Assignment(shares, shares.sum(axis=1))
    parts = gate or Constant(), family
    return Model(tuple(part.start(tile, assignment, data_summary) for part in parts))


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


def _members(family, term, x):
    for (names, member), own in zip(family.groups, term.terms, strict=True):
        yield member, own, x[:, [int(name[1:]) for name in names]]


def _fitted(term, x):
    indicators = [x[:, j] == level for j in range(2, x.shape[1]) for level in range(1, LEVELS)]
    return term.parameters()["coefficients"][1] @ np.array([np.ones(len(x)), x[:, 1], *indicators])


def log_densities(family, term, x):
    """(K, rows) for the observed cells."""
    out, seen = np.empty((term.n_components, len(x))), ~np.isnan(x)
    if isinstance(family, Noisy):
        return np.vstack([log_densities(family.inner, term.inner, x), seen @ -term.log_sides])
    if isinstance(family, Mixed):
        return sum(log_densities(*each) for each in _members(family, term, x))
    if isinstance(family, Regression):
        law = stats.norm(_fitted(term, x), np.sqrt(term.parameters()["variances"][1])[:, None])
        return np.nan_to_num(law.logpdf(x[:, 0]))
    if isinstance(family, Categorical):
        indicators = x[:, :, None] == np.arange(LEVELS)
        return np.log(term.parameters()["probabilities"][1]) @ indicators.reshape(len(x), -1).T
    for k in range(len(out)):
        p, matrix = _component(term, k)
        if matrix is None:
            law = _columns(family, p)
            out[k] = np.nansum(law.logpmf(x) if family.discrete else law.logpdf(x), axis=1)
            continue
        out[k] = 0
        for pattern in np.unique(seen[seen.any(axis=1)], axis=0):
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
    if isinstance(family, Noisy):
        middle = (np.nanmin(x, axis=0) + np.nanmax(x, axis=0)) / 2
        own = conditional_means(family.inner, term.inner, x)
        return np.array([*own, np.where(np.isnan(x), middle, x)])
    if isinstance(family, Mixed):
        return np.dstack([conditional_means(*each) for each in _members(family, term, x)])
    if isinstance(family, Regression):
        return np.where(np.isnan(x), _fitted(term, x)[:, :, None], out)
    if isinstance(family, Categorical):
        means = term.probabilities.reshape(len(out), 1, -1, LEVELS) @ np.arange(LEVELS)
        return np.where(np.isnan(x), means, out)
    for k, filled in enumerate(out):
        p, matrix = _component(term, k)
        means = _columns(family, p).mean() if matrix is None else p["means"]
        matrix = np.eye(len(means)) if matrix is None else matrix
        for row, seen in zip(filled, ~np.isnan(x), strict=True):
            pull = np.linalg.solve(matrix[seen][:, seen], (row - means)[seen])
            row[~seen] = means[~seen] + matrix[~seen][:, seen] @ pull
    return out
