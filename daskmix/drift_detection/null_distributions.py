"""How far the measures of drift move by chance, estimated from sampled and simulated rows."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
from scipy import special

from daskmix.core.arrays import Flags, Floats
from daskmix.core.tile import Tile
from daskmix.data.encoding.covariates import Categories, Knots, Periodic
from daskmix.data.encoding.encoder import Encoding
from daskmix.drift_detection.statistics import ParameterVector, SumsQuery
from daskmix.kernels.eigen import eigh
from daskmix.mixture.model import Expectation

_BATCHES = 96
_MOST_OVERLAP = 0.98  # components that coincide say nothing of their own shares
_RIDGE = 1e-3  # a component that few batches hold gets no slope


def systematic_resample(sample: Tile, rows: int, rng: np.random.Generator) -> Tile:
    """Unweighted rows in random order, with each of the sample's in proportion to its weight."""
    ends = np.cumsum(sample.frequencies)
    chosen = np.searchsorted(ends, (np.arange(rows) + 0.5) * (ends[-1] / rows))
    return replace(sample.take(rng.permutation(chosen)), weights=None)


def overlap_correction(simulated: Tile, query: SumsQuery) -> Floats:
    """(K, K) from a change in the mean responsibilities to the change in the shares behind it.

    Where components overlap, a row that changes sides moves its responsibilities by less than 1.
    """

    def label_covariance(p: Floats) -> Floats:
        return (np.diag(p.sum(axis=1)) - p @ p.T) / p.shape[1]

    values, vectors = eigh(label_covariance(query.priors(simulated)))
    vectors, roots = vectors[:, values > 1e-12], np.sqrt(values[values > 1e-12])
    overlap = label_covariance(query.grouping.sum(query.model.posterior(simulated).assignment[0]))
    lost, turn = eigh((vectors / roots).T @ overlap @ (vectors / roots))
    gains = 1 / (1 - np.clip(lost, 0, _MOST_OVERLAP))
    return (vectors * roots) @ (turn * gains) @ turn.T @ (vectors / roots).T


@dataclass(frozen=True)
class Variation:
    """One row's effect on the mean log-likelihood, and then on each entry, at given shares."""

    spreads: Floats
    skews: Floats
    slopes: Floats
    """(K, 1 + entries) how each follows the excess of the shares."""
    precision: Floats
    """(K, K) the slopes' covariance, in units of the squared spreads."""
    shares: Floats
    """(K,) the groups' shares of the rows from which this was estimated."""
    df: int

    @classmethod
    def among(cls, tile: Tile, query: SumsQuery, entries: ParameterVector) -> "Variation":
        """Estimate it by adding each batch of the rows to all of them, and seeing what moves."""
        model, total, components = query.model, query.grouping.sum, len(query.grouping.labels)
        count = _BATCHES + 2 * components
        size = max(len(tile) // count, 1)
        batches = [tile.take(np.arange(i * size, (i + 1) * size) % len(tile)) for i in range(count)]
        found = [model(batch) for batch in batches]
        whole: Expectation = reduce(add, found)
        priors = [query.priors(batch).mean(axis=1) for batch in batches]
        x = np.array([total(each.counts) for each in found]) / size - priors
        fits = [each.log_likelihood / size for each in found]
        y = np.column_stack([fits, [(count + 1) * entries.implied_by(whole + e) for e in found]])
        x, y = ((each - each.mean(axis=0)) * np.sqrt(size) for each in (x, y))
        precision = np.linalg.inv(x.T @ x + count * _RIDGE * np.eye(components))
        slopes = precision @ x.T @ y
        y -= x @ slopes
        df = count - components
        spreads = np.sqrt((y**2).sum(axis=0) / df)
        skews = ((y / np.where(spreads > 0, spreads, 1)) ** 3).mean(axis=0) * np.sqrt(size)
        return cls(
            spreads, np.abs(skews), slopes, precision, total(whole.counts) / (count * size), df
        )


def p_values(
    change: Floats, error: Floats, skew: Floats, allowance: Floats | float = 0, df: float = 1e6
) -> Floats:
    """Two-sided p-values for a change, of which ``allowance`` may be bias.

    Both tails are given the heavy side of the skew (Wilson and Hilferty's cube root), as an error
    that is estimated from the same rows turns the skew round.
    """
    z = np.maximum(np.abs(change) - allowance, 0) / np.maximum(error, 1e-300)
    skew = np.maximum(skew, 1e-6)
    with np.errstate(over="ignore"):
        z = np.minimum(z, 6 / skew * (np.cbrt(1 + skew * z / 2) - 1) + skew / 6)
    return 2 * special.stdtr(df, -z)


def count_p_values(
    new: Floats, rows: Floats, old: Floats, old_rows: Floats | float, bounded: Flags | bool
) -> Floats:
    """Two-sided p-values for two rates of events per row, valid however few the events are.

    Given their total, the new rows' events are binomial (Przyborowski and Wilenski, 1940).
    A ``bounded`` rate is a probability, of which the rarer outcome is counted.
    """
    flip = bounded & (new * rows + old * old_rows > (rows + old_rows) / 2)
    now, then = (np.maximum(np.where(flip, 1 - rate, rate), 0) for rate in (new, old))
    now, then, total = now * rows, then * old_rows, rows + old_rows
    more = special.betainc(np.maximum(now, 1e-100), then + 1, rows / total)
    fewer = special.betainc(np.maximum(then, 1e-100), now + 1, old_rows / total)
    return np.minimum(2 * np.minimum(more, fewer), 1)


def leverage(encoding: Encoding, means: Floats, overall: Floats) -> float:
    """How many times less sure the gate is at a period's covariates than at those of the fit.

    It is one plus the squared distance of the design's (q,) ``means`` from the training rows'.
    A model file holds only each covariate's centre and scale, or its quantiles. Cycles are taken
    as evenly covered, and a level as no more common than evenly or than ``overall`` in new data.
    """
    total = 1.0
    for covariate, place in encoding.design.places:
        own = means[place]
        if isinstance(covariate, Categories):
            own, usual = (np.append(each, 1 - each.sum()) for each in (own, overall[place]))
            total += (own**2 / np.clip(usual, 1e-12, 1 / len(own))).sum() - 1
        elif isinstance(covariate, Periodic):
            total += 2 * float(own @ own)
        elif knots := covariate.knots if isinstance(covariate, Knots) else covariate.quantiles:
            places = np.linspace(0, len(knots) - 1, 16 * len(knots))
            design = covariate.encode(np.interp(places, np.arange(len(knots)), knots))
            offset = own - design.mean(axis=1)
            total += float(offset @ np.linalg.lstsq(np.atleast_2d(np.cov(design)), offset)[0])
        else:
            total += float(own @ own)
    return float(total)
