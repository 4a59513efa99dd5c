"""The search for the best maximum on a subsample: varied starts, then moves from the best."""

from collections.abc import Callable

import numpy as np

from daskmix.fitting.assurance import Assurance
from daskmix.fitting.growths import Growth
from daskmix.fitting.moves import Moves
from daskmix.fitting.starts import k_means_of, varied_starts, with_spares
from daskmix.fitting.subset import Subset
from daskmix.fitting.tournament import Entrant, tournament

_LEAST_GAIN = 0.3  # the least gain that counts, in nats of the subsample's own rows
_FIRST_STARTS = 4
_MANY_COMPONENTS = 12  # from this many components, random starts seldom place them all
_PASSES, _OPERATIONS = 100, 1e12  # the budget is the larger of these two
_STEPS_EACH = 60  # the assumed cost of one start or one round of moves


def _effort(subset: Subset, components: int) -> int:
    """A level of effort from 0 to 3. It rises with the components, and is low for tiny fits."""
    cheap = subset.profile.rows >= 100 * len(subset.tile)  # compared with one full pass
    return min(components // 3 + int(cheap), int(len(subset.tile) * components / 2000), 3)


def _affordable(subset: Subset, entrant: Entrant) -> int:
    """How many starts, or rounds of moves, to pay for. This binds only on very large models."""
    passes = max(_PASSES * subset.profile.rows, _OPERATIONS / entrant.point.model.n_parameters)
    return max(int(passes / len(subset.tile) / _STEPS_EACH), 1)


def search(
    subset: Subset, components: int, starts: int | None, max_iter: int, rng: np.random.Generator
) -> list[Entrant]:
    """Return the best maxima found on the subsample, the best first.

    Unless the user fixed the number of ``starts``, a few are tried first, and the stopping rule
    decides whether further starts and moves are needed.
    """
    if components == 1:
        return subset.drive(
            tournament([subset.model_from_shares(np.ones((1, len(subset.tile))))], subset, 0)
        )
    models = varied_starts(subset, components, starts or _FIRST_STARTS, rng)
    if components >= _MANY_COMPONENTS and not starts:
        partition = with_spares(k_means_of(10), 0.5)
        labels = partition(subset.embedding, subset.clustered, components, rng)
        models.append(subset.model_from_labels(labels, components))
    found, persevere = subset.drive(tournament(models, subset, max_iter)), True
    if not starts:
        found, assurance = _repair(subset, found, max_iter, rng)
        best = found[0]
        if assurance.is_final(agreed=best.votes > 1 or len(models) == 1):
            best.margin = assurance.margin
            return [best]
        persevere = not assurance.is_likely_final()
        more = 4 + 4 * _effort(subset, components) if persevere else 4
        more = min(more, _affordable(subset, best) - _FIRST_STARTS)
        models = varied_starts(subset, components, max(more, 0), rng, _FIRST_STARTS)
        found = subset.drive(tournament(models, subset, max_iter, found))
    found = improve(subset, found, max_iter, rng, persevere)
    if not subset.is_all:
        found[0].margin = Assurance(subset, found[0].point, rng).margin
    return found


def _repair(
    subset: Subset, found: list[Entrant], max_iter: int, rng: np.random.Generator
) -> tuple[list[Entrant], Assurance]:
    """With many components, first make the moves that clearly help. They beat further starts."""
    assurance = Assurance(subset, found[0].point, rng)
    components = found[0].point.model.n_components
    for _ in range(
        min(components, _affordable(subset, found[0])) if components >= _MANY_COMPONENTS else 0
    ):
        if not assurance.is_mendable():
            break
        best, moves, growths = found[0], assurance.moves, assurance.growths
        makers = [*moves.pairings(growths)[:2], *moves.combinations(growths)]
        models = subset.map(lambda make: make(), makers)
        found = subset.drive(tournament(models, subset, max_iter, found[:8]))
        if found[0] is not best:
            assurance = Assurance(subset, found[0].point, rng)
        if found[0].merit < best.merit + _LEAST_GAIN * subset.unit:
            break
    return found, assurance


def improve(
    subset: Subset,
    found: list[Entrant],
    max_iter: int,
    rng: np.random.Generator,
    persevere: bool = True,
    growths: Callable[[Moves], list[Growth]] = Moves.growths,
) -> list[Entrant]:
    """Make split-and-merge moves from the best run until they stop finding better maxima.

    It gives up sooner if many starts agreed, or without ``persevere``. ``proposals`` lists the ways
    to add a component.
    """
    components = found[0].point.model.n_components
    effort = _effort(subset, components) if persevere else 0
    untried = None
    failures = 0
    patience = 1 if found[0].votes >= 3 + effort else 1 + effort
    for _ in range(min(10 + components, _affordable(subset, found[0]))):
        if untried is None:
            moves = Moves(subset, found[0].point.model, rng)
            untried = moves.pairings(growths(moves))
        if not untried:
            break
        batch, untried = untried[: 4 + effort], untried[4 + effort :]
        threshold, models = found[0].merit, subset.map(lambda make: make(), batch)
        found = subset.drive(tournament(models, subset, max_iter, found[:8]))
        if found[0].merit > threshold + _LEAST_GAIN * subset.unit:
            untried, failures, patience = None, 0, 1 + effort
        elif (failures := failures + 1) >= patience:
            break
    return found
