"""Choosing the number of components whose fits recur when the rows and the starts change.

Each size is fitted repeatedly to random parts of the sample, and two figures compare the fits.

*Neighbour agreement* is the figure of CellCharter's ``ClusterAutoK``: the mean Fowlkes-Mallows
index between the fits of one size and those of the adjacent sizes. It rises as one more component
matters less, so its peak is often beside the true size even when the clusters are far apart.

*Stability* decides. It is how well the least reproducible component of one fit is found in another,
by the Fowlkes-Mallows formula on the two components' responsibilities. A cut through a cluster
moves from fit to fit and is soft, and both lower it. Joining whole clusters may be perfectly
reproducible, so every size below the largest stable one is compared with that one.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.protocols import Family
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.core.tile import Tile
from daskmix.em.subsample import Subsample, indicators
from daskmix.mixture.model import Model
from daskmix.search import tuning
from daskmix.search.initialisation import search_subsample
from daskmix.search.moves import Moves
from daskmix.search.race import race
from daskmix.search.starts import varied_starts
from daskmix.selection.screening import FAILURES

STABLE = 0.9
"""The stability from which a size counts as stable. A cut through one cluster stays under 0.8."""
_REPEATS = 8
_ROWS = 2048  # the fewest for a fit, if the data have so many, and the most compared at once


class Agreement(NamedTuple):
    """The figures of one candidate. ``status`` is "ok", or why they are NaN."""

    stability: float
    neighbour_agreement: float
    n_parameters: int | None
    status: str


def agreements(
    sample: Subsample,
    families: Sequence[Family],
    sizes: Sequence[int],
    max_iter: int,
    rng: np.random.Generator,
) -> list[Agreement]:
    """The figures for each of the ascending ``sizes`` and, within a size, for each family."""
    rows = search_subsample(sample, min(sizes[-1], len(sample.tile)))
    count = min(max(_ROWS, len(rows.tile) // 4), math.ceil(0.75 * len(sample.tile)))
    parts = [_random_part(sample, count, rng) for _ in range(_REPEATS)]
    needed = sorted({size + step for size in sizes for step in (-1, 0, 1)} - {0})
    fits: dict[tuple[int, int], list[Model]] = {}
    for done, (part, kind) in enumerate(turns := list(product(parts, range(len(families))))):
        sample.clock.announce("repeating fits on the sample", done / len(turns))
        own_rows = part.with_parts((sample.parts[0], families[kind]))
        model: Model | None = None
        for size in needed:
            smaller = model if size - 1 in needed else None
            if model := _short_fit(own_rows, size, smaller, max_iter, rng):
                fits.setdefault((size, kind), []).append(model)
    fits = {candidate: models for candidate, models in fits.items() if len(models) > 1}

    tile, noise = rows.tile.without(KNOWN_LABELS), sample.family.background
    grid = list(product(sizes, range(len(families))))
    scored = [each for each in grid if each[0] > 1 and each in fits]
    own = {each: _weakest_match(fits[each], fits[each], tile, noise) for each in scored}
    stable = [each for each in scored if own[each] >= STABLE]
    finest = max(stable, key=lambda each: (each[0], own[each]), default=(0, 0))
    with_next = {
        (size, kind): _fowlkes_mallows(models, fits[size + 1, kind], tile)
        for (size, kind), models in fits.items()
        if (size + 1, kind) in fits
    }

    def figures(size: int, kind: int) -> Agreement:
        if not (models := fits.get((size, kind))):
            return Agreement(math.nan, math.nan, None, "failed: no fit to a part of the rows")
        if size == 1:
            return Agreement(math.nan, math.nan, models[0].n_parameters, "trivially stable")
        coarse = size < finest[0]
        stability = _weakest_match(models, fits[finest], tile, noise) if coarse else own[size, kind]
        beside = [with_next.get((each, kind), math.nan) for each in (size - 1, size)]
        return Agreement(stability, sum(beside) / 2, models[0].n_parameters, "ok")

    return [figures(*each) for each in grid]


def _random_part(sample: Subsample, rows: int, rng: np.random.Generator) -> Subsample:
    total = sample.data_summary.total_weight
    tile = sample.tile.take(rng.choice(len(sample.tile), rows, replace=False))
    return replace(sample, tile=tile.with_total_weight(total), unit=total / rows)


def _short_fit(
    rows: Subsample, size: int, smaller: Model | None, max_iter: int, rng: np.random.Generator
) -> Model | None:
    """A fit to a part of the sample, or None if it fails.

    One start splits a component of the ``smaller`` fit, as partitions overlook small clusters.
    """
    if size > len(rows.tile):
        return None
    with suppress(*FAILURES):
        starts = varied_starts(rows, size, tuning.FIRST_STARTS, rng)
        if smaller is not None:
            moves = Moves(rows, smaller, rng)
            starts += [moves.with_component(split) for split in moves.splits[:1]]
        if found := race(starts, rows, min(tuning.RARE_STEPS, max_iter)):
            return found[0].state.model
    return None


def _tables(first: Sequence[Model], second: Sequence[Model], tile: Tile, hard: bool) -> Floats:
    """(pairs, K, L) the weight that the components share, for each pair of different fits."""

    def memberships(models: Sequence[Model], piece: Tile) -> Floats:
        found = [each.posterior(replace(piece, weights=None)).assignment[0] for each in models]
        return np.vstack(
            [indicators(each.argmax(axis=0), len(each)) for each in found] if hard else found
        )

    pieces = (tile.take(slice(at, at + _ROWS)) for at in range(0, len(tile), _ROWS))
    total = sum(
        memberships(first, each) * each.frequencies @ memberships(second, each).T for each in pieces
    )
    tables = np.reshape(total, (len(first), -1, len(second), second[0].n_components)).swapaxes(1, 2)
    return tables[~np.eye(len(first), len(second), dtype=bool)]


def _fowlkes_mallows(first: Sequence[Model], second: Sequence[Model], tile: Tile) -> float:
    """The mean index between the fits' labels."""
    tables = _tables(first, second, tile, hard=True)
    both = (tables**2).sum(axis=(1, 2))
    mine, theirs = ((tables.sum(axis=axis) ** 2).sum(axis=1) for axis in (1, 2))
    return float(np.mean(both / np.sqrt(mine * theirs)))


def _weakest_match(
    first: Sequence[Model], second: Sequence[Model], tile: Tile, noise: int
) -> float:
    """The median, over pairs of fits, of the worst of the components' best matches."""
    tables = _tables(first, second, tile, hard=False)
    counts = tables.sum(axis=2, keepdims=True) * tables.sum(axis=1, keepdims=True)
    matches = tables / np.sqrt(np.maximum(counts, 1e-300))
    matches = matches[:, : matches.shape[1] - noise, : matches.shape[2] - noise]
    return float(np.median(np.minimum(*(matches.max(axis=axis).min(axis=1) for axis in (1, 2)))))
