"""The gate's weights, averaged over covariates that are not given.

The average runs over *points*: a tile with covariates and weights, but no features. They are
either rows that the user gave, or the made-up rows that a model keeps in place of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from daskmix.core.arrays import Floats, Integers
from daskmix.core.design import lacking_key
from daskmix.core.protocols import GateTerm, LogDensity
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for
from daskmix.kernels.design import Design, indicator_columns

_PAIRS = 2**17  # of a row and a point, held at once
_UNDERFLOW = 1e-200
_MOST_ROWS, _MOST_VALUES = 2**15, 2**21  # that are summarised
_STRATA, _SLICES = 32, 16
_ROWS_A_STRATUM, _ROWS_A_SLICE = 20, 5  # the fewest, so that no point is one person's row
_POWER_STEPS = 4


def average_softmax(own: Floats, others: Floats, weights: Floats) -> Floats:
    """(K, n) the weighted sum of softmax(own + other), for (K, n) and (K, m) logits.

    The exponential of a sum is a product, so the n m softmaxes are two products of matrices.
    """
    left, right = (np.exp(logits - logits.max(axis=0)) for logits in (own, others))
    sums, step = np.empty_like(left), max(_PAIRS // len(weights), 16)
    for first in range(0, own.shape[1], step):
        some = slice(first, first + step)
        totals = right.T @ left[:, some]
        lost = np.flatnonzero(totals.min(axis=0) < _UNDERFLOW) + first
        totals += _UNDERFLOW**1.5
        sums[:, some] = left[:, some] * ((right * weights) @ np.reciprocal(totals, out=totals))
        for at in lost:
            sums[:, at] = special.softmax(own[:, at, None] + others, axis=0) @ weights
    return sums


def only(coefficients: Floats, columns: Integers) -> Floats:
    """The (K, q) coefficients, with zeros outside the given columns."""
    kept = np.zeros_like(coefficients)
    kept[:, columns] = coefficients[:, columns]
    return kept


@dataclass(frozen=True)
class AveragedGate:
    """Stands in for a gate's term in predictions, for tiles that flag their missing covariates."""

    term: GateTerm
    columns: Mapping[str, Integers]
    """Each covariate's columns."""
    points: Tile | None
    overall: Floats
    """(K,) the weights of a row that lacks any covariate, if there are no points."""

    @property
    def n_components(self) -> int:
        return self.term.n_components

    @property
    def n_parameters(self) -> int:
        return self.term.n_parameters

    @property
    def width(self) -> int:
        return self.term.width

    def design_coefficients(self) -> Floats:
        return self.term.design_coefficients()

    def log_density(self, tile: Tile) -> LogDensity:
        found = self.term.log_density(tile)
        if not (names := [name for name in self.columns if lacking_key(name) in tile.inputs]):
            return found
        kernels = kernels_for(tile.x)
        logs, xp = kernels.to_host(found.by_both), kernels.namespace(tile.x)
        tile = replace(tile, x=tile.x[:0]).take(slice(None), kernels.to_host)
        flags = np.array([tile.inputs[lacking_key(name)] for name in names])
        rows = np.flatnonzero(flags.any(axis=0))
        rows = rows[np.lexsort(flags[:, rows])]
        changes = np.diff(flags[:, rows], axis=1).any(axis=0)
        for alike in np.split(rows, np.flatnonzero(changes) + 1) if len(rows) else []:
            lacking = [self.columns[names[at]] for at in np.flatnonzero(flags[:, alike[0]])]
            weights = self._average(tile.take(alike), np.concatenate(lacking))
            logs[:, alike] = np.log(np.maximum(weights, 1e-300))
        return LogDensity(xp.asarray(logs))

    def _average(self, tile: Tile, lacking: Integers) -> Floats:
        if self.points is None:
            return self.overall[:, None]
        averaged = only(coefficients := self.design_coefficients(), lacking)
        others, weights = _distinct(Design(self.points).apply(averaged), self.points.frequencies)
        own = Design(tile).apply(coefficients - averaged)
        return average_softmax(own, others, weights / weights.sum())


def _distinct(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The different columns of (any, m) values, and the total weight of each."""
    order = np.lexsort(values)
    firsts = np.flatnonzero(np.append(True, np.diff(values[:, order], axis=1).any(axis=0)))
    return values[:, order[firsts]], np.add.reduceat(weights[order], firsts)


def summary_points(
    sample: Tile, coefficients: Floats, columns: Mapping[str, Integers]
) -> dict[str, Any]:
    """A few hundred made-up rows with the joint distribution of a sample's covariates, as JSON.

    The sample is cut into strata, within which the covariates' effects on the log odds vary
    little. There, each covariate is cut into slices of equal weight. A point takes the mean or the
    middle level of one slice of each covariate, and the slices are paired at random.
    """
    rows = min(_MOST_ROWS, _MOST_VALUES // len(columns))
    sample = replace(sample, x=sample.x[:0], inputs={}).take(slice(rows))
    design, weights = Design(sample), sample.frequencies / sample.frequencies.sum()
    centred = coefficients - coefficients.mean(axis=0)
    scores = np.array([_leading(design.apply(only(centred, own))) for own in columns.values()])
    strata = _strata(scores, weights)
    counts = [min(max(len(own) // _ROWS_A_SLICE, 1), _SLICES) for own in strata]
    shares = np.repeat([weights[own].sum() for own in strata] / np.array(counts), counts)
    edges, stratum = np.append(0, shares.cumsum()), np.repeat(range(len(strata)), counts)

    numbers, codes = (() if own is None else own for own in (sample.covariates, sample.codes))
    numeric = len(numbers)
    places = indicator_columns(numeric, sample.levels)
    starts = [place.start for place in places]
    points, rng = np.zeros((numeric + len(starts), len(shares))), np.random.default_rng(0)
    for own, score in zip(columns.values(), scores, strict=True):
        order = np.concatenate([rows[score[rows].argsort()] for rows in strata])
        totals = np.append(0, weights[order].cumsum())
        shuffled = np.lexsort([rng.random(len(shares)), stratum])
        if len(own) and own[0] <= numeric:
            for at in own - 1:
                sums = np.append(0, (numbers[at] * weights)[order].cumsum())
                points[at] = (np.diff(np.interp(edges, totals, sums)) / shares)[shuffled]
        elif len(own):  # a covariate with one level has no column
            at = int(np.searchsorted(starts, own[0], "right")) - 1
            middles = totals[1:-1].searchsorted(edges[:-1] + shares / 2)
            points[numeric + at] = codes[at][order[middles[shuffled]]]
    points, shares = _distinct(points.round(6), shares)
    # The slices' middles miss most of many levels, so the weights make up their mean effect.
    for place, own, chosen in zip(places, codes, points[numeric:].astype(int), strict=True):
        logits = np.pad(centred[:, place], [(0, 0), (1, 0)])
        shares = _calibrated(shares, logits[:, chosen], logits[:, own] @ weights)
    return {
        "weights": shares.tolist(),
        "numbers": points[:numeric].tolist(),
        "levels": points[numeric:].astype(int).tolist(),
    }


def _calibrated(shares: Floats, values: Floats, target: Floats) -> Floats:
    """Shares that are tilted, by at most half, so that (any, m) values have nearly this mean."""
    offsets = values - (values @ shares)[:, None]
    tilt = np.linalg.lstsq((offsets * shares) @ offsets.T, target - values @ shares, rcond=1e-6)[0]
    tilted = shares * (1 + np.clip(tilt @ offsets, -0.5, 0.5))
    return tilted / tilted.sum()


def restore_points(saved: Mapping[str, Any], like: Tile) -> Tile:
    """The tile of ``summary_points``. ``like`` is any tile of the same encoding."""
    weights = np.array(saved["weights"], np.float64)
    numeric = 0 if like.covariates is None else len(like.covariates)
    numbers = np.array(saved["numbers"], np.float64).reshape(numeric, len(weights))
    codes = np.array(saved["levels"], np.int64).reshape(len(like.levels), len(weights))
    if not (  # the kernels look levels up unchecked
        weights.ndim == 1
        and 0 < weights.min() <= weights.max() < 2
        and (abs(numbers) < 1e250).all()
        and ((codes >= 0) & (np.array(like.levels) > codes.T).T).all()
    ):
        raise ValueError("the covariates' distribution is not as a fit leaves it")
    x = np.empty((0, len(weights)))
    return Tile(x, weights, numbers if numeric else None, codes, like.levels)


def _leading(values: Floats) -> Floats:
    """(n,) the scores of (any, n) values on about their first principal axis."""
    centred = values - values.mean(axis=1, keepdims=True)
    scores = centred[np.einsum("ij,ij->i", centred, centred).argmax()]
    for _ in range(_POWER_STEPS):
        axis = centred @ (scores / (abs(scores).max() or 1))
        scores = axis / (np.linalg.norm(axis) or 1) @ centred
    return scores


def _strata(scores: Floats, weights: Floats) -> Sequence[Integers]:
    """Split the rows again and again, always the stratum whose (c, n) scores scatter most."""
    scores = np.clip(scores, *np.quantile(scores, [0.001, 0.999], axis=1, keepdims=True))

    def halved(rows: Integers) -> tuple[float, Integers, list[Integers]]:
        along = _leading(scores.take(rows, axis=1))
        fewest = min(_ROWS_A_STRATUM, len(rows) // 2)  # so a long tail is cut further in
        middle = np.clip(0, *np.sort(along)[[max(fewest - 1, 0), -fewest - 1]])
        halves = [rows[along > middle], rows[along <= middle]]
        if min(map(len, halves)) < _ROWS_A_STRATUM:
            return 0.0, rows, halves
        return float(along**2 @ weights[rows]), rows, halves

    strata = [halved(np.arange(len(weights)))]
    while len(strata) < _STRATA and strata[-1][0] > 0:
        strata += map(halved, strata.pop()[2])
        strata.sort(key=lambda each: each[0])
    return [rows for _, rows, _ in strata]
